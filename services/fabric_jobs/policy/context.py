"""The queue, the fleet and the quotas at one moment. Admission decides in it, and `why` answers from it."""

from collections.abc import Collection, Container, Hashable
from functools import cached_property
from typing import NamedTuple, Self

from fabric_jobs.capacity.search import find_room
from fabric_jobs.policy.backfill import Calendar, Relief
from fabric_jobs.policy.entitlements import Account, Entitlements, Scope
from fabric_jobs.policy.fleet import Fleet, Route
from fabric_jobs.policy.lanes import Size, Ticket
from fabric_jobs.policy.order import ORDERS
from fabric_jobs.policy.queue import Queue, may_be_preempted
from fabric_jobs.policy.shares import Shares
from fabric_jobs.policy.undo_log import UndoLog
from fabric_jobs.policy.victims import PreemptibleRuns
from fabric_jobs.state import State
from fabric_jobs.state.access import asking_as
from fabric_jobs.state.usage import Amounts, Holding, amount_of, amounts_for, load_of, on_model
from fabric_schemas.claim import Slot, model_matches
from fabric_schemas.events.jobs import Admitted
from fabric_schemas.reasons.admission import GPU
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
        self.surveyed_ms = 0
        """When a cycle last looked at every lane, or met no reservation."""
        self.first_short: dict[Scope, str] = {}
        """By quota, the first job that was then short of it."""

    def at(self, now_ms: int, joining: Ticket | None = None) -> "SchedulingContext":
        """`joining` is a job that is not in the queue, to be ranked as if it were."""
        if not self.fleet.is_current():
            self.fleet = Fleet(self.state)
        if self.entitlements.config is not self.state.config:
            self.entitlements = Entitlements(self.state.config, self.state.usage)
        return SchedulingContext(self, now_ms, joining)


class SchedulingContext:
    """Use it in a `with` block, at whose end all that was tried out is undone."""

    def __init__(self, indexes: Indexes, now_ms: int, joining: Ticket | None) -> None:
        self.state, self.queue, self.now_ms = state, queue, _ = indexes.state, indexes.queue, now_ms
        self.fleet, self.entitlements, self.policy = indexes.fleet, indexes.entitlements, state.config.policy
        self.first_short = indexes.first_short
        self.shares = Shares(self.entitlements, queue.backlog, load_of(self.fleet.capacity), now_ms, joining)
        self.order = ORDERS[self.policy.order_in_force](state.usage, queue.lines, self.shares, self.owing)
        self.undo_log = UndoLog(state)
        self.calendar = Calendar(state, indexes.surveyed_ms)
        """The reservations that the job in question must respect."""
        self.clearings = {job: each for job, each in state.reservations.by_job.items() if each.victims}
        self.reliefs: dict[tuple[Ticket, int], Relief | None] = {}
        self._widest = -1, 0
        self._roomless: dict[Hashable, list[Size]] = {}

    def __enter__(self) -> Self:
        """Room that preemption is clearing counts as held already, with its quota."""
        for reservation in self.clearings.values():
            self.hold(self.state.jobs[reservation.job], reservation.slots)
        return self

    def __exit__(self, *_: object) -> None:
        self.undo_log.undo()

    @cached_property
    def preemptible(self) -> PreemptibleRuns:
        return PreemptibleRuns(self.state, self.entitlements, self.now_ms)

    @property
    def widest_milli(self) -> int:
        """The most GPU that any node has free in one piece."""
        if self._widest[0] != self.undo_log.version:
            self._widest = self.undo_log.version, self.state.ledger.widest_milli()
        return self._widest[1]

    def routes(self, ticket: Ticket) -> tuple[Route, ...]:
        team, job_class, _ = ticket.lane.line
        known = team in self.state.config.teams or not job_class.has_quota
        return self.fleet.routes(team, ticket.job.spec) if known else ()

    def hold(self, job: Job, slots: tuple[Slot, ...]) -> None:
        admission = self.admission(job, Room(slots, Route(())), "")
        self.undo_log.hold(self.holding(job, admission), job.spec.claim, slots)

    def holding(self, job: Job, admission: Admitted) -> Holding:
        return self.state.usage.holding_for(job, admission, self.state.ledger, admission.room, self.now_ms)

    def admission(self, job: Job, room: Room, rule: str) -> Admitted:
        guaranteed, preemptible = False, may_be_preempted(job, self.policy)
        if self.entitlements.promised_resources:
            amounts = amounts_for(job.spec, self.state.ledger, room.slots)
            guaranteed = not room.route.overflow and self.entitlements.is_inside(job.team, amounts)
            preemptible = self.may_borrow(job, amounts)
        return Admitted(
            job=job.id,
            run=job.next_run,
            updates=job.updates,
            room=room.slots,
            pools=room.route.pools,
            rule="overflow" if room.route.overflow else rule,
            guaranteed=guaranteed,
            preemptible=preemptible,
        )

    def owing(self, ticket: Ticket) -> Account | None:
        """The team or department whose guarantee has room for the job."""
        for amounts in self.choices(ticket).values() if self.entitlements.promised_resources else ():
            if account := self.entitlements.owing(ticket.job.team, amounts):
                return account
        return None

    def choices(self, ticket: Ticket) -> dict[str, Amounts]:
        """What the job would hold on each GPU product that it accepts, if any quota names a model."""
        amounts = ticket.amounts
        if not self.entitlements.by_model or not amounts[GPU]:
            return {"": amounts}
        wanted = ticket.job.spec.claim.gpu_models
        return {
            product: on_model(amounts, product, amounts[GPU])
            for product in self.fleet.nodes_by_product
            if not wanted or any(model_matches(model, product) for model in wanted)
        } or {"": amounts}

    def may_borrow(self, job: Job, amounts: Amounts) -> bool:
        """At the cap on preemptions a job stops borrowing, unless it could never run without."""
        if not job.spec.preemptible or may_be_preempted(job, self.policy):
            return job.spec.preemptible
        entitlements = self.entitlements
        return bool(self.policy.max_preemptions) and any(
            amount_of(amounts, resource)
            > amount_of(self.fleet.capacity, resource) - entitlements.promised_to_others(job.team, resource)
            for resource in entitlements.promised_resources
        )

    def delayed_by(self, ticket: Ticket) -> tuple[str, ...]:
        """The jobs whose reservations the job would outstay."""
        if not self.calendar.reservations:
            return ()
        ends_ms = guess_ms = self.now_ms + ticket.size.timeout_ms
        if margin := self.order.backfill_margin:
            guess_ms = self.now_ms + round(margin * self.order.expected_ms(ticket.lane))
        return self.calendar.outstayed(ticket.job.id, ends_ms, guess_ms)

    def room(self, ticket: Ticket, route: Route, barred: frozenset[str] = frozenset()) -> Room | None:
        """Room that delays no reservation. Where one search has failed, none for a larger size is made."""
        ledger = self.state.ledger
        if ticket.lane.least_milli > self.widest_milli:
            return None
        delayed = self.delayed_by(ticket)
        failed = []
        if not barred and not ledger.tells_jobs_apart:
            failed = self._roomless.setdefault((ticket.lane.shape, route, delayed, self.undo_log.version), [])
        if any(size.is_within(ticket.size) for size in failed):
            return None
        room = self.search(ticket.job, route, self.calendar.closed_to(ticket.job.spec, delayed, barred))
        if room is None:
            failed.append(ticket.size._replace(timeout_ms=0))
        return room

    def search(self, job: Job, route: Route, barred: Container[str]) -> Room | None:
        slots = find_room(
            self.state.ledger,
            job.spec,
            job=asking_as(job),
            now_ms=self.now_ms,
            pools=route.pools,
            barred=barred,
            avoid=_shunned(job),
            first=job.keep.nodes if job.keep else (),
        )
        return Room(slots, route) if slots else None


def _shunned(job: Job) -> Collection[str]:
    """A gang that has failed and kept nothing does not know its bad node, so other nodes are better."""
    has_failed = job.runs and job.run.exit and job.run.exit.ending == "failed" and not job.keep
    return {*job.bad_nodes, *job.run.nodes} if has_failed else job.bad_nodes
