"""What maintenance windows and advance reservations mean for one waiting job."""

from collections import Counter

from fabric_jobs.capacity.fit import replicas_that_fit
from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.lanes import Ticket
from fabric_jobs.state.access import Window, access_to, next_reopening_ms
from fabric_schemas.config.health import Maintenance
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.health import MaintenanceWindow, ReservedForTeam


def window_in_the_way(context: SchedulingContext, ticket: Ticket) -> Reason | None:
    """For a job that lacks room: the window that closes the most nodes which it needs, or which have room."""
    state, spec = context.state, ticket.job.spec
    if not (closed := _closed_at(context, ticket, context.now_ms)):
        return None
    routes, nodes = context.routes(ticket), state.ledger.nodes
    pools = {pool for route in routes for pool in context.fleet.suitable_pools(spec, route)}
    is_needed = not _fits_without(context, ticket, closed)
    windows = Counter(
        window
        for name, window in closed.items()
        if nodes[name].open and nodes[name].node.pool in pools
        if replicas_that_fit(spec.claim, nodes[name].emptied() if is_needed else nodes[name])
    )
    if not windows or (not is_needed and windows.total() < spec.replicas):
        return None
    window, count = windows.most_common(1)[0]
    facts = {"nodes": count, "starts_ms": window.starts_ms, "ends_ms": window.ends_ms, "note": window.note}
    if isinstance(window, Maintenance):
        return MaintenanceWindow.model_validate(facts)
    return ReservedForTeam.model_validate(facts | {"team": window.team})


def clear_of_windows_ms(context: SchedulingContext, ticket: Ticket, from_ms: int) -> int:
    """The first time from then at which windows leave the job enough nodes."""
    while (closed := _closed_at(context, ticket, from_ms)) and not _fits_without(context, ticket, closed):
        if (reopens_ms := next_reopening_ms(context.state, from_ms)) is None:
            break
        from_ms = reopens_ms
    return from_ms


def _closed_at(context: SchedulingContext, ticket: Ticket, time_ms: int) -> dict[str, Window]:
    state, job = context.state, ticket.job
    restricted = (
        (name, access_to(state, name)) for name in state.ledger.access if name in state.ledger.nodes
    )
    return {
        name: window
        for name, access in restricted
        if access and (window := access.window_in_the_way(job.team, time_ms, job.spec.timeout_ms))
    }


def _fits_without(context: SchedulingContext, ticket: Ticket, closed: dict[str, Window]) -> bool:
    ledger, spec = context.state.ledger, ticket.job.spec
    return any(fits_when_idle(ledger, spec, each.pools, frozenset(closed)) for each in context.routes(ticket))
