"""The waiting jobs, in lanes of like jobs, so that a decision looks at the head of each and no deeper."""

import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from fabric_jobs.capacity.terms import terms_of
from fabric_jobs.state import State
from fabric_jobs.state.timers import Timers
from fabric_jobs.state.usage import amounts_for, load_of, waiting_since_ms
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.policy import Policy
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.records import Job, Stage
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import HOUR_MS, MINUTE_MS

SHORT_MS = 15 * MINUTE_MS
"""A timeout up to this carries no handicap."""
MOST_DOUBLINGS = 12
HEAD_START_PER_DOUBLING_MS = 2 * HOUR_MS
"""Of a job's GPUs."""

WAITING = (Stage.QUEUED, Stage.NEEDS_MACHINES)
REFILING_EVENTS = frozenset(
    {
        *(jobs.Accepted, jobs.Rejected, jobs.Admitted, jobs.Blocked, jobs.Withdrawn, jobs.Abandoned),
        *(jobs.CancelRequested, jobs.Held, jobs.Released, jobs.Reprioritised, runs.Exited),
        *(jobs.Published, jobs.PublicationAbandoned),
    }
)


class Urgency(IntEnum):
    DEADLINE = 0
    STARVED = 1
    OVERDUE = 2
    NONE = 3


class Line(NamedTuple):
    team: str
    priority: str
    urgency: Urgency


@dataclass(slots=True, eq=False)
class Ticket:
    job: Job
    lane: "Lane"
    place: tuple[int, int]
    """Its turn, and its sequence to settle ties."""
    timeout_ms: int


_PLACE, _BREVITY = attrgetter("place"), attrgetter("timeout_ms", "place")


class Lane:
    """Jobs that differ in nothing that admission looks at but their turn and their timeout."""

    __slots__ = ("amounts", "by_timeout", "by_turn", "key", "least_milli", "line", "load_milli", "terms")

    def __init__(self, line: Line, key: Hashable, spec: JobSpec) -> None:
        self.line, self.key = line, key
        self.by_turn: list[Ticket] = []
        self.by_timeout: list[Ticket] = []
        self.amounts = amounts_for(spec)
        self.load_milli = load_of(self.amounts)
        claim = spec.claim
        self.terms = terms_of(claim)
        self.least_milli = 1 if claim.is_slice or claim.mig_profile else claim.gpu_milli
        """No node with less GPU than this in one piece has room."""


def turn_of(job: Job, policy: Policy) -> int:
    """Its arrival, later for a long timeout and earlier for a large size."""
    spec = job.spec
    doublings = min(MOST_DOUBLINGS, math.log2(max(1, spec.timeout_ms / SHORT_MS)))
    size = math.log2(max(1, spec.claim.gpu_milli * spec.replicas / WHOLE_GPU))
    # Size only makes up for a handicap, so among short jobs of one team the first to come goes first.
    handicap_ms = max(0, policy.handicap_ms * doublings - HEAD_START_PER_DOUBLING_MS * size)
    return job.submitted_ms + round(handicap_ms) - (policy.gang_head_start_ms if spec.replicas > 1 else 0)


def may_be_preempted(job: Job, policy: Policy) -> bool:
    return job.spec.preemptible and job.preemptions < policy.max_preemptions


def gives_up_ms(job: Job) -> int | None:
    """When its `max_wait` ends, if it still waits for its first run."""
    if job.stage not in WAITING or job.runs or job.spec.max_wait_ms is None:
        return None
    return job.submitted_ms + job.spec.max_wait_ms


class Queue:
    """An index of the state. A job that is held, backing off or waiting for another is in no lane."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._build(0)

    def _build(self, now_ms: int) -> None:
        self.tickets: dict[str, Ticket] = {}
        self.lines: dict[Line, dict[Hashable, Lane]] = {}
        self.load_milli: Counter[str] = Counter()
        """By team."""
        self.class_load_milli: Counter[tuple[str, str]] = Counter()
        self.class_jobs: Counter[tuple[str, str]] = Counter()
        """Both by team and priority."""
        self.timers = Timers()
        self._dependants: dict[str, dict[str, None]] = {}
        for stage in WAITING:
            for job in self._state.in_stage[stage].values():
                self._file(job, max(now_ms, job.updated_ms))

    def lanes(self) -> Iterator[Lane]:
        return (lane for lanes in self.lines.values() for lane in lanes.values())

    def observe(self, entry: Entry) -> list[Job]:
        """Follow an entry, and give the jobs whose standing it may have changed."""
        event, state = entry.event, self._state
        if isinstance(event, ConfigApplied):
            self._build(entry.time_ms)
            return list(state.in_stage[Stage.QUEUED].values())
        if type(event) not in REFILING_EVENTS or not isinstance(event, JobEvent):
            return []
        job = state.jobs[event.job]
        moved = [job]
        if job.stage is Stage.DONE:
            moved += filter(None, map(state.jobs.get, self._dependants.pop(job.id, ())))
        for each in moved:
            self._file(each, max(entry.time_ms, each.updated_ms))
        return moved

    def advance(self, now_ms: int) -> list[Job]:
        """Move the jobs whose standing has changed with time, and give them."""
        moved = [self._state.jobs[job] for job in self.timers.pop_due(now_ms)]
        for job in moved:
            self._file(job, now_ms)
        return moved

    def unfinished_before(self, job: Job) -> list[str]:
        """Those of its `after` that have not succeeded."""
        return [earlier for earlier in job.spec.after if self._state.outcome(earlier) != "succeeded"]

    def ticket_for(self, job: Job, now_ms: int) -> Ticket:
        """Where the job would stand. It is not filed."""
        return self._ticket(job, *self._standing(job, now_ms)[:2])

    def _ticket(self, job: Job, urgency: Urgency, turn_ms: int) -> Ticket:
        spec, line = job.spec, Line(job.team, job.priority, urgency)
        # Machines are bought for one job, so each job that waits for some sees another fleet.
        own = job.id if job.stage is Stage.NEEDS_MACHINES else None
        yields = spec.preemptible, may_be_preempted(job, self._state.config.policy)
        key = spec.claim, spec.replicas, spec.topology, spec.pools, yields, own
        lane = self.lines.get(line, {}).get(key) or Lane(line, key, spec)
        return Ticket(job, lane, (turn_ms, job.sequence), spec.timeout_ms)

    def _file(self, job: Job, now_ms: int) -> None:
        self._remove(job)
        if job.stage in WAITING and not job.hold:
            self._state.boundary.attempt(job.id, self._insert, job, now_ms)

    def _insert(self, job: Job, now_ms: int) -> None:
        if earlier := self.unfinished_before(job):
            for each in earlier:
                if each in self._state.jobs:
                    self._dependants.setdefault(each, {})[job.id] = None
            return
        if job.not_before_ms > now_ms:
            self.timers.set(job.id, job.not_before_ms)
            return
        urgency, turn_ms, until_ms = self._standing(job, now_ms)
        ticket = self.tickets[job.id] = self._ticket(job, urgency, turn_ms)
        lane = ticket.lane
        if not lane.by_turn:
            self.lines.setdefault(lane.line, {})[lane.key] = lane
        insort(lane.by_turn, ticket, key=_PLACE)
        insort(lane.by_timeout, ticket, key=_BREVITY)
        self._count(lane, 1)
        self.timers.set(job.id, until_ms)

    def _remove(self, job: Job) -> None:
        self.timers.set(job.id, None)
        ticket = self.tickets.pop(job.id, None)
        if ticket is None:
            return
        lane = ticket.lane
        del lane.by_turn[bisect_left(lane.by_turn, ticket.place, key=_PLACE)]
        del lane.by_timeout[bisect_left(lane.by_timeout, _BREVITY(ticket), key=_BREVITY)]
        self._count(lane, -1)
        if not lane.by_turn:
            del self.lines[lane.line][lane.key]
            if not self.lines[lane.line]:
                del self.lines[lane.line]

    def _count(self, lane: Lane, sign: int) -> None:
        team, priority, _ = lane.line
        self.load_milli[team] += sign * lane.load_milli
        self.class_load_milli[team, priority] += sign * lane.load_milli
        self.class_jobs[team, priority] += sign

    def _standing(self, job: Job, now_ms: int) -> tuple[Urgency, int, int | None]:
        """Its urgency, its turn among those of that urgency, and when that may next change."""
        policy, spec = self._state.config.policy, job.spec
        since_ms = waiting_since_ms(job)
        overdue_ms, starved_ms = since_ms + policy.overdue_ms, since_ms + policy.starved_ms
        changes = [overdue_ms, starved_ms]
        if spec.deadline_ms is not None:
            latest_start_ms = spec.deadline_ms - spec.timeout_ms
            if latest_start_ms - policy.deadline_lead_ms <= now_ms < spec.deadline_ms:
                return Urgency.DEADLINE, latest_start_ms, spec.deadline_ms
            changes.append(latest_start_ms - policy.deadline_lead_ms)
        until_ms = min((each for each in changes if each > now_ms), default=None)
        if now_ms < overdue_ms:
            return Urgency.NONE, turn_of(job, policy), until_ms
        return Urgency.OVERDUE if now_ms < starved_ms else Urgency.STARVED, job.submitted_ms, until_ms
