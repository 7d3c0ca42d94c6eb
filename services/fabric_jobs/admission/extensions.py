"""Whether a run may have a longer timeout: only if nothing that was promised to another counts on its end."""

from collections.abc import Iterator
from contextlib import contextmanager

from fabric_jobs.policy import gates
from fabric_jobs.policy.backfill import first_opening, first_relief
from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.permissions import never_allowed
from fabric_jobs.state.access import access_to
from fabric_schemas.config.health import Maintenance
from fabric_schemas.events.policy import Reserved
from fabric_schemas.reasons.admission import clock_time
from fabric_schemas.records import Job
from fabric_schemas.units import MINUTE_MS, format_duration

_Bound = tuple[int, str]
"""A time by which the run must have ended, and why."""


def objection_to(context: SchedulingContext, job: Job, timeout_ms: int) -> str | None:
    state, holding = context.state, context.state.usage.holdings[job.id]
    by_ms = timeout_ms - job.spec.timeout_ms
    longer = job.spec.model_copy(update={"timeout_ms": timeout_ms, "priority": job.priority})
    for problem in never_allowed(state.config, job.team, longer, job.submitter):
        return problem.message
    if lack := context.entitlements.over_budget(job.team, holding.amounts, by_ms, context.now_ms):
        return lack.reason.message
    ends_ms = holding.ends_ms + by_ms
    bounds = [*_of_nodes(context, job), *_of_room(context, job, ends_ms), *_of_quota(context, job, ends_ms)]
    if not bounds or min(bounds)[0] >= ends_ms:
        return None
    latest_ms, why = min(bounds)
    most_ms = (job.spec.timeout_ms + latest_ms - holding.ends_ms) // MINUTE_MS * MINUTE_MS
    return why + (
        f"; a timeout of {format_duration(most_ms)} would do" if most_ms > job.spec.timeout_ms else ""
    )


def _of_nodes(context: SchedulingContext, job: Job) -> Iterator[_Bound]:
    state = context.state
    for name in job.run.nodes:
        node, access = state.ledger.nodes.get(name), access_to(state, name)
        if node and node.tenancy and (ends_ms := node.tenancy.ends_ms) is not None:
            yield ends_ms, f"the machine of {name} is given back at {clock_time(ends_ms)}"
        for window in access.windows_against(job.team, context.now_ms) if access else ():
            use = "due for maintenance" if isinstance(window, Maintenance) else f"held for team {window.team}"
            yield window.starts_ms, f"{name} is {use} from {clock_time(window.starts_ms)}"


def _of_room(context: SchedulingContext, job: Job, ends_ms: int) -> Iterator[_Bound]:
    """A reservation that could have other room as soon does not suffer."""
    for reservation in dict.fromkeys(context.calendar.on(job.run.slots)):
        promised_ms = max(reservation.start_ms, _start_ms(context, reservation) or 0)
        with _ending_at(context, job, ends_ms):
            start_ms = _start_ms(context, reservation)
        if start_ms is None or start_ms > promised_ms:
            when = clock_time(promised_ms)
            yield promised_ms, f"its room is reserved for {reservation.job}, which starts by {when}"


def _start_ms(context: SchedulingContext, reservation: Reserved) -> int | None:
    ticket = context.queue.tickets.get(reservation.job)
    if ticket is None or not (routes := context.routes(ticket)):
        return reservation.start_ms
    booked = {node for node, other in context.calendar.bookings.items() if other.job != reservation.job}
    barred = gates.off_limits(context, ticket, routes[0]) | booked
    pools = context.fleet.suitable_pools(ticket.job.spec, routes[0])
    opening = first_opening(context.state, ticket.job, pools, barred, context.now_ms)
    return opening.start_ms if opening else None


def _of_quota(context: SchedulingContext, job: Job, ends_ms: int) -> Iterator[_Bound]:
    """The first job that is short of a quota has reserved it."""
    entitlements = context.entitlements
    for scope in entitlements.scopes(job.team, job.priority, job.submitter):
        first = context.queue.tickets.get(context.first_short.get(scope, ""))
        routes = context.routes(first) if first else ()
        if not (first and routes and (lack := gates.shortfall(context, first, routes[0]))):
            continue
        promised = first_relief(entitlements, first.job.team, lack)
        with _ending_at(context, job, ends_ms):
            relief = first_relief(entitlements, first.job.team, lack)
        if promised and relief and relief.start_ms > promised.start_ms:
            when = clock_time(promised.start_ms)
            yield promised.start_ms, f"its quota is kept for {first.job.id}, which can have it by {when}"


@contextmanager
def _ending_at(context: SchedulingContext, job: Job, ends_ms: int) -> Iterator[None]:
    """It then ends by its timeout, even if it came in on a guess."""
    holding = context.state.usage.holdings[job.id]._replace(ends_ms=ends_ms, predicted=False)
    with context.undo_log.aside():
        context.undo_log.hold(holding, *context.state.ledger.holdings[job.id])
        yield
