"""Tells a publication that is slow from one that hangs, and lets the publisher walk away from it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from fabric_jobs.storage import Store
from fabric_jobs.storage.locations import host_of


class AbandonedError(Exception):
    """Ends the thread of a publication that nobody waits for any more."""


@dataclass
class _Call:
    """The latest that was made."""

    host: str
    at_s: float = field(default_factory=time.monotonic)


class Progress:
    def __init__(self, ahead: _Call) -> None:
        self._began_s = time.monotonic()
        self._ahead = self._latest = ahead
        """Until it has a thread, it moves as those of its team on the same host do."""
        self.is_abandoned = False

    def calling(self, store: Store) -> None:
        """For the publication's thread, before anything that may block."""
        if self.is_abandoned:
            raise AbandonedError
        self._latest = call = _Call(host_of(store.root))
        self._ahead.host, self._ahead.at_s = call.host, call.at_s

    @contextmanager
    def aside(self, store: Store) -> Iterator[None]:
        """For a call before it asks for a thread."""
        self._latest = _Call(host_of(store.root))
        try:
            yield
        finally:
            self._latest, self._began_s = self._ahead, time.monotonic()

    @property
    def host(self) -> str:
        return self._latest.host

    @property
    def silent_s(self) -> float:
        return time.monotonic() - max(self._began_s, self._latest.at_s)


class Progresses:
    def __init__(self) -> None:
        self._calls: WeakValueDictionary[tuple[str, str], _Call] = WeakValueDictionary()

    def begin(self, team: str, host: str) -> Progress:
        return Progress(self._calls.setdefault((team, host), _Call(host)))
