"""The questions that can be asked about one waiting job at one moment. Admission and `why` share them."""

import math
from collections.abc import Container, Mapping
from functools import cached_property
from typing import NamedTuple, Self

from fabric_jobs.capacity.search import find_room
from fabric_jobs.policy.backfill import Barred, Calendar
from fabric_jobs.policy.entitlements import Account, Entitlements, Shortfall
from fabric_jobs.policy.fleet import Fleet, Route
from fabric_jobs.policy.permissions import closed_pools
from fabric_jobs.policy.queue import Queue, Ticket, may_be_preempted
from fabric_jobs.policy.shares import Shares
from fabric_jobs.policy.trial import Trial
from fabric_jobs.state import State
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.usage import Amounts, Holding, amount_of, amounts_for, load_of
from fabric_schemas.claim import Slot, model_matches
from fabric_schemas.events.jobs import Admitted
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import GPU, PoolsClosed, TeamRemoved, gpus_of, model_of
from fabric_schemas.records import Job


class Room(NamedTuple):
    slots: tuple[Slot, ...]
    route: Route


class Indexes:
    """What outlives a moment."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.queue = Queue(state)
        self.fleet = Fleet(state)
        self.entitlements = Entitlements(state.config, state.usage)

    def at(self, now_ms: int) -> "Situation":
        if not self.fleet.is_current():
            self.fleet = Fleet(self.state)
        if self.entitlements.config is not self.state.config:
            self.entitlements = Entitlements(self.state.config, self.state.usage)
        return Situation(self, now_ms)


class Situation:
    """Use it in a `with` block, at whose end all that was tried out is undone."""

    def __init__(self, indexes: Indexes, now_ms: int) -> None:
        self.state, self.queue, self.now_ms = indexes.state, indexes.queue, now_ms
        self.fleet, self.entitlements = indexes.fleet, indexes.entitlements
        self.policy = self.state.config.policy
        self.rank = indexes.fleet.rank
        self.trial = Trial(self.state)
        self.calendar = Calendar(self.state)
        """The reservations that the job in question must respect."""
        self.clearings = {job: each for job, each in self.state.reservations.by_job.items() if each.victims}
        self.stopping: set[str] = set()
        """The runs that have been chosen as victims at this moment."""

    def __enter__(self) -> Self:
        """Room that preemption is clearing counts as held already, with its quota."""
        for reservation in self.clearings.values():
            self.hold(self.state.jobs[reservation.job], reservation.slots)
        return self

    def __exit__(self, *_: object) -> None:
        self.trial.undo()

    @cached_property
    def shares(self) -> Shares:
        return self.shares_with(self.queue.load_milli)

    def shares_with(self, waiting_milli: Mapping[str, int]) -> Shares:
        fleet_milli = load_of(self.fleet.capacity)
        return Shares(self.entitlements, self.state.usage, waiting_milli, fleet_milli, self.now_ms)

    def is_below_share(self, ticket: Ticket) -> bool:
        """Whether its team is owed more, now or of late, where that is a ground for preemption."""
        if self.policy.rebalance_ms is None or len(self.state.config.teams) == 1:
            return False
        return self.shares.is_underfed(ticket.job.team, ticket.lane.load_milli)

    def routes(self, ticket: Ticket) -> tuple[Route, ...]:
        team = ticket.job.team
        known = team in self.state.config.teams or team == PROBE_TEAM
        return self.fleet.routes(team, ticket.job.spec) if known else ()

    def without_route(self, job: Job) -> Reason:
        if job.team not in self.state.config.teams:
            return TeamRemoved(team=job.team)
        return PoolsClosed(clauses=tuple(closed_pools(self.state.config, job.team, job.spec).values()))

    def holding(self, job: Job, admission: Admitted) -> Holding:
        return self.state.usage.holding_for(job, admission, self.state.ledger, admission.room, self.now_ms)

    def hold(self, job: Job, slots: tuple[Slot, ...]) -> None:
        self.trial.hold(
            self.holding(job, self.admission(job, Room(slots, Route(())), "")), job.spec.claim, slots
        )

    @cached_property
    def lowest_preemptible_rank(self) -> float:
        counts = self.state.usage.preemptible_classes
        return min((self.rank(priority) for priority, count in counts.items() if count), default=math.inf)

    def could_preempt(self, ticket: Ticket) -> bool:
        """A quick look, which errs on the side of yes."""
        team, priority, _ = ticket.lane.line
        if not self.state.usage.preemptible or team == PROBE_TEAM:
            return False
        lowest, rank = self.lowest_preemptible_rank, self.rank(priority)
        return (
            lowest < rank
            or self.owing(ticket) is not None
            or (lowest == rank and self.is_below_share(ticket))
        )

    def admission(self, job: Job, room: Room, rule: str) -> Admitted:
        guaranteed, preemptible = False, may_be_preempted(job, self.policy)
        if self.entitlements.promised_resources:
            amounts = amounts_for(job.spec, self.state.ledger, room.slots)
            guaranteed = not room.route.overflow and self.entitlements.is_inside(job.team, amounts)
            preemptible = self._may_borrow(job, amounts)
        return Admitted(
            job=job.id,
            run=job.next_run,
            room=room.slots,
            pools=room.route.pools,
            rule="overflow" if room.route.overflow else rule,
            guaranteed=guaranteed,
            preemptible=preemptible,
        )

    def owing(self, ticket: Ticket) -> Account | None:
        """The team or department whose guarantee has room for the job."""
        if not self.entitlements.promised_resources:
            return None
        accounts = (
            self.entitlements.owing(ticket.job.team, amounts) for amounts in self._choices(ticket).values()
        )
        return next(filter(None, accounts), None)

    def shortfall(self, ticket: Ticket, route: Route) -> Shortfall | None:
        """What keeps the team from holding the job, on whichever GPU model."""
        if not self.entitlements.bind:
            return None
        found = [self.shortfall_of(ticket.job, amounts, route) for amounts in self._choices(ticket).values()]
        return found[0] if all(found) else None

    def shortfall_of(self, job: Job, amounts: Amounts, route: Route) -> Shortfall | None:
        if job.team == PROBE_TEAM:
            return None  # or a fleet that is all promised could never be probed
        entitlements = self.entitlements
        found = entitlements.over_limit(job.team, job.priority, amounts) or entitlements.over_budget(
            job.team, amounts, job.spec.timeout_ms, self.now_ms
        )
        if found or route.overflow or not entitlements.promised_resources or self._may_borrow(job, amounts):
            return found
        return entitlements.over_promises(job.team, amounts, self.fleet.capacity)

    def shortfall_in(self, job: Job, room: Room) -> Shortfall | None:
        """Slots can hold more than was asked, as when a slice is rounded up."""
        if not self.entitlements.bind:
            return None
        return self.shortfall_of(job, amounts_for(job.spec, self.state.ledger, room.slots), room.route)

    def off_limits(self, ticket: Ticket, route: Route, *, owed_only: bool = False) -> Container[str]:
        """The nodes whose GPU model the team may not take more of."""
        job = ticket.job
        if not self.entitlements.by_model:
            return ()
        closed = (
            self.fleet.nodes_by_product[product]
            for product, amounts in self._choices(ticket).items()
            if product
            and (
                self.shortfall_of(job, amounts, route)
                or (owed_only and not self.entitlements.owing(job.team, amounts))
            )
        )
        return Barred(*closed)

    def barred(self, ticket: Ticket, route: Route) -> Container[str]:
        off_limits = self.off_limits(ticket, route)
        reserved = self.calendar.closed_to(ticket.job.id, ticket.job.spec, self.now_ms)
        return Barred(off_limits, reserved) if off_limits and reserved else off_limits or reserved

    def room(self, ticket: Ticket, route: Route, also_barred: Container[str] = ()) -> Room | None:
        if ticket.lane.least_milli > self.state.ledger.widest_milli():
            return None
        job, barred = ticket.job, self.barred(ticket, route)
        barred = Barred(barred, also_barred) if also_barred else barred
        return self.search(job, route, barred)

    def has_room(self, ticket: Ticket) -> bool:
        return any(self.room(ticket, route) for route in self.routes(ticket))

    def allowed_room(self, ticket: Ticket) -> tuple[Room | None, Shortfall | None]:
        """Room that the team may take now, or else the quota that it lacks, if it lacks any."""
        first = None
        for route in self.routes(ticket):
            shortfall = self.shortfall(ticket, route)
            if not shortfall and (room := self.room(ticket, route)):
                shortfall = self.shortfall_in(ticket.job, room)
                if not shortfall:
                    return room, None
            first = first or shortfall
        return None, first

    def search(self, job: Job, route: Route, barred: Container[str]) -> Room | None:
        slots = find_room(
            self.state.ledger,
            job.spec,
            job=job.id,
            now_ms=self.now_ms,
            pools=route.pools,
            barred=barred,
            avoid=job.bad_nodes,
        )
        return Room(slots, route) if slots else None

    def _choices(self, ticket: Ticket) -> dict[str, Amounts]:
        """What the job would hold on each GPU product that it accepts, if any quota names a model."""
        amounts, wanted = ticket.lane.amounts, ticket.job.spec.claim.gpu_models
        if not self.entitlements.by_model or not amounts[GPU]:
            return {"": amounts}
        plain = {resource: amount for resource, amount in amounts.items() if not model_of(resource)}
        return {
            product: plain | {gpus_of(product): amounts[GPU]}
            for product in self.fleet.nodes_by_product
            if not wanted or any(model_matches(model, product) for model in wanted)
        } or {"": amounts}

    def _may_borrow(self, job: Job, amounts: Amounts) -> bool:
        """At the cap on preemptions a job stops borrowing, unless it could never run without."""
        if not job.spec.preemptible or may_be_preempted(job, self.policy):
            return job.spec.preemptible
        entitlements = self.entitlements
        return bool(self.policy.max_preemptions) and any(
            amount_of(amounts, resource)
            > amount_of(self.fleet.capacity, resource) - entitlements.promised_to_others(job.team, resource)
            for resource in entitlements.promised_resources
        )
