"""Admission's rules: run the policy when something has changed, and tell the jobs that go on waiting."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from fabric_jobs.admission.idle import act_on_idle, idle_due_ms
from fabric_jobs.admission.wait_reasons import WaitReasons, estimates_for, may_have_news, warn_of_deadline
from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy.context import Indexes, SchedulingContext
from fabric_jobs.policy.cycle import AdmissionCycle
from fabric_jobs.policy.entitlements import period_of
from fabric_jobs.policy.queue import REFILING_EVENTS, SYSTEM, WAITING, gives_up_ms
from fabric_jobs.policy.search_cache import SearchCache
from fabric_jobs.state import State
from fabric_jobs.state.access import next_reopening_ms
from fabric_jobs.state.timers import Timers
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.nodes import NodeRemoved
from fabric_schemas.events.policy import Unreserved
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.events.updates import Extended
from fabric_schemas.reasons.placement import NodesUnavailable
from fabric_schemas.records import Job, Stage

_MOST_TOLD_AT_ONCE = 500
"""So that news for a long queue, such as a new limit, never holds up the next admission."""
_CHANGE_NOTHING_WAITED_FOR = (jobs.Published, jobs.PublicationAbandoned, jobs.Rejected)


class AdmissionRules:
    def __init__(self, state: State) -> None:
        self.indexes = Indexes(state)
        self._cache = SearchCache(state)
        self._timers = Timers()
        """For `max_wait` and idle runs."""
        self._to_tell: dict[str, None] = {}
        self._awaited: set[tuple[str, type]] = set()
        """What was decided and has not been seen to take effect."""
        self._arrived: list[str] = []
        self._cycle_is_due = self._quota_binds = True
        self._seen_fleet = state.ledger.revision, state.machines.version
        self._seen_shapes = set(state.ledger.shelves)
        self._renewal_ms: int | None = None
        for job in state.jobs.values():
            self._note(state, job)

    def observe(self, state: State, entry: Entry) -> None:
        event, kind = entry.event, type(entry.event)
        moved = self.indexes.queue.observe(entry)
        if isinstance(event, ConfigApplied):
            moved, self._cycle_is_due = list(state.jobs.values()), True
        elif kind is NodeRemoved:
            own = (lane for lane in self.indexes.queue.lanes() if lane.line.job_class is SYSTEM)
            moved = [ticket.job for lane in own for ticket in lane.tickets]
        elif kind is UnadmittedUse:
            self._cycle_is_due = True
        elif isinstance(event, JobEvent):
            self._awaited.discard((event.job, kind))
            if kind is runs.ActivityChanged or (kind is jobs.Noted and state.config.policy.idle):
                moved = [state.jobs[event.job]]
            self._cycle_is_due |= self._may_move_queue(state, event, moved)
        for job in moved:
            self._note(state, job)

    def decide(self, state: State, now_ms: int) -> Sequence[JobEvent]:
        self._catch_up(state, now_ms)
        if not self._cycle_is_due and not self._to_tell:
            return ()
        # An arrival frees nothing, so only it and the reservations need a look, unless it may take quota.
        whole, tickets = self._cycle_is_due or self._quota_binds, self.indexes.queue.tickets
        arrived, self._arrived = [tickets[job] for job in self._arrived if job in tickets], []
        self._cache.begin(now_ms, whole=whole)
        if whole:
            self.indexes.first_short = {}
        if whole or not state.reservations.by_job:
            self.indexes.surveyed_ms = now_ms
        with self.indexes.at(now_ms) as context:
            cycle = AdmissionCycle(context, self._cache)
            cycle.run(context.queue.lanes() if whole else dict.fromkeys(ticket.lane for ticket in arrived))
            if whole or any(cycle.refusals.values()):
                self._notice_fleet(context)
            events = [*cycle.events, *self._tell(context, cycle)]
            waiting = [ticket for ticket in arrived if ticket.job.id not in cycle.admitted]
            events += list(estimates_for(context, waiting, events)) if waiting else []
        self._quota_binds = any(cycle.refusals.values())
        self._cycle_is_due = not whole and any(isinstance(each, Unreserved) for each in events)
        self._awaited = {(event.job, type(event)) for event in events}
        return events

    def wake_at(self, state: State) -> int | None:
        times = (
            self._timers.next_ms(),
            self.indexes.queue.timers.next_ms(),
            self._cache.wake_ms,
            self._renewal_ms,
        )
        return min((each for each in times if each is not None), default=None)

    def _may_move_queue(self, state: State, event: JobEvent, moved: list[Job]) -> bool:
        if isinstance(event, runs.Exited | Extended):
            job = state.jobs[event.job]
            longest_ms = job.spec.timeout_ms + state.config.policy.grace_ms
            self._cache.note_run(job.run.slots, (job.run.started_ms or job.updated_ms) + longest_ms)
        if not self.indexes.queue.tickets:
            return False
        if isinstance(event, jobs.Accepted):
            self._arrived.append(event.job)
            return False
        if isinstance(event, runs.Placed):
            job = state.jobs[event.job]
            moved_room = job.admission is None or event.slots != job.admission.room
            return moved_room or (job.spec.preemptible and self._may_be_wanted(job))
        if isinstance(event, jobs.Admitted):
            return not event.room
        # A run that is cancelled holds all that it did, until it exits.
        is_stopping = isinstance(event, jobs.CancelRequested) and event.job in state.in_stage[Stage.PLACED]
        if is_stopping or isinstance(event, _CHANGE_NOTHING_WAITED_FOR):
            return len(moved) > 1
        return type(event) in REFILING_EVENTS or type(event) is Extended

    def _may_be_wanted(self, job: Job) -> bool:
        entitlements, lines = self.indexes.entitlements, self.indexes.queue.lines
        rank = entitlements.config.policy.rank_of(job.priority)
        return bool(entitlements.promised_resources) or any(line.job_class.rank > rank for line in lines)

    def _note(self, state: State, job: Job) -> None:
        due_ms = partial(idle_due_ms, state) if job.stage is Stage.PLACED else gives_up_ms
        self._timers.set(job.id, state.boundary.attempt(job.id, due_ms, job))
        if job.stage is Stage.QUEUED:
            self._to_tell[job.id] = None
        else:
            self._to_tell.pop(job.id, None)

    def _catch_up(self, state: State, now_ms: int) -> None:
        """With the clock, the fleet, and any decision that was lost."""
        again = sorted(job for job, _ in self._awaited) if self._awaited else []
        again += self._timers.pop_due(now_ms)
        again += (job.id for job in self.indexes.queue.advance(now_ms))
        self._awaited = set()
        self._to_tell.update(dict.fromkeys(again))
        due = any(each is not None and each <= now_ms for each in (self._cache.wake_ms, self._renewal_ms))
        self._cycle_is_due |= (
            due or bool(again) or self._seen_fleet != (state.ledger.revision, state.machines.version)
        )

    def _notice_fleet(self, context: SchedulingContext) -> None:
        """Nodes that go or come back change the reason of every job that depends on them."""
        state, queue = context.state, context.queue
        changed = self._seen_fleet[0] != state.ledger.revision
        self._seen_fleet = state.ledger.revision, state.machines.version
        other_shapes, self._seen_shapes = (
            self._seen_shapes != state.ledger.shelves.keys(),
            set(state.ledger.shelves),
        )
        for lane in queue.lanes() if changed and not state.machines.supply.offers else ():
            last = lane.tickets[-1]
            spec, routes = last.job.spec, context.routes(last)
            available = any(fits_when_idle(state.ledger, spec, route.pools) for route in routes)
            if available == isinstance(last.job.reason, NodesUnavailable) or (lane.is_mixed and other_shapes):
                self._to_tell.update(dict.fromkeys(ticket.job.id for ticket in lane.tickets))
        teams, waiting_milli = state.config.teams.items(), queue.backlog.load_milli
        budgets = (team.budget for name, team in teams if team.budget and waiting_milli[name])
        renewals = [period_of(budget, context.now_ms)[1] for budget in budgets]
        self._renewal_ms = min(
            filter(None, (*renewals, next_reopening_ms(state, context.now_ms))), default=None
        )

    def _tell(self, context: SchedulingContext, cycle: AdmissionCycle) -> Iterator[JobEvent]:
        state, reasons = context.state, WaitReasons(context)
        due = dict.fromkeys(
            ticket.job.id for ticket, why in cycle.refusals.items() if may_have_news(ticket.job, why)
        )
        told = 0
        while told < _MOST_TOLD_AT_ONCE and (due or self._to_tell):
            for job_id in due or list(islice(self._to_tell, _MOST_TOLD_AT_ONCE)):
                self._to_tell.pop(job_id, None)
                if job := state.jobs.get(job_id):
                    news = self._news(context, reasons, job, admitted=job_id in cycle.admitted)
                    for event in state.boundary.attempt(job_id, tuple, news) or ():
                        told += 1
                        yield event
            due = {}

    def _news(
        self, context: SchedulingContext, reasons: WaitReasons, job: Job, *, admitted: bool
    ) -> Iterator[JobEvent]:
        yield from act_on_idle(context.state, job, context.now_ms)
        if job.stage in WAITING:
            yield from warn_of_deadline(job, context.now_ms)
            if not admitted:
                yield from reasons.news(job)
