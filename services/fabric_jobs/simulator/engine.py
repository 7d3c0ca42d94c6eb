"""A log, its fold and the deciding services, on a virtual clock."""

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from fabric_jobs.state import Rules, State
from fabric_schemas.events import Entry, Event
from fabric_schemas.model import ServiceName
from fabric_schemas.units import DAY_MS

MOST_ROUNDS_AT_ONE_INSTANT = 100_000
STALLED_AFTER_MS = 90 * DAY_MS


class RulesLoopError(RuntimeError):
    """The rules keep deciding while the clock stands still, which live would be a busy loop."""


@dataclass(slots=True)
class _Decider:
    service: ServiceName
    build: Callable[[State], Rules]
    rules: Rules
    decided_at_sequence: int = -1
    wake_ms: int | None = None


class Engine:
    """At each instant the world acts first, and then the services decide until none has more to say."""

    def __init__(self, start_ms: int = 0) -> None:
        self.state = State()
        self.now_ms = start_ms
        self.observers: list[Callable[[Entry], None]] = []
        """Called with each entry that takes effect. One that wants to write asks with `soon` or `at`."""
        self._deciders: list[_Decider] = []
        self._timers: list[tuple[int, int, Callable[[], object]]] = []
        self._soon: deque[Callable[[], object]] = deque()
        self._order = count()
        self._changed_at_sequence = 0
        self._acted_ms = start_ms

    def add_service(self, service: ServiceName, build: Callable[[State], Rules]) -> None:
        self._deciders.append(_Decider(service, build, build(self.state)))

    def restart(self, service: ServiceName) -> None:
        """Have a service forget all that is not in the state."""
        self._deciders = [
            _Decider(service, each.build, each.build(self.state)) if each.service == service else each
            for each in self._deciders
        ]

    def rules_of(self, service: ServiceName) -> Rules:
        return next(each.rules for each in self._deciders if each.service == service)

    def at(self, time_ms: int, action: Callable[[], object]) -> None:
        heapq.heappush(self._timers, (max(time_ms, self.now_ms), next(self._order), action))

    def soon(self, action: Callable[[], object]) -> None:
        """Act at this instant, once the entries that are being written are all in the log."""
        self._soon.append(action)

    def write(self, event: Event, service: ServiceName | None = None, actor: str | None = None) -> bool:
        """Append an event, by default as its usual writer, and say whether it took effect."""
        state = self.state
        sequence = state.sequence + 1
        entry = Entry(event, service or event.writers[0], self.now_ms, str(sequence), sequence, actor=actor)
        if not state.apply(entry):
            return False
        self._changed_at_sequence = sequence
        for decider in self._deciders:
            decider.rules.observe(state, entry)
        for observer in self.observers:
            observer(entry)
        return True

    def run_until(self, time_ms: int) -> None:
        self.settle()
        while (next_ms := self._next_ms()) is not None and next_ms <= time_ms:
            self.now_ms = next_ms
            self.settle()
        self.now_ms = max(self.now_ms, time_ms)

    def run(self) -> None:
        """Go on until nothing more will happen. Jobs that can never start are left waiting."""
        self.settle()
        while (next_ms := self._next_ms()) is not None:
            if not self._timers and next_ms > self._acted_ms + STALLED_AFTER_MS:
                return
            self.now_ms = next_ms
            self.settle()

    def settle(self) -> None:
        """Do everything that is due at this instant."""
        for _ in range(MOST_ROUNDS_AT_ONE_INSTANT):
            self._act()
            spoke = False
            for decider in self._deciders:
                if self._decide(decider):
                    spoke = True
                    self._act()
            if not spoke:
                for decider in self._deciders:
                    decider.wake_ms = decider.rules.wake_at(self.state)
                return
        raise RulesLoopError(f"the rules do not come to rest at {self.now_ms} ms")

    def _act(self) -> None:
        timers, soon = self._timers, self._soon
        while soon or (timers and timers[0][0] <= self.now_ms):
            if soon:
                soon.popleft()()
            else:
                self._acted_ms, _, action = heapq.heappop(timers)
                action()

    def _decide(self, decider: _Decider) -> bool:
        due = decider.wake_ms is not None and decider.wake_ms <= self.now_ms
        if decider.decided_at_sequence == self._changed_at_sequence and not due:
            return False
        decider.decided_at_sequence, decider.wake_ms = self._changed_at_sequence, None
        events = decider.rules.decide(self.state, self.now_ms)
        took_effect = [self.write(event, decider.service) for event in events]
        if events and not any(took_effect):
            # Nobody races the rules here, so live they would repeat this for ever.
            raise RulesLoopError(f"the fold ignores all that the {decider.service} decides: {events[0]!r}")
        return bool(events)

    def _next_ms(self) -> int | None:
        next_ms = self._timers[0][0] if self._timers else None
        for decider in self._deciders:
            if decider.wake_ms is not None and (next_ms is None or decider.wake_ms < next_ms):
                next_ms = decider.wake_ms
        return None if next_ms is None else max(next_ms, self.now_ms + 1)
