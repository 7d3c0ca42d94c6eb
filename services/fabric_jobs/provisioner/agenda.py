"""Which things to look at, and when, so that no decision walks the whole fleet."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fabric_jobs.state.timers import Timers
from fabric_schemas.events import Event


class Verdict(NamedTuple):
    events: Sequence[Event] = ()
    again_ms: int | None = None
    """When to look again, if nothing touches it first."""


class Agenda:
    def __init__(self, names: Iterable[str]) -> None:
        self._due = dict.fromkeys(names)
        self._timers = Timers()

    def add(self, names: Iterable[str]) -> None:
        self._due.update(dict.fromkeys(names))

    def review(self, now_ms: int, judge: Callable[[str], Verdict]) -> list[Event]:
        """Judge all that is due. Events may be lost, so a name stays due until it needs none."""
        self.add(self._timers.pop_due(now_ms))
        events: list[Event] = []
        for name in list(self._due):
            verdict = judge(name)
            events += verdict.events
            if not verdict.events:
                del self._due[name]
                self._timers.set(name, verdict.again_ms)
        return events

    @property
    def next_ms(self) -> int | None:
        return self._timers.next_ms()


def earliest(*times: int | None) -> int | None:
    return min((each for each in times if each is not None), default=None)
