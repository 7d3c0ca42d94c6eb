"""May a job start now? One list of checks gives both the decision and its explanation."""

from typing import NamedTuple

from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy.backfill import Relief, first_relief
from fabric_jobs.policy.context import Room, SchedulingContext
from fabric_jobs.policy.entitlements import Shortfall
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.lanes import Ticket
from fabric_jobs.policy.permissions import closed_pools
from fabric_jobs.state.usage import Amounts, amount_of, amounts_for
from fabric_schemas.claim import Slot
from fabric_schemas.failures import failed_on
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import PoolsClosed, QuotaKept, TeamRemoved
from fabric_schemas.reasons.health import KeepingNodes
from fabric_schemas.records import Job, Keep


class Assessment(NamedTuple):
    """With neither room nor a refusal, what the job lacks is room."""

    room: Room | None = None
    refusal: Reason | None = None
    shortfall: Shortfall | None = None
    """If the refusal is for lack of quota."""


def _limits(context: SchedulingContext, job: Job, amounts: Amounts, _: Route) -> Shortfall | None:
    return context.entitlements.over_limit(job.team, job.priority, job.submitter, amounts)


def _budget(context: SchedulingContext, job: Job, amounts: Amounts, _: Route) -> Shortfall | None:
    return context.entitlements.over_budget(job.team, amounts, job.spec.timeout_ms, context.now_ms)


def _promises(context: SchedulingContext, job: Job, amounts: Amounts, route: Route) -> Shortfall | None:
    if route.overflow or not context.entitlements.promised_resources or context.may_borrow(job, amounts):
        return None
    return context.entitlements.over_promises(job.team, amounts, context.fleet.capacity)


QUOTA_GATES = (_limits, _budget, _promises)


def assess(context: SchedulingContext, ticket: Ticket) -> Assessment:
    """The gates in turn: an open pool, quota, room, and quota that is kept for a job ahead."""
    if not (routes := context.routes(ticket)):
        return Assessment(refusal=without_route(context, ticket.job))
    if (keep := ticket.job.keep) and keep.for_check and _awaits_checks(context, keep):
        return Assessment(refusal=keeping(keep))
    first = None
    for route in routes:
        room, shortfall = _room_within_quota(context, ticket, route)
        if room:
            return assess_in(context, ticket, room)
        first = first or shortfall
    return Assessment(None, first.reason, first) if first else Assessment()


def _awaits_checks(context: SchedulingContext, keep: Keep) -> bool:
    return any(context.state.health.is_unchecked(name, keep.since_ms) for name in keep.nodes)


def keeping(keep: Keep, obstacle: Reason | None = None) -> KeepingNodes:
    return KeepingNodes(
        nodes=len(keep.nodes),
        gpu_milli=keep.gpu_milli,
        until_ms=keep.until_ms,
        for_check=keep.for_check,
        obstacle=obstacle,
    )


def assess_in(context: SchedulingContext, ticket: Ticket, room: Room) -> Assessment:
    """The same, for room that has been found."""
    if shortfall := shortfall_in(context, ticket, room):
        return Assessment(None, shortfall.reason, shortfall)
    kept = _quota_kept(context, ticket, room)
    return Assessment(refusal=kept) if kept else Assessment(room)


def cleared_room(context: SchedulingContext, ticket: Ticket, slots: tuple[Slot, ...]) -> Room | None:
    """Meanwhile a node may have been quarantined, or kept for a victim that failed before it was stopped."""
    job, routes, ledger = ticket.job, context.routes(ticket), context.state.ledger
    refusals = (ledger.nodes[slot.node].refusal(job.spec, job.id, context.now_ms) for slot in slots)
    if not routes or not ledger.are_free(job.id, job.spec.claim, slots) or any(refusals):
        return None
    return assess_in(context, ticket, Room(slots, routes[0])).room


def without_route(context: SchedulingContext, job: Job) -> Reason:
    config = context.state.config
    if job.team not in config.teams:
        return TeamRemoved(team=job.team)
    return PoolsClosed(clauses=tuple(closed_pools(config, job.team, job.spec).values()))


def shortfall(context: SchedulingContext, ticket: Ticket, route: Route) -> Shortfall | None:
    """What keeps the team from holding the job, on whichever GPU model."""
    first = None
    for amounts in context.choices(ticket).values() if context.entitlements.bind else ():
        if (found := _shortfall_of(context, ticket, amounts, route)) is None:
            return None
        first = first or found
    return first


def shortfall_in(context: SchedulingContext, ticket: Ticket, room: Room) -> Shortfall | None:
    """Slots can hold more than was asked, as when a slice is rounded up."""
    if not context.entitlements.bind:
        return None
    amounts = amounts_for(ticket.job.spec, context.state.ledger, room.slots)
    return _shortfall_of(context, ticket, amounts, room.route)


def off_limits(
    context: SchedulingContext, ticket: Ticket, route: Route, *, owed_only: bool = False
) -> frozenset[str]:
    """The nodes that the job has failed on, and those whose GPU model the team may not take more of."""
    failed = not_again(context, ticket.job, route) if ticket.job.runs else frozenset()
    if not context.entitlements.by_model:
        return failed
    closed = [
        context.fleet.nodes_by_product[product]
        for product, amounts in context.choices(ticket).items()
        if product
        and (
            _shortfall_of(context, ticket, amounts, route)
            or (owed_only and not context.entitlements.owing(ticket.job.team, amounts))
        )
    ]
    return failed.union(*closed)


def not_again(context: SchedulingContext, job: Job, route: Route) -> frozenset[str]:
    """A node that fails everything is always free, so a retry waits for another, if any could hold it."""
    state = context.state
    failed = failed_on(job) if state.config.health.retry_elsewhere else frozenset()
    return failed if failed and fits_when_idle(state.ledger, job.spec, route.pools, failed) else frozenset()


def _shortfall_of(
    context: SchedulingContext, ticket: Ticket, amounts: Amounts, route: Route
) -> Shortfall | None:
    for gate in QUOTA_GATES if ticket.lane.line.job_class.has_quota else ():
        if found := gate(context, ticket.job, amounts, route):
            return found
    return None


def _room_within_quota(
    context: SchedulingContext, ticket: Ticket, route: Route
) -> tuple[Room | None, Shortfall | None]:
    if lack := shortfall(context, ticket, route):
        return None, lack
    barred, nodes = off_limits(context, ticket, route), context.state.ledger.nodes
    while room := context.room(ticket, route, barred):
        if (lack := shortfall_in(context, ticket, room)) is None:
            return room, None
        # Nodes of another shape may round a slice up by less.
        dearest = nodes[max(room.slots, key=lambda slot: slot.gpu_milli).node].shape
        barred |= {name for name, node in nodes.items() if node.shape is dearest}
    return None, lack


def _quota_kept(context: SchedulingContext, ticket: Ticket, room: Room) -> QuotaKept | None:
    """The first job that is short of a quota reserves it, or small jobs would take it as it frees."""
    job, entitlements, key = ticket.job, context.entitlements, context.order.key
    for scope in entitlements.scopes(job.team, job.priority, job.submitter) if context.first_short else ():
        first = context.queue.tickets.get(context.first_short.get(scope, ""))
        if first is None or key(first) >= key(ticket):
            continue
        if (moment := (first, context.undo_log.version)) not in context.reliefs:
            context.reliefs[moment] = _relief(context, first)
        if (relief := context.reliefs[moment]) is None:
            continue
        holding, lack = context.holding(job, context.admission(job, room, "")), relief.shortfall
        if (
            holding.ends_ms > relief.start_ms
            and entitlements.counts_in(lack.scope, lack.resource, first.job.team, holding)
            and amount_of(holding.amounts, lack.resource) > relief.spare
        ):
            return QuotaKept(job=first.job.id, start_ms=relief.start_ms)
    return None


def _relief(context: SchedulingContext, ticket: Ticket) -> Relief | None:
    """None for a job that would then still lack room: until it is first by age, it keeps no quota."""
    for route in context.routes(ticket)[:1]:
        lack = shortfall(context, ticket, route)
        relief = lack and first_relief(context.entitlements, ticket.job.team, lack)
        if relief and fits_when_idle(context.state.ledger, ticket.job.spec, route.pools):
            with context.undo_log.aside():
                for job in relief.jobs:
                    context.undo_log.release(job)
                if context.order.is_first_by_age(ticket.lane.line) or context.room(ticket, route):
                    return relief
    return None
