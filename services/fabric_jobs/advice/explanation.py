"""What the gates found, as a reason with its numbers."""

from bisect import bisect_left
from collections.abc import Hashable
from functools import cached_property

from fabric_jobs.advice.windows import window_in_the_way
from fabric_jobs.capacity.node_state import RESERVED
from fabric_jobs.capacity.tally import fits_when_idle, why_no_room
from fabric_jobs.policy import gates
from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.growth import supplier
from fabric_jobs.policy.lanes import Size, Ticket
from fabric_jobs.policy.preemption import Preemptor, could_preempt
from fabric_jobs.state.access import asking_as
from fabric_schemas.failures import failed_on
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import CannotClear, Preempting
from fabric_schemas.reasons.health import KeepingNodes
from fabric_schemas.reasons.placement import NoRoom, Refusals

MOST_NAMED = 8
_SIZED_CONSTRAINTS = ("cpu", "memory", "scratch")


class Explainer:
    """For any number of jobs, while nothing that is held changes."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context = context
        self._reasons: dict[Hashable, Reason | None] = {}
        self._tallies: dict[Hashable, NoRoom] = {}

    def obstacle(self, ticket: Ticket) -> Reason | None:
        """None if the job has the quota and the room, or could have machines bought."""
        context, job = self._context, ticket.job
        # Unless its own promise or past counts, a job meets what those like it meet.
        is_special = job.runs or job.id in context.state.reservations.by_job or job.id in context.clearings
        like = ticket if is_special or context.first_short else (ticket.lane, ticket.size)
        if like not in self._reasons:
            found = self._obstacle(ticket)
            is_kept = job.keep and found and not isinstance(found, KeepingNodes | Preempting)
            self._reasons[like] = gates.keeping(job.keep, found) if job.keep and is_kept else found
        return self._reasons[like]

    def _obstacle(self, ticket: Ticket) -> Reason | None:
        context = self._context
        if clearing := context.clearings.get(ticket.job.id):
            named, others = clearing.victims[:MOST_NAMED], len(clearing.victims[MOST_NAMED:])
            return Preempting(victims=named, others=others, start_ms=clearing.start_ms)
        room, refusal, _ = gates.assess(context, ticket)
        if room:
            return None
        if context.state.machines.supply.offers and (supply := supplier(context, ticket, [])):
            return refusal or supply if isinstance(supply, Reason) else None
        if refusal:
            return refusal
        if window := window_in_the_way(context, ticket):
            return window
        tally = self._tally(ticket)
        if isinstance(tally, NoRoom) and could_preempt(context, ticket):
            preemptor = Preemptor(context, ticket, context.routes(ticket)[0])
            if (fixed := preemptor.in_the_way()) and preemptor.clearing() is None:
                named, others = tuple(fixed[:MOST_NAMED]), len(fixed[MOST_NAMED:])
                return CannotClear(no_room=tally, in_the_way=named, others=others)
        return tally

    def _tally(self, ticket: Ticket) -> Reason:
        """If no node fits, sizes that no node tells apart have the same tally."""
        context, job, routes = self._context, ticket.job, self._context.routes(ticket)
        ledger, pools = context.state.ledger, [pool for route in routes for pool in route.pools]
        cell = None
        if ticket.lane.is_mixed and not (ledger.tells_jobs_apart or job.runs):
            steps = tuple(map(bisect_left, self._steps, ticket.size))
            cell = (
                ticket.lane.shape,
                routes,
                steps,
                job.spec.replicas == 1 or fits_when_idle(ledger, job.spec, pools),
            )
        if known := self._tallies.get(cell):
            return known.model_copy(
                update={"tally": tuple(_for_size(each, ticket.size) for each in known.tally)}
            )
        delayed = context.delayed_by(ticket)
        barred = context.calendar.closed_to(job.spec, delayed, gates.off_limits(context, ticket, routes[0]))
        tally = why_no_room(
            ledger,
            job.spec,
            job=asking_as(job),
            now_ms=context.now_ms,
            pools=pools,
            barred=barred,
            failed_on=failed_on(job),
        )
        if (
            cell
            and isinstance(tally, NoRoom)
            and not (tally.fitting or ledger.outside or _has_reserved(tally))
        ):
            self._tallies[cell] = tally
        return tally

    @cached_property
    def _steps(self) -> list[list[int]]:
        """For CPU, memory and scratch, every amount that a node has, free or in all."""
        nodes = self._context.state.ledger.nodes.values()
        free = {(each.free_cpu_milli, each.free_memory_bytes, each.free_scratch_bytes) for each in nodes}
        whole = {(each.node.cpu_milli, each.node.memory_bytes, each.node.scratch_bytes) for each in nodes}
        return [sorted(set(amounts)) for amounts in zip((0, 0, 0), *free, *whole, strict=True)]


def _has_reserved(tally: NoRoom) -> bool:
    return any(line.unmet == RESERVED for line in tally.tally)


def _for_size(line: Refusals, size: Size) -> Refusals:
    if line.unmet.constraint not in _SIZED_CONSTRAINTS:
        return line
    need = size[_SIZED_CONSTRAINTS.index(line.unmet.constraint)]
    return Refusals(nodes=line.nodes, unmet=line.unmet.model_copy(update={"need": need}))
