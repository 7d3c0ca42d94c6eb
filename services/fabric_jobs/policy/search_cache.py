"""What admission remembers between cycles so as not to repeat dear searches. A restart loses only time."""

from collections.abc import Sequence
from typing import NamedTuple

from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.lanes import Lane, Size, Ticket
from fabric_jobs.policy.preemption import Clearing, Preemptor
from fabric_jobs.state import State
from fabric_schemas.claim import Slot
from fabric_schemas.events.policy import Reserved
from fabric_schemas.units import MINUTE_MS

REPLAN_MS = 10 * MINUTE_MS
"""A reservation that nothing has disturbed is kept for this long before a better one is looked for."""


class _Failure(NamedTuple):
    """Of a search for runs to preempt."""

    again_ms: int
    ripens_ms: int | None
    sequence: int


class SearchCache:
    """A search that looked at n runs is not repeated for n/10 ms, which bounds its share of the time."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._now_ms = 0
        self._planned: dict[str, tuple[int, int]] = {}
        """By job, when, and at which revision of the ledger."""
        self._disturbed: set[str] = set()
        self._failed: dict[tuple[Lane, Size], _Failure] = {}
        self.wake_ms: int | None = None
        """When a search that the last cycle put off is due."""

    def begin(self, now_ms: int, *, whole: bool) -> None:
        self._now_ms = now_ms
        if not whole:
            return
        self.wake_ms = None
        reservations = self._state.reservations.by_job
        self._planned = {job: plan for job, plan in self._planned.items() if job in reservations}
        self._disturbed.intersection_update(reservations)
        self._failed = {like: each for like, each in self._failed.items() if each.again_ms > now_ms}

    def note_start(self, slots: Sequence[Slot], ends_ms: int) -> None:
        self._disturb(slots, ends_ms)

    def note_end(self, slots: Sequence[Slot]) -> None:
        self._disturb(slots, None)

    def note_plan(self, job: str) -> None:
        self._planned[job] = self._now_ms, self._state.ledger.revision
        self._disturbed.discard(job)

    def still_stands(self, reservation: Reserved) -> bool:
        ledger = self._state.ledger
        planned_ms, revision = self._planned.get(reservation.job, (0, -1))
        if revision != ledger.revision:
            return False
        if reservation.job in self._disturbed:
            return self._puts_off(planned_ms + len(ledger.holdings) // 10)
        return self._now_ms < planned_ms + REPLAN_MS

    def clearing(self, context: SchedulingContext, ticket: Ticket, route: Route) -> Clearing | None:
        """The room that preemption would give the job, unless a search has failed too lately."""
        if not self._may_try_preempting(ticket):
            return None
        preemptor = Preemptor(context, ticket, route)
        if (found := preemptor.clearing()) is None:
            self._note_failed_preemption(ticket, preemptor.ripens_ms)
        return found

    def _may_try_preempting(self, ticket: Ticket) -> bool:
        failure = self._failed.get((ticket.lane, ticket.size))
        if failure is None or failure.again_ms <= self._now_ms:
            return True
        # Only news is worth waking for, or two lanes would keep waking each other.
        if failure.sequence != self._state.sequence:
            self._puts_off(failure.again_ms)
        if failure.ripens_ms is not None:
            self._puts_off(failure.ripens_ms)
        return False

    def _note_failed_preemption(self, ticket: Ticket, ripens_ms: int | None) -> None:
        """A job that has waited long can wait a little for the next try."""
        waited_ms = self._now_ms - ticket.job.since_ms
        pause_ms = max(len(self._state.usage.preemptible) // 10, min(waited_ms // 10, REPLAN_MS))
        # On a multiple of a power of two, so that lanes wake together.
        pause_ms = 1 << pause_ms.bit_length() >> 1
        again_ms = (self._now_ms // pause_ms + 1) * pause_ms if pause_ms else self._now_ms
        self._failed[ticket.lane, ticket.size] = _Failure(
            min(again_ms, ripens_ms or again_ms), ripens_ms, self._state.sequence
        )
        if ripens_ms is not None:
            self._puts_off(ripens_ms)

    def _puts_off(self, until_ms: int) -> bool:
        if until_ms > self._now_ms:
            self.wake_ms = min(until_ms, self.wake_ms or until_ms)
        return until_ms > self._now_ms

    def _disturb(self, slots: Sequence[Slot], ends_ms: int | None) -> None:
        reservations = self._state.reservations
        if nodes := {slot.node for slot in slots if slot.node in reservations.nodes}:
            self._disturbed.update(
                each.job
                for each in reservations.by_job.values()
                if (ends_ms is None or ends_ms > each.start_ms)
                and any(slot.node in nodes for slot in each.slots)
            )
