"""A port for each run, at which its workers meet."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fabric_jobs.executor.environment import Rendezvous

_LOOPBACK = "127.0.0.1"
# Below the range that the kernel gives to outgoing connections, as a run may bind its port much later.
_RANGE = range(12_000, 20_000)
_TRIES = 20


class Ports:
    def __init__(self) -> None:
        self._given: set[int] = set()

    @contextmanager
    def rendezvous(self) -> Iterator[Rendezvous]:
        """A free port, which no other run is given while this one may still bind it."""
        port = self._free()
        self._given.add(port)
        try:
            yield Rendezvous(_LOOPBACK, port)
        finally:
            self._given.discard(port)

    def _free(self) -> int:
        for _ in range(_TRIES):
            if (port := random.choice(_RANGE)) not in self._given:
                with suppress(OSError), socket.create_server((_LOOPBACK, port)):
                    return port
        with socket.create_server((_LOOPBACK, 0)) as probe:
            return int(probe.getsockname()[1])
