"""Admission without room, for jobs that a growing pool could supply.

Such a job's claim on quota counts against other purchases only. So a team never buys past its limit, and a
job that is stuck on supply keeps none of its team's jobs from room that exists.
"""

from collections.abc import Container, Iterable, Iterator

from fabric_jobs.capacity.search import find_room
from fabric_jobs.policy import gates
from fabric_jobs.policy.context import Room, SchedulingContext
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.lanes import Lane, Ticket
from fabric_jobs.policy.walk import Walk
from fabric_schemas.events.jobs import Admitted, Withdrawn
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Stage
from fabric_schemas.spec import JobSpec

_MOST_IN_A_CYCLE = 200


def admit_without_room(
    context: SchedulingContext, lanes: Iterable[Lane], admitted: Container[str]
) -> Iterator[Admitted | Withdrawn]:
    yield from hold_orders(context, admitted)
    bought: list[JobSpec] = []

    def route_for(ticket: Ticket) -> Route | None:
        return found if isinstance(found := supplier(context, ticket, bought), Route) else None

    walk = Walk(
        context.order.key, (lane.tickets[0] for lane in lanes if lane.tickets[0].job.stage is Stage.QUEUED)
    )
    for ticket in walk:
        job = ticket.job
        if job.id not in admitted and job.id not in context.clearings:
            if (route := context.state.boundary.attempt(job.id, route_for, ticket)) is None:
                walk.add(ticket.lane.first_smaller(ticket, route_for))
                continue
            admission = context.admission(job, Room((), route), context.order.rule(ticket))
            context.undo_log.hold(context.holding(job, admission), job.spec.claim, ())
            bought.append(job.spec)
            yield admission
            if len(bought) == _MOST_IN_A_CYCLE:
                return
        walk.add(ticket.lane.next_after(ticket))


def hold_orders(context: SchedulingContext, admitted: Container[str] = ()) -> Iterator[Withdrawn]:
    """Count the jobs that wait for machines against their quotas, and withdraw those that no longer fit."""
    state = context.state
    for job in state.in_stage[Stage.NEEDS_MACHINES].values():
        ticket = context.queue.tickets.get(job.id)
        if job.id in admitted or job.id in context.clearings or ticket is None or job.admission is None:
            continue
        pools = set(job.admission.pools)
        route = next(
            (each for each in context.routes(ticket) if not each.pools or pools & set(each.pools)), None
        )
        if route is None:
            yield Withdrawn(job=job.id, run=job.next_run, reason=gates.without_route(context, job))
        elif shortfall := gates.shortfall(context, ticket, route):
            yield Withdrawn(job=job.id, run=job.next_run, reason=shortfall.reason)
        elif context.entitlements.bind:
            context.undo_log.hold(context.holding(job, job.admission), job.spec.claim, ())


def supplier(context: SchedulingContext, ticket: Ticket, bought: list[JobSpec]) -> Route | Reason | None:
    """The pools that may grow for the job, or why none may now, or None if none ever could."""
    refusal = None
    for route in context.routes(ticket):
        if ticket.job.spec.roles and not _others_have_room(context, ticket, route):
            continue
        pools = context.state.machines.could_supply(
            ticket.job.spec, route.pools or None, context.now_ms, bought
        )
        if not isinstance(pools, tuple):
            refusal = refusal or pools
        elif shortfall := gates.shortfall(context, ticket, route):
            refusal = refusal or shortfall.reason
        else:
            return route._replace(pools=pools)
    return refusal


def _others_have_room(context: SchedulingContext, ticket: Ticket, route: Route) -> bool:
    """Machines are bought for a gang's main part, and would stand idle while another part had no room."""
    ledger, job = context.state.ledger, ticket.job
    return all(
        find_room(ledger, part, job=job.id, now_ms=context.now_ms, pools=route.pools)
        for part in job.spec.parts()[1:]
    )
