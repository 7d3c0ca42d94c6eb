"""The two ways in which the state moves: the arbiter judges events, and everybody else follows its facts."""

from collections.abc import Callable
from typing import Self

from pydantic import ValidationError

from fabric_jobs.state.boundary import JobBoundary
from fabric_jobs.state.effects.table import effects_within
from fabric_jobs.state.facts import RECORD, Fact, NotUnderstood
from fabric_jobs.state.projections import POLICY, PROJECTIONS, Projection, Scope
from fabric_jobs.state.rulebooks.versions import rulebook
from fabric_jobs.state.tables import Tables
from fabric_schemas import lifecycle
from fabric_schemas.events import EVENTS, Entry, JobEvent
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.envelope import UnreadableEventError, decode
from fabric_schemas.events.jobs import Accepted, Admitted, Ended, Submitted
from fabric_schemas.events.runs import Exited, Placed
from fabric_schemas.lifecycle import Fate
from fabric_schemas.model import ServiceName
from fabric_schemas.records import Job, Stage


class State(Tables):
    def __init__(self, projection: Projection = POLICY) -> None:
        super().__init__(projection)
        self.before_change: Callable[[Job], None] | None = None
        """For a checkpoint that is being written."""
        self.boundary = JobBoundary()
        self._effects = effects_within(projection.scope)
        self._keeps_queue = projection.scope >= Scope.QUEUE
        self._out_of_scope = {
            each.kind for each in EVENTS.values() if not (each in self._effects or issubclass(each, JobEvent))
        }

    @classmethod
    def of(cls, service: ServiceName) -> Self:
        """An empty state with the parts that the service reads."""
        return cls(PROJECTIONS[service])

    def apply(self, entry: Entry) -> bool:
        """Judge the next entry of the log, and say whether it took effect."""
        return self.judge(entry) is not None

    def judge(self, entry: Entry) -> Fact | None:
        """The same, and give its consequences. Only the arbiter and the simulator do this."""
        if entry.sequence <= self.sequence:
            return None
        self.sequence, event = entry.sequence, entry.event
        rules = rulebook(self.rules_version)
        if not rules.allows(self, entry):
            return None
        fact = Fact(entry.sequence, event.kind)
        if not isinstance(event, JobEvent):
            self._take_effect(entry)
            return fact
        if type(event) is Submitted:
            job = self._add(lifecycle.begin(event, entry))
            fact.resumes = resume if isinstance(resume := event.request.get("resume"), str) else None
        else:
            job, fate = self.jobs[event.job], None
            if type(event) is Accepted:
                fact.resumes = event.spec.resume
            elif type(event) is Placed:
                fact.hourly_price_micro = rules.price(self, event)
            elif type(event) is Exited:
                fate = rules.fate(self, job, event, max(job.updated_ms, entry.time_ms))
                fact.outcome, fact.not_before_ms, fact.is_in_doubt, fact.kept, fact.kept_until_ms = fate
            intervals = len(job.intervals)
            self._advance(job, entry, fact, fate, None)
            fact.continues = len(job.intervals) == intervals
        fact.team, fact.job, fact.phase = job.team, job.id, job.intervals[-1].phase.value
        if fact.resumes:
            self.resumes[job.id] = fact.resumes
        self._take_effect(entry)
        return fact

    def record_for(self, fact: Fact) -> str | None:
        """After `judge`: the job, if this is the fact with which it comes into every service's scope."""
        job = self.jobs.get(fact.job or "")
        if job and (fact.kind == Placed.kind and len(job.runs) == 1 if job.runs else job.stage is Stage.DONE):
            return RECORD.dump_json(job, exclude_defaults=True).decode()
        return None

    def follow(self, fact: Fact, entry: Entry | None = None) -> Entry | None:
        """Take in a fact as it was recorded, and give its entry, unless it is outside this state's scope.

        A process that has decoded the entry already can hand it in.
        """
        self.sequence = fact.sequence
        if fact.job is None:
            return None if fact.kind in self._out_of_scope else self._follow_fleet(fact)
        if fact.resumes:
            self.resumes[fact.job] = fact.resumes
        job = self.jobs.get(fact.job)
        if job is None and not (self._keeps_queue or fact.record):
            return None
        entry = entry or entry_of(fact)
        if job:
            fate = _fate_in(fact) if type(entry.event) is Exited else None
            self._advance(job, entry, fact, fate, fact.continues)
        elif type(entry.event) is Submitted:
            job = self._add(lifecycle.begin(entry.event, entry))
        else:
            job = self._add(_record_in(fact))
            if job.slots:
                self.ledger.hold(job.id, job.spec.claim, job.slots)
        if job.intervals[-1].phase != fact.phase:
            raise NotUnderstood(
                f"event {fact.sequence} ({fact.kind}) left job {job.id} {fact.phase}, "
                f"and this release would have it {job.phase}"
            )
        self._take_effect(entry)
        return entry

    def _follow_fleet(self, fact: Fact) -> Entry:
        entry = entry_of(fact)
        if type(entry.event) is UpgradeFinished:
            rulebook(entry.event.rules)
        self.fleet_events.add(entry.id)
        self._take_effect(entry)
        return entry

    def _take_effect(self, entry: Entry) -> None:
        event = entry.event
        for effect in self._effects.get(type(event), ()):
            effect(self, event, entry)

    def _add(self, job: Job) -> Job:
        self.jobs[job.id] = self.in_stage[job.stage][job.id] = job
        return job

    def _advance(self, job: Job, entry: Entry, fact: Fact, fate: Fate | None, continues: bool | None) -> None:
        if self.before_change:
            self.before_change(job)
        event, before = entry.event, job.stage
        lifecycle.advance(job, entry, fate=fate, continues=continues)
        if type(event) is Placed:
            job.run.hourly_price_micro = fact.hourly_price_micro
            if self.ledger.holdings[job.id][1] != event.slots:
                self.ledger.hold(job.id, job.spec.claim, event.slots)
        elif type(event) is Accepted:
            # Which fields were given is of no use here, and would be half of a queued job's memory.
            event.spec.model_fields_set.clear()
        elif type(event) is Admitted and event.room:
            self.ledger.hold(job.id, job.spec.claim, event.room)
        if job.stage is not before:
            del self.in_stage[before][job.id]
            self.in_stage[job.stage][job.id] = job
            if before in _HOLDING and job.stage is not Stage.PLACED:
                self.ledger.release(job.id)
        elif type(event) is Ended:
            del self.jobs[job.id], self.in_stage[before][job.id]
            self.resumes.pop(job.id, None)
            self.ended.outcomes[job.id] = event.outcome
            if self.ended.is_full:
                self.ended.forget_oldest(but=self._awaited())

    def _awaited(self) -> set[str]:
        after = {each for job in self.jobs.values() if job.accepted for each in job.accepted.after}
        return after | self.fences.probed_node.keys()


_HOLDING = (Stage.HAS_ROOM, Stage.PLACED)


def entry_of(fact: Fact) -> Entry:
    try:
        entry = decode(fact.event, fact.sequence)
    except UnreadableEventError as error:
        raise NotUnderstood(f"event {fact.sequence} ({fact.kind}) cannot be read: {error}") from None
    if entry is None:
        raise NotUnderstood(f"event {fact.sequence} is a {fact.kind}, which this release does not know")
    return entry


def _fate_in(fact: Fact) -> Fate:
    return Fate(fact.outcome, fact.not_before_ms, fact.is_in_doubt, fact.kept, fact.kept_until_ms)


def _record_in(fact: Fact) -> Job:
    try:
        return RECORD.validate_json(fact.record or "")
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise NotUnderstood(f"job {fact.job} of event {fact.sequence}: {where}: {problem['msg']}") from None
