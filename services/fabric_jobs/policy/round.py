"""One pass over the queue: who starts, who reserves, who preempts and who has machines bought."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest

from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy.backfill import Barred, Calendar, first_opening
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.growth import admit_without_room
from fabric_jobs.policy.kept_quotas import KeptQuotas
from fabric_jobs.policy.order import FIRST_IN_BAND, Band, Key, Order, Walk
from fabric_jobs.policy.preemption import Preemptor
from fabric_jobs.policy.queue import Lane, Ticket, Urgency, gives_up_ms
from fabric_jobs.policy.recall import Recall
from fabric_jobs.policy.situation import Room, Situation
from fabric_jobs.state.usage import load_of
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events import JobEvent
from fabric_schemas.events.policy import Reserved, Unreserved
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import Preempted
from fabric_schemas.records import Stage

_FRONT_LANES = 32
"""Of each line. Those behind are looked at only if there is a piece of GPU that they could use."""


class Round:
    def __init__(self, situation: Situation, recall: Recall) -> None:
        self._situation, self._recall = situation, recall
        self._state, self._now_ms = situation.state, situation.now_ms
        self._order = Order(situation)
        self._standing = self._state.reservations.by_job
        self._kept: dict[str, Reserved] = {}
        self._reserving: dict[tuple[Band, str], int] = {}
        """By band and pool, the blocked jobs that have had their chance to reserve."""
        self._full_bands: set[Band] = set()
        """Those that have had their chances in every pool."""
        self._kept_quotas = KeptQuotas(situation)
        self._roomless: list[Lane] = []
        self._widest_milli = self._state.ledger.widest_milli()
        self.events: list[JobEvent] = []
        self.admitted: set[str] = set()
        self.refusals: dict[Ticket, Reason | None] = {}
        """Of the tickets that were looked at. None where what it lacks is room."""

    def run(self, only: Iterable[Lane] | None = None) -> None:
        """With `only`, every other lane is known to be as blocked as it was."""
        tickets, boundary = self._situation.queue.tickets, self._state.boundary
        lanes = list(self._lanes() if only is None else only)
        reserving = [tickets[job] for job in self._standing if job in tickets]
        walk = Walk(self._key, lanes, reserving)
        can_grow = bool(self._state.machines.supply.offers)
        for ticket in walk:
            # The walk goes on past an error, so that one pass finds all the jobs that cause it.
            if boundary.attempt(ticket.job.id, self._serve, ticket) or ticket.job.id in boundary.errors:
                walk.go_on(ticket.lane)
            elif can_grow or ticket.lane.least_milli <= self._widest_milli:
                walk.go_on_with_shorter(ticket)
        if can_grow or self._state.in_stage[Stage.NEEDS_MACHINES]:
            for event in admit_without_room(self._situation, self._order, self._roomless, self.admitted):
                self.events.append(event)
                self.admitted.add(event.job)
        for job in self._standing:
            if job not in self._kept and job not in self.admitted:
                self.events.append(Unreserved(job=job))
        self.events += [
            each
            for job, each in self._kept.items()
            if self._standing.get(job) != each and job not in self.admitted
        ]

    def _lanes(self) -> Iterator[Lane]:
        for lanes in self._situation.queue.lines.values():
            if len(lanes) <= _FRONT_LANES or self._state.machines.supply.offers:
                yield from lanes.values()
            else:
                front = nsmallest(_FRONT_LANES, lanes.values(), key=lambda lane: lane.by_turn[0].place)
                usable = [lane for lane in lanes.values() if lane.least_milli <= self._widest_milli]
                yield from dict.fromkeys(front + usable)

    def _key(self, ticket: Ticket) -> Key:
        key = self._order.key(ticket)
        firm = ticket.job.id in self._standing and self._is_firm(ticket)
        return (key[0], FIRST_IN_BAND, key[2]) if firm else key

    def _is_firm(self, ticket: Ticket) -> bool:
        """Once a job's turn has come, only a higher band can take its reservation."""
        if self._standing[ticket.job.id].victims:
            return True
        return ticket.place[0] <= self._now_ms and not self._order.is_hogging(ticket)

    def _serve(self, ticket: Ticket) -> bool:
        """Do what can be done for the job, and say whether it has its room, or soon will."""
        situation, job = self._situation, ticket.job
        standing = self._standing.get(job.id)
        if standing and standing.victims and self._await_clearing(ticket, standing):
            return True
        routes = situation.routes(ticket)
        shortfall = None
        may_fit = ticket.lane.least_milli <= self._widest_milli
        for route in routes if may_fit or situation.entitlements.bind else ():
            found = situation.shortfall(ticket, route)
            if may_fit and not found and (room := self._room(ticket, route)):
                found = situation.shortfall_in(job, room)
                if not found:
                    return self._admit_unless_kept(ticket, room)
            shortfall = shortfall or found
        self.refusals[ticket] = shortfall.reason if shortfall else None
        if not routes:
            return False
        if situation.could_preempt(ticket) and self._preempt(ticket, routes[0]):
            return True
        band, overdue = self._order.standing(ticket)
        if shortfall:
            self._kept_quotas.add(ticket, routes[0], shortfall, overdue=overdue)
        if not shortfall or len(routes) > 1:
            self._roomless.append(ticket.lane)
        if (not shortfall or overdue) and band not in self._full_bands and self._needs_reservation(ticket):
            self._reserve(ticket, routes[0], band)
        return False

    def _room(self, ticket: Ticket, route: Route) -> Room | None:
        """Where it can, a job also spares the reservations of the jobs behind it."""
        situation, job = self._situation, ticket.job
        room = situation.room(ticket, route)
        if room and any(slot.node in self._state.reservations.nodes for slot in room.slots):
            others = (
                each for each in self._standing.values() if not each.victims and each.job not in self.admitted
            )
            theirs = Calendar(self._state, others).closed_to(job.id, job.spec, self._now_ms)
            return situation.room(ticket, route, theirs) or room
        return room

    def _admit_unless_kept(self, ticket: Ticket, room: Room) -> bool:
        situation, job = self._situation, ticket.job
        admission = situation.admission(job, room, self._rule(ticket))
        holding = situation.holding(job, admission)
        if kept := self._kept_quotas.refusal(holding):
            self.refusals[ticket] = kept
            return False
        situation.trial.hold(holding, job.spec.claim, room.slots)
        self._order.count(job.team, load_of(holding.amounts))
        self._widest_milli = self._state.ledger.widest_milli()
        self._recall.note_start(room.slots, holding.ends_ms)
        self.events.append(admission)
        self.admitted.add(job.id)
        return True

    def _rule(self, ticket: Ticket) -> str:
        standing = self._standing.get(ticket.job.id)
        if standing:
            return "preemption" if standing.victims else "reservation"
        rule = self._order.standing(ticket).rule
        return "backfill" if rule == "fair_share" and self._situation.calendar.bookings else rule

    def _await_clearing(self, ticket: Ticket, standing: Reserved) -> bool:
        """Whether the job has taken the room that was cleared for it, or still waits for its victims."""
        situation, job, jobs = self._situation, ticket.job, self._state.jobs
        runs = (jobs[victim].run for victim in standing.victims if victim in jobs)
        if any(run.stop and run.exit is None for run in runs):
            self._kept[job.id] = standing
            return True
        situation.trial.release(job.id)
        del situation.clearings[job.id]
        self._widest_milli = self._state.ledger.widest_milli()
        routes = situation.routes(ticket)
        if not routes or not self._state.ledger.are_free(job.id, job.spec.claim, standing.slots):
            return False
        room = Room(standing.slots, routes[0])
        return not situation.shortfall_in(job, room) and self._admit_unless_kept(ticket, room)

    def _preempt(self, ticket: Ticket, route: Route) -> bool:
        situation, job = self._situation, ticket.job
        if not self._recall.may_try_preempting(ticket):
            return False
        preemptor = Preemptor(situation, ticket, route)
        clearing = preemptor.clearing()
        if clearing is None:
            self._recall.note_failed_preemption(ticket, preemptor.ripens_ms)
            return False
        for victim in clearing.victims:
            if victim.cost:
                reason = Preempted(by=job.id, team=job.team, rule=victim.rule)
                run = self._state.jobs[victim.job].run.number
                self.events.append(StopRequested(job=victim.job, run=run, reason=reason, displaced_by=job.id))
                situation.stopping.add(victim.job)
        self._kept[job.id] = situation.clearings[job.id] = Reserved(
            job=job.id,
            run=job.next_run,
            slots=clearing.room.slots,
            start_ms=self._now_ms + situation.policy.grace_ms,
            victims=tuple(victim.job for victim in clearing.victims),
        )
        situation.hold(job, clearing.room.slots)
        self._order.count(job.team, ticket.lane.load_milli)
        return True

    def _reserve(self, ticket: Ticket, route: Route, band: Band) -> None:
        situation, job = self._situation, ticket.job
        most = situation.policy.reservations
        suitable = situation.fleet.suitable_pools(ticket.lane, route)
        pools = {pool for pool in suitable if self._reserving.get((band, pool), 0) < most}
        if not pools:
            return
        booked, reservation = situation.calendar.bookings, self._standing.get(job.id)
        if reservation and (reservation.victims or any(slot.node in booked for slot in reservation.slots)):
            reservation = None
        if reservation is None or not self._recall.still_stands(reservation):
            if not fits_when_idle(self._state.ledger, job.spec, route.pools):
                return
            barred = Barred(booked, situation.off_limits(ticket, route))
            opening = first_opening(self._state, job, pools, barred, self._now_ms)
            self._recall.note_plan(job.id)
            reservation = opening and Reserved(
                job=job.id, run=job.next_run, slots=opening.slots, start_ms=opening.start_ms
            )
        if reservation:
            self._kept[job.id] = reservation
            situation.calendar.add(reservation)
            pools = {self._state.ledger.nodes[slot.node].node.pool for slot in reservation.slots}
        for pool in pools:
            self._reserving[band, pool] = self._reserving.get((band, pool), 0) + 1
        if all(self._reserving.get((band, pool), 0) >= most for pool in situation.fleet.pools):
            self._full_bands.add(band)

    def _needs_reservation(self, ticket: Ticket) -> bool:
        job, lane = ticket.job, ticket.lane
        if job.stage is Stage.NEEDS_MACHINES and lane.line.urgency is Urgency.NONE:
            return False
        if (limit_ms := gives_up_ms(job)) is not None and limit_ms <= self._now_ms:
            return False
        if job.spec.replicas > 1 or not 0 < lane.least_milli <= WHOLE_GPU:
            return True
        # While every GPU is taken or reserved, nothing can pass a job that needs just one.
        booked = self._situation.calendar.bookings
        return self._widest_milli > 0 and any(
            name not in booked
            for by_width in self._state.ledger.shelves.values()
            for width, names in by_width.items()
            if width
            for name in names
        )
