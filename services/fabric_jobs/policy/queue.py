"""The index of the waiting jobs."""

from collections.abc import Hashable, Iterator
from functools import lru_cache

from fabric_jobs.policy.lanes import JobClass, Lane, Line, Ticket, Urgency, resized, size_of
from fabric_jobs.policy.order import ORDERS
from fabric_jobs.policy.shares import Backlog
from fabric_jobs.state import State
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.precedence import awaiting, never_starts, unfinished_before
from fabric_jobs.state.run_times import kinds_of
from fabric_jobs.state.timers import Timers
from fabric_jobs.state.turns import Turns
from fabric_jobs.state.usage import amounts_for, load_of, waiting_since_ms
from fabric_schemas.config.policy import Policy
from fabric_schemas.events import Entry, JobEvent, health, jobs, runs, updates
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.failures import failed_on
from fabric_schemas.reasons.admission import AwaitingJobs
from fabric_schemas.reasons.sweeps import SweepAtLimit
from fabric_schemas.records import Job, Stage

SYSTEM = JobClass("system", rank=1001, has_quota=False)
"""Of Fabric's own jobs. They have no quota, or a fleet that is all promised could never be probed."""
WAITING = (Stage.QUEUED, Stage.NEEDS_MACHINES)
REFILING_EVENTS = frozenset(
    {
        *(jobs.Accepted, jobs.Rejected, jobs.Admitted, jobs.Blocked, jobs.Withdrawn, jobs.Abandoned),
        *(jobs.CancelRequested, jobs.Held, jobs.Released, jobs.Reprioritised, updates.Updated, runs.Exited),
        *(jobs.Published, jobs.PublicationAbandoned, health.RunBlamed, health.RoomKept, health.KeepEnded),
    }
)
_MOST_LANES_BY_NAME = 32
"""In a line with more lanes, further names are not told apart, so that naming cannot slow the queue."""
_SEQUENCE_BITS = 48


def class_of(job: Job, policy: Policy) -> JobClass:
    return SYSTEM if job.team == PROBE_TEAM else JobClass(job.priority, policy.rank_of(job.priority))


def may_be_preempted(job: Job, policy: Policy) -> bool:
    return job.spec.preemptible and job.preemptions < policy.max_preemptions


def gives_up_ms(job: Job) -> int | None:
    """When its `max_wait` ends, if it still waits for its first run."""
    if job.stage not in WAITING or job.runs or job.spec.max_wait_ms is None:
        return None
    return job.submitted_ms + job.spec.max_wait_ms


@lru_cache(maxsize=4096)
def _token(_: Hashable) -> object:
    """Stands for a value, and is quicker to hash."""
    return object()


class Queue:
    """A job that is held, backing off or waiting for another is in no lane."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._build(0)

    def _build(self, now_ms: int) -> None:
        self.tickets: dict[str, Ticket] = {}
        self.lines: dict[Line, dict[Hashable, Lane]] = {}
        self.backlog = Backlog()
        self.timers = Timers()
        self._dependants: dict[str, dict[str, None]] = {}
        self._turns = Turns()
        for stage in (Stage.HAS_ROOM, Stage.PLACED, *WAITING):
            for job in self._state.in_stage[stage].values():
                self._file(job, max(now_ms, job.updated_ms))

    def lanes(self) -> Iterator[Lane]:
        return (lane for lanes in self.lines.values() for lane in lanes.values())

    def observe(self, entry: Entry) -> list[Job]:
        """Follow an entry, and give the jobs that it may have moved."""
        event, state = entry.event, self._state
        if type(event) is ConfigApplied:
            self._build(entry.time_ms)
            return list(state.in_stage[Stage.QUEUED].values())
        if type(event) not in REFILING_EVENTS or not isinstance(event, JobEvent):
            return []
        job = state.jobs[event.job]
        moved = [job]
        if job.stage is Stage.DONE:
            moved += filter(None, map(state.jobs.get, self._dependants.pop(job.id, ())))
        return [other for each in moved for other in self._file(each, max(entry.time_ms, each.updated_ms))]

    def advance(self, now_ms: int) -> list[Job]:
        """Move the jobs whose urgency has changed with time, and give them."""
        due = [self._state.jobs[job] for job in self.timers.pop_due(now_ms)]
        return [moved for job in due for moved in self._file(job, now_ms)]

    def waits_on_others(self, job: Job) -> AwaitingJobs | SweepAtLimit | None:
        return awaiting(self._state, job) or self._turns.lacking(job)

    def ticket_for(self, job: Job, now_ms: int) -> Ticket:
        """Where the job would stand. It is not filed."""
        return self._ticket(job, self._urgency(job, now_ms)[0])

    def _ticket(self, job: Job, urgency: Urgency) -> Ticket:
        spec, policy = job.spec, self._state.config.policy
        line, kinds = Line(job.team, class_of(job, policy), urgency), kinds_of(job)
        lanes = self.lines.get(line, {})
        gang = spec.roles if spec.roles and spec.is_unlike else spec.replicas
        shape = resized(spec.claim, 0, 0, 0), gang, spec.topology, spec.pools, spec.preemptible
        # Machines are bought for one job, so each job that waits for some sees another fleet.
        own = job.id if job.stage is Stage.NEEDS_MACHINES or job.keep or job.team == PROBE_TEAM else None
        traits = shape, may_be_preempted(job, policy), own, failed_on(job) if job.runs else None
        if len(lanes) >= _MOST_LANES_BY_NAME and (kinds, traits) not in lanes:
            kinds = kinds_of(job, by_name=False)
        lane = lanes.get((kinds, traits)) or Lane(line, (kinds, traits), _token(shape), kinds, spec)
        place_ms = ORDERS[policy.order_in_force].place_ms(job, urgency, policy)
        size = lane.first_size if (size := size_of(spec)) == lane.first_size else size
        return Ticket(job, lane, (place_ms << _SEQUENCE_BITS) + job.sequence, size)

    def _file(self, job: Job, now_ms: int) -> list[Job]:
        """Gives the job, and those of its sweep that gain or lose a turn by it."""
        self._remove(job)
        is_ready = job.stage in WAITING and not (job.hold or job.is_in_doubt) and self._is_due(job, now_ms)
        others = self._turns.update(job, is_ready=is_ready)
        for each in [job, *others] if is_ready else others:
            self._remove(each)
            if self._turns.has_turn(each):
                self._state.boundary.attempt(each.id, self._insert, each, now_ms)
        return [job, *others]

    def _is_due(self, job: Job, now_ms: int) -> bool:
        for each in (earlier := unfinished_before(self._state, job)):
            self._dependants.setdefault(each, {})[job.id] = None
        if job.not_before_ms > now_ms:
            self.timers.set(job.id, job.not_before_ms)
        return not (earlier or job.not_before_ms > now_ms or never_starts(self._state, job))

    def _insert(self, job: Job, now_ms: int) -> None:
        urgency, until_ms = self._urgency(job, now_ms)
        ticket = self.tickets[job.id] = self._ticket(job, urgency)
        lane = ticket.lane
        if not lane.tickets:
            self.lines.setdefault(lane.line, {})[lane.key] = lane
        lane.add(ticket)
        ticket.counted_milli = load_of(amounts_for(job.spec))
        self.backlog.count(ticket, 1)
        self.timers.set(job.id, until_ms)

    def _remove(self, job: Job) -> None:
        self.timers.set(job.id, None)
        if (ticket := self.tickets.pop(job.id, None)) is None:
            return
        lane = ticket.lane
        lane.remove(ticket)
        self.backlog.count(ticket, -1)
        if not lane.tickets:
            del self.lines[lane.line][lane.key]
            if not self.lines[lane.line]:
                del self.lines[lane.line]

    def _urgency(self, job: Job, now_ms: int) -> tuple[Urgency, int | None]:
        """And when that may next change."""
        if job.keep:
            return Urgency.REPAIR, None
        policy, spec, since_ms = self._state.config.policy, job.spec, waiting_since_ms(job)
        overdue_ms, starved_ms = since_ms + policy.first_by_age_ms, since_ms + policy.starved_ms
        changes = [overdue_ms, starved_ms]
        if spec.deadline_ms is not None:
            urgent_ms = spec.deadline_ms - spec.timeout_ms - policy.deadline_lead_ms
            if urgent_ms <= now_ms < spec.deadline_ms:
                return Urgency.DEADLINE, spec.deadline_ms
            changes.append(urgent_ms)
        until_ms = min((each for each in changes if each > now_ms), default=None)
        if now_ms < overdue_ms:
            return Urgency.NONE, until_ms
        return Urgency.OVERDUE if now_ms < starved_ms else Urgency.STARVED, until_ms
