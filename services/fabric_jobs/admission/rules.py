"""Admission's rules: run the policy when something has changed, and tell the jobs that go on waiting."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from fabric_jobs.admission.idle import act_on_idle, idle_due_ms
from fabric_jobs.admission.telling import Teller, foretell, may_have_news, warn_of_deadline
from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy.entitlements import period_of
from fabric_jobs.policy.queue import REFILING_EVENTS, WAITING, gives_up_ms
from fabric_jobs.policy.recall import Recall
from fabric_jobs.policy.round import Round
from fabric_jobs.policy.situation import Indexes, Situation
from fabric_jobs.state import State
from fabric_jobs.state.timers import Timers
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.policy import Unreserved
from fabric_schemas.reasons.placement import NodesUnavailable
from fabric_schemas.records import Job, Stage

_MOST_TOLD_AT_ONCE = 500
"""So that news for a long queue, such as a new limit, never holds up the next admission."""
_CHANGE_NOTHING_WAITED_FOR = (jobs.Published, jobs.PublicationAbandoned, jobs.Rejected)


class AdmissionRules:
    def __init__(self, state: State) -> None:
        self.indexes = Indexes(state)
        self._recall = Recall(state)
        self._timers = Timers()
        """For `max_wait` and idle runs."""
        self._to_tell: dict[str, None] = {}
        self._awaited: set[tuple[str, type]] = set()
        """What was decided and has not been seen to take effect."""
        self._arrived: list[str] = []
        self._pass_is_due = self._quota_binds = True
        self._seen_fleet = state.ledger.revision, state.machines.version
        self._renewal_ms: int | None = None
        for job in state.jobs.values():
            self._note(state, job)

    def observe(self, state: State, entry: Entry) -> None:
        event, kind = entry.event, type(entry.event)
        moved = self.indexes.queue.observe(entry)
        if isinstance(event, ConfigApplied):
            moved, self._pass_is_due = list(state.jobs.values()), True
        elif isinstance(event, JobEvent):
            self._awaited.discard((event.job, kind))
            if kind is runs.ActivityChanged or (kind is jobs.Noted and state.config.policy.idle):
                moved = [state.jobs[event.job]]
            self._pass_is_due |= self._may_move_queue(state, event, moved)
        for job in moved:
            self._note(state, job)

    def decide(self, state: State, now_ms: int) -> Sequence[JobEvent]:
        self._catch_up(state, now_ms)
        if not self._pass_is_due and not self._to_tell:
            return ()
        # An arrival frees nothing, so only it and the reservations need a look, unless it may take quota.
        whole, tickets = self._pass_is_due or self._quota_binds, self.indexes.queue.tickets
        arrived, self._arrived = [tickets[job] for job in self._arrived if job in tickets], []
        self._recall.begin(now_ms, whole=whole)
        with self.indexes.at(now_ms) as situation:
            this = Round(situation, self._recall)
            this.run(None if whole else dict.fromkeys(ticket.lane for ticket in arrived))
            if whole or any(this.refusals.values()):
                self._notice_fleet(situation)
            events = [*this.events, *self._tell(situation, this)]
            waiting = [ticket for ticket in arrived if ticket.job.id not in this.admitted]
            events += list(foretell(situation, waiting, events)) if waiting else []
        self._quota_binds = any(this.refusals.values())
        self._pass_is_due = not whole and any(isinstance(each, Unreserved) for each in events)
        self._awaited = {(event.job, type(event)) for event in events}
        return events

    def wake_at(self, state: State) -> int | None:
        times = (
            self._timers.next_ms(),
            self.indexes.queue.timers.next_ms(),
            self._recall.wake_ms,
            self._renewal_ms,
        )
        return min((each for each in times if each is not None), default=None)

    def _may_move_queue(self, state: State, event: JobEvent, moved: list[Job]) -> bool:
        if isinstance(event, runs.Exited):
            self._recall.note_end(state.jobs[event.job].run.slots)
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
        if isinstance(event, _CHANGE_NOTHING_WAITED_FOR):
            return len(moved) > 1
        return type(event) in REFILING_EVENTS

    def _may_be_wanted(self, job: Job) -> bool:
        entitlements, lines = self.indexes.entitlements, self.indexes.queue.lines
        rank_of = entitlements.config.policy.rank_of
        outranked = any(rank_of(line.priority) > rank_of(job.priority) for line in lines)
        return outranked or bool(entitlements.promised_resources)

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
        due = any(each is not None and each <= now_ms for each in (self._recall.wake_ms, self._renewal_ms))
        self._pass_is_due |= (
            due or bool(again) or self._seen_fleet != (state.ledger.revision, state.machines.version)
        )

    def _notice_fleet(self, situation: Situation) -> None:
        """Nodes that go or come back change the reason of every job that depends on them."""
        state, queue = situation.state, situation.queue
        changed = self._seen_fleet[0] != state.ledger.revision
        self._seen_fleet = state.ledger.revision, state.machines.version
        for lane in queue.lanes() if changed else ():
            last = lane.by_turn[-1]
            spec, routes = last.job.spec, situation.routes(last)
            available = any(fits_when_idle(state.ledger, spec, route.pools) for route in routes)
            if not state.machines.supply.offers and available == isinstance(
                last.job.reason, NodesUnavailable
            ):
                self._to_tell.update(dict.fromkeys(ticket.job.id for ticket in lane.by_turn))
        budgets = (
            team.budget for name, team in state.config.teams.items() if team.budget and queue.load_milli[name]
        )
        self._renewal_ms = min((period_of(budget, situation.now_ms)[1] for budget in budgets), default=None)

    def _tell(self, situation: Situation, this: Round) -> Iterator[JobEvent]:
        state, teller = situation.state, Teller(situation, this.refusals)
        due = dict.fromkeys(
            ticket.job.id for ticket, why in this.refusals.items() if may_have_news(ticket.job, why)
        )
        told = 0
        while told < _MOST_TOLD_AT_ONCE and (due or self._to_tell):
            for job_id in due or list(islice(self._to_tell, _MOST_TOLD_AT_ONCE)):
                self._to_tell.pop(job_id, None)
                if job := state.jobs.get(job_id):
                    news = self._news(situation, teller, job, admitted=job_id in this.admitted)
                    for event in state.boundary.attempt(job_id, tuple, news) or ():
                        told += 1
                        yield event
            due = {}

    def _news(self, situation: Situation, teller: Teller, job: Job, *, admitted: bool) -> Iterator[JobEvent]:
        yield from act_on_idle(situation.state, job, situation.now_ms)
        if job.stage in WAITING:
            yield from warn_of_deadline(job, situation.now_ms)
            if not admitted:
                yield from teller.tell(job)
