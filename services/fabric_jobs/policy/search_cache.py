"""What admission remembers between cycles so as not to repeat dear searches. A restart loses only time."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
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
"""How long until a better reservation is looked for. While the other nodes are quiet, this for each node."""


@dataclass(slots=True)
class _Plan:
    nodes: set[str]
    start_ms: int
    made_ms: int
    revision: int
    """Of the ledger."""
    is_disturbed: bool = False
    """Its start may have moved."""
    may_improve: bool = False
    """Something has happened on other nodes."""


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
        self._plans: dict[str, _Plan] = {}
        self._failed: dict[tuple[Lane, Size], _Failure] = {}
        self.wake_ms: int | None = None
        """When a search that the last cycle put off is due."""

    def begin(self, now_ms: int, *, whole: bool) -> None:
        self._now_ms = now_ms
        if not whole:
            return
        self.wake_ms = None
        reservations = self._state.reservations.by_job
        self._plans = {job: plan for job, plan in self._plans.items() if job in reservations}
        self._failed = {like: each for like, each in self._failed.items() if each.again_ms > now_ms}

    def note_run(self, slots: Sequence[Slot], ends_ms: int) -> None:
        """A run has started or ended, whose timeout is then at the latest."""
        nodes = {slot.node for slot in slots} if self._plans else set()
        for plan in self._plans.values():
            plan.may_improve |= not nodes <= plan.nodes
            plan.is_disturbed |= ends_ms >= plan.start_ms and not nodes.isdisjoint(plan.nodes)

    def note_plan(self, new: Reserved) -> Reserved:
        """Gives the job's present reservation if that is the same, so that nothing need be written."""
        nodes, old = {slot.node for slot in new.slots}, self._state.reservations.by_job.get(new.job)
        self._plans[new.job] = _Plan(nodes, new.start_ms, self._now_ms, self._state.ledger.revision)
        return old if old and _by_node(old) == _by_node(new) else new

    def still_stands(self, reservation: Reserved) -> bool:
        ledger, plan = self._state.ledger, self._plans.get(reservation.job)
        if plan is None or plan.revision != ledger.revision:
            return False
        if plan.is_disturbed:
            return self._puts_off(plan.made_ms + len(ledger.holdings) // 10)
        return self._now_ms < plan.made_ms + REPLAN_MS * (1 if plan.may_improve else len(plan.nodes))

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


def _by_node(reservation: Reserved) -> Reserved:
    return reservation.model_copy(update={"slots": sorted(reservation.slots, key=attrgetter("node"))})
