"""One admission cycle: who starts, who reserves, who preempts and who has machines bought."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import filterfalse

from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy import gates
from fabric_jobs.policy.backfill import first_opening
from fabric_jobs.policy.context import Room, SchedulingContext
from fabric_jobs.policy.fleet import Route
from fabric_jobs.policy.growth import admit_without_room
from fabric_jobs.policy.lanes import Lane, Ticket, Urgency
from fabric_jobs.policy.order import Band, Key
from fabric_jobs.policy.preemption import could_preempt
from fabric_jobs.policy.queue import gives_up_ms
from fabric_jobs.policy.search_cache import SearchCache
from fabric_jobs.policy.walk import Walk
from fabric_jobs.state.usage import PREDICTED_BACKFILL, waiting_since_ms
from fabric_schemas.claim import WHOLE_GPU, Slot
from fabric_schemas.events import JobEvent
from fabric_schemas.events.policy import Reserved, Unreserved
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import Preempted
from fabric_schemas.records import Stage

_Group = tuple[Band, bool]


class AdmissionCycle:
    def __init__(self, context: SchedulingContext, cache: SearchCache) -> None:
        self._context, self._cache, self._order = context, cache, context.order
        self._state, self._now_ms = context.state, context.now_ms
        self._before = self._state.reservations.by_job
        self._reserved: dict[str, Reserved] = {}
        self._reserving: Counter[tuple[_Group, str]] = Counter()
        """By group and pool, the blocked jobs that have had their chance to reserve."""
        self._full_groups: set[_Group] = set()
        """Those that have had their chances in every pool."""
        self._roomless: list[Lane] = []
        self._clearing_for: dict[str, list[Ticket]] = defaultdict(list)
        for ticket in filter(None, map(context.queue.tickets.get, context.clearings)):
            self._clearing_for[ticket.job.team].append(ticket)
        self._only_room_counts = not context.entitlements.bind and not self._state.machines.supply.offers
        self.events: list[JobEvent] = []
        self.admitted: set[str] = set()
        self.refusals: dict[Ticket, Reason | None] = {}
        """Of the tickets that were looked at. None where what it lacks is room."""

    def run(self, lanes: Iterable[Lane]) -> None:
        """Every other lane is known to be as blocked as it was."""
        context, boundary = self._context, self._state.boundary
        heads = [lane.tickets[0] for lane in lanes]
        walk = Walk(self._key, [*heads, *filter(None, map(context.queue.tickets.get, self._before))])
        for head in heads if context.entitlements.promised_resources else ():
            self._find_owed(walk, head)
        for ticket in filterfalse(self._is_futile, walk):
            # The walk goes on past an error, so that one cycle finds all the jobs that cause it.
            if boundary.attempt(ticket.job.id, self._visit, walk, ticket) or ticket.job.id in boundary.errors:
                walk.add(following := ticket.lane.next_after(ticket))
                self._find_owed(walk, following)
        if self._state.machines.supply.offers or self._state.in_stage[Stage.NEEDS_MACHINES]:
            for event in admit_without_room(context, self._roomless, self.admitted):
                self.events.append(event)
                self.admitted.add(event.job)
        for job in self._before | self._reserved:
            if job not in self.admitted and (now := self._reserved.get(job)) != self._before.get(job):
                self.events.append(now or Unreserved(job=job))

    def _key(self, ticket: Ticket) -> Key:
        key, reservation = self._order.key(ticket), self._before.get(ticket.job.id)
        if reservation and (reservation.victims or self._order.keeps_reservation(ticket)):
            return key[0], -math.inf, 0, ticket.place
        return key

    def _is_futile(self, ticket: Ticket) -> bool:
        """A quick way past the many lanes of a full fleet."""
        return (
            self._only_room_counts
            and ticket.lane.least_milli > self._context.widest_milli
            and not self._may_reserve(ticket)
            and not could_preempt(self._context, ticket)
            and ticket.job.team not in self._clearing_for
        )

    def _find_owed(self, walk: Walk, ticket: Ticket | None) -> None:
        """A smaller job of its lane may fit in a guarantee that this one does not."""
        context = self._context
        if ticket and context.entitlements.promised_resources and self._order.band(ticket).beyond_guarantee:
            walk.add(ticket.lane.first_smaller(ticket, context.owing))

    def _visit(self, walk: Walk, ticket: Ticket) -> bool:
        """Do what can be done for the job, and say whether the next of its lane should have a turn."""
        context, job = self._context, ticket.job
        if job.id in context.clearings and self._await_clearing(ticket):
            return True
        assessment = gates.assess(context, ticket)
        if assessment.room:
            return self._admit(ticket, self._sparing_reservations(ticket, assessment.room))
        self.refusals[ticket], shortfall = assessment.refusal, assessment.shortfall
        if not (routes := context.routes(ticket)):
            return False
        reserved = is_stuck = False
        if shortfall or not assessment.refusal:
            if self._take_over(ticket) or self._preempt(ticket, routes[0]):
                return True
            self._roomless.append(ticket.lane)
            if shortfall:
                context.first_short.setdefault(shortfall.scope, job.id)
            if (not shortfall or self._order.is_first_by_age(ticket.lane.line)) and self._may_reserve(ticket):
                reserved = self._reserve(ticket, routes[0])
                is_stuck = not reserved and not self._fits_when_idle(ticket, routes[0])
        walk.add(ticket.lane.first_smaller(ticket, partial(self._has_a_chance, routes[0], is_stuck)))
        return reserved and self._may_reserve(ticket)

    def _has_a_chance(self, route: Route, may_reserve: bool, ticket: Ticket) -> bool:
        """`may_reserve` if the job ahead could not, since the nodes that are up are too small for it."""
        return bool(
            gates.assess(self._context, ticket).room
            or (may_reserve and self._fits_when_idle(ticket, route))
            or (could_preempt(self._context, ticket) and self._cache.clearing(self._context, ticket, route))
        )

    def _fits_when_idle(self, ticket: Ticket, route: Route) -> bool:
        return fits_when_idle(self._state.ledger, ticket.job.spec, route.pools)

    def _sparing_reservations(self, ticket: Ticket, room: Room) -> Room:
        """A job risks no reservation, even of a job behind it, or else those of the youngest jobs."""
        context, ends_ms = self._context, self._now_ms + ticket.size.timeout_ms
        at_risk = [
            each
            for job, each in (self._before | self._reserved).items()
            if each.start_ms < ends_ms and not (each.victims or job == ticket.job.id or job in self.admitted)
        ]
        at_risk.sort(key=lambda each: waiting_since_ms(self._state.jobs[each.job]))
        for spared in range(len(at_risk), 0, -1):
            nodes = {slot.node for each in at_risk[:spared] for slot in each.slots}
            if nodes.isdisjoint(slot.node for slot in room.slots):
                break
            other = context.room(ticket, room.route, gates.off_limits(context, ticket, room.route) | nodes)
            if other and gates.assess_in(context, ticket, other).room:
                return other
        return room

    def _admit(self, ticket: Ticket, room: Room) -> bool:
        context, job = self._context, ticket.job
        admission = context.admission(job, room, self._rule(ticket, room))
        holding = context.holding(job, admission)
        context.undo_log.hold(holding, job.spec.claim, room.slots)
        self._order.reconsider(job.team)
        self._cache.note_run(room.slots, holding.ends_ms)
        self.events.append(admission)
        self.admitted.add(job.id)
        return True

    def _rule(self, ticket: Ticket, room: Room) -> str:
        calendar, ends_ms = self._context.calendar, self._now_ms + ticket.size.timeout_ms
        reservation, rule = self._before.get(ticket.job.id), self._order.rule(ticket)
        if any(each.start_ms < ends_ms for each in calendar.on(room.slots)):
            return PREDICTED_BACKFILL if self._order.backfill_margin else "backfill"
        if reservation:
            return "preemption" if reservation.victims else "reservation"
        return "backfill" if rule == self._order.name and calendar.reservations else rule

    def _await_clearing(self, ticket: Ticket) -> bool:
        """Whether the job has taken the room that was cleared for it, or still waits for its victims."""
        context, job = self._context, ticket.job
        clearing = context.clearings[job.id]
        if self._still_stopping(clearing):
            self._reserved[job.id] = clearing
            return True
        self._give_up_clearing(job.id)
        room = gates.cleared_room(context, ticket, clearing.slots)
        return room is not None and self._admit(ticket, room)

    def _still_stopping(self, clearing: Reserved) -> tuple[str, ...]:
        jobs = filter(None, map(self._state.jobs.get, clearing.victims))
        return tuple(job.id for job in jobs if job.run.stop and job.run.exit is None)

    def _give_up_clearing(self, job: str) -> None:
        self._context.undo_log.release(job)
        del self._context.clearings[job]

    def _take_over(self, ticket: Ticket) -> bool:
        """Room that is being freed for a job goes to a more urgent job of its team."""
        context, band = self._context, self._order.band
        for other in self._clearing_for.get(ticket.job.team, ()):
            clearing = context.clearings.get(other.job.id)
            if clearing is None or band(other).urgency <= band(ticket).urgency:
                continue
            stopping = self._still_stopping(clearing)
            with context.undo_log.aside():
                for job in (other.job.id, *stopping):
                    context.undo_log.release(job)
                is_entitled = context.owing(ticket) or not context.owing(other)
                room = gates.assess(context, ticket).room if is_entitled else None
            if room:
                self._give_up_clearing(other.job.id)
                self._reserved.pop(other.job.id, None)
                if stopping:
                    return self._clear(ticket, room.slots, stopping, clearing.start_ms)
                return self._admit(ticket, room)
        return False

    def _preempt(self, ticket: Ticket, route: Route) -> bool:
        context, job = self._context, ticket.job
        clearing = self._cache.clearing(context, ticket, route) if could_preempt(context, ticket) else None
        if clearing is None:
            return False
        for victim in clearing.victims:
            if victim.cost:
                reason = Preempted(by=job.id, team=job.team, rule=victim.rule)
                run = self._state.jobs[victim.job].run.number
                self.events.append(StopRequested(job=victim.job, run=run, reason=reason, displaced_by=job.id))
                context.preemptible.stopping.add(victim.job)
        victims = tuple(victim.job for victim in clearing.victims)
        return self._clear(ticket, clearing.room.slots, victims, self._now_ms + context.policy.grace_ms)

    def _clear(
        self, ticket: Ticket, slots: tuple[Slot, ...], victims: tuple[str, ...], start_ms: int
    ) -> bool:
        job = ticket.job
        reservation = Reserved(
            job=job.id, run=job.next_run, updates=job.updates, slots=slots, start_ms=start_ms, victims=victims
        )
        self._reserved[job.id] = self._context.clearings[job.id] = reservation
        self._context.hold(job, slots)
        self._order.reconsider(job.team)
        return True

    def _group(self, ticket: Ticket) -> _Group:
        """Overdue jobs have reservations of their own, since large gangs can keep a band's for days."""
        return self._order.band(ticket), self._order.is_first_by_age(ticket.lane.line)

    def _may_reserve(self, ticket: Ticket) -> bool:
        job, lane = ticket.job, ticket.lane
        if self._group(ticket) in self._full_groups:
            return False
        if job.stage is Stage.NEEDS_MACHINES and lane.line.urgency is Urgency.NONE:
            return False
        if (limit_ms := gives_up_ms(job)) is not None and limit_ms <= self._now_ms:
            return False
        if job.spec.replicas > 1 or not 0 < lane.least_milli <= WHOLE_GPU:
            return True
        # While every GPU is taken or reserved, nothing can pass a job that needs just one.
        shelves, booked = self._state.ledger.shelves.values(), self._context.calendar.bookings
        free = (name for by_width in shelves for width, names in by_width.items() if width for name in names)
        return any(name not in booked for name in free)

    def _reserve(self, ticket: Ticket, route: Route) -> bool:
        context, job, group = self._context, ticket.job, self._group(ticket)
        most = context.policy.reservations
        suitable = context.fleet.suitable_pools(job.spec, route)
        pools = {pool for pool in suitable if self._reserving[group, pool] < most}
        if not pools:
            return False
        booked, reservation = context.calendar.bookings, self._before.get(job.id)
        if reservation and (reservation.victims or any(context.calendar.on(reservation.slots))):
            reservation = None
        if reservation is None or not self._cache.still_stands(reservation):
            if not self._fits_when_idle(ticket, route):
                return False
            barred = gates.off_limits(context, ticket, route).union(booked)
            opening = first_opening(self._state, job, pools, barred, self._now_ms)
            reservation = opening and Reserved(
                job=job.id,
                run=job.next_run,
                updates=job.updates,
                slots=opening.slots,
                start_ms=opening.start_ms,
            )
            reservation = reservation and self._cache.note_plan(reservation)
        if reservation:
            self._reserved[job.id] = reservation
            context.calendar.add(reservation)
            if len(suitable) > 1:
                pools = {self._state.ledger.nodes[slot.node].node.pool for slot in reservation.slots}
        self._reserving.update((group, pool) for pool in pools)
        if all(self._reserving[group, pool] >= most for pool in context.fleet.pools):
            self._full_groups.add(group)
        return reservation is not None
