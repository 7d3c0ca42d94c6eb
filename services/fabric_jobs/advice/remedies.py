"""What would end a wait, and what would shorten it. Each answer is tried against the rules first."""

from collections.abc import Iterator
from dataclasses import replace

from fabric_jobs.policy import gates
from fabric_jobs.policy.backfill import first_opening, first_relief
from fabric_jobs.policy.context import Room, SchedulingContext
from fabric_jobs.policy.lanes import Ticket
from fabric_schemas.api.jobs import Remedy
from fabric_schemas.claim import model_matches
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import BudgetSpent, Preempting, clock_time
from fabric_schemas.units import MINUTE_MS, format_duration


def what_frees(context: SchedulingContext, ticket: Ticket, reason: Reason) -> str | None:
    """A sentence without its full stop."""
    state, job, routes = context.state, ticket.job, context.routes(ticket)
    if isinstance(reason, BudgetSpent):
        return "Its team gets back the part of a timeout that a run does not use"
    if isinstance(reason, Preempting) or not routes:
        return None
    if shortfall := gates.shortfall(context, ticket, routes[0]):
        relief = first_relief(context.entitlements, job.team, shortfall)
        return relief and f"Quota frees {_when_it_ends(context, relief.jobs[-1], relief.start_ms)}"
    pools, off_limits = (
        context.fleet.suitable_pools(job.spec, routes[0]),
        gates.off_limits(context, ticket, routes[0]),
    )
    opening = first_opening(state, job, pools, off_limits, context.now_ms)
    if opening is None:
        return None
    if opening.after is None:
        for other in context.calendar.on(opening.slots):
            return f"The free room is reserved for {other.job}, which starts by {clock_time(other.start_ms)}"
        return None
    frees = f"Capacity frees {_when_it_ends(context, opening.after, opening.start_ms)}"
    if reservation := state.reservations.by_job.get(job.id):
        first, *others = dict.fromkeys(slot.node for slot in reservation.slots)
        return f"{frees}, and room is reserved for it on {first}" + (
            f" and {len(others)} more" if others else ""
        )
    return frees


def sooner(context: SchedulingContext, ticket: Ticket) -> Iterator[Remedy]:
    """Changes with which the job would start now."""
    spec = ticket.job.spec
    gaps = {each.start_ms - context.now_ms for each in context.calendar.reservations.values()}
    for gap_ms in sorted(gaps, reverse=True):
        # A minute is left for the time that it takes to make the change.
        timeout_ms = (gap_ms // MINUTE_MS - 1) * MINUTE_MS
        if 0 < timeout_ms < spec.timeout_ms and (room := _room_with(context, ticket, timeout_ms=timeout_ms)):
            most, node = format_duration(timeout_ms), room.slots[0].node
            text = f"with timeout {most} or less it would start now, in a gap on {node}"
            yield Remedy(text=text, changes={"timeout": most})
            break
    if models := spec.claim.gpu_models:
        for product in context.fleet.nodes_by_product:
            claim = spec.claim.model_copy(update={"gpu_models": (product,)})
            is_other = not any(model_matches(model, product) for model in models)
            if is_other and (room := _room_with(context, ticket, claim=claim)):
                text = f"with GPU model {product} it would start now, on {room.slots[0].node}"
                yield Remedy(text=text, changes={"resources": {"gpu": {"models": [*models, product]}}})
    if not spec.preemptible and (room := _room_with(context, ticket, preemptible=True)):
        text = f"as preemptible it would start now, on {room.slots[0].node}"
        yield Remedy(text=text, changes={"preemptible": True})


def _room_with(context: SchedulingContext, ticket: Ticket, **changes: object) -> Room | None:
    job = replace(ticket.job, accepted=ticket.job.spec.model_copy(update=changes))
    return gates.assess(context, context.queue.ticket_for(job, context.now_ms)).room


def _when_it_ends(context: SchedulingContext, job: str, ends_ms: int) -> str:
    other = context.state.jobs[job]
    bound = "its grace period" if other.runs and other.run.stop and not other.run.exit else "its timeout"
    return f"when {job} ends (at most {format_duration(ends_ms - context.now_ms)}, {bound})"
