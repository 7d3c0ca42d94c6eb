"""The socket by which a run is entered.

Each visitor gets a fork of the supervisor. So what it starts descends from the supervisor as the job's own
processes do: it counts against their limits and ends with them.
"""

import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress

from fabric_jobs.executor.process.frames import KNOCK
from fabric_jobs.executor.process.visit import Host, attend


class Door:
    def __init__(self, path: str) -> None:
        self.visitors: dict[int, int] = {}
        """From the process that attends each to its replica."""
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        self.sockets: list[socket.socket] = []
        """To be watched for reading."""
        with suppress(OSError):  # a run goes on without a door
            self._listener.bind(path)
            self._listener.listen(socket.SOMAXCONN)
            self.sockets.append(self._listener)

    def answer(self, ready: socket.socket, hosts: Sequence[Host]) -> None:
        """Never blocks. `hosts` has one for each replica that can be entered now."""
        if ready is self._listener:
            with suppress(OSError):
                self.sockets.append(ready.accept()[0])
            return
        self.sockets.remove(ready)
        with ready, suppress(OSError):
            knock, given, _, _ = socket.recv_fds(ready, KNOCK.size, 2)
            try:
                if len(knock) == KNOCK.size and (replica := KNOCK.unpack(knock)[0]) < len(hosts):
                    ready.setblocking(True)
                    self.visitors[_fork(hosts[replica], ready.fileno(), given)] = replica
            finally:
                for descriptor in given:
                    os.close(descriptor)


def _fork(host: Host, connection: int, given: list[int]) -> int:
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        # Among the others are the locks and pipes by which the supervisor is known to be alive.
        for descriptor in {int(name) for name in os.listdir("/dev/fd")} - {0, 1, 2, connection, *given}:  # noqa: PTH208
            with suppress(OSError):
                os.close(descriptor)
        attend(host, *(given or (connection, connection)))
    finally:
        os._exit(0)
