"""Everything that the log says about the present."""

from typing import NamedTuple, Self

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.state import nodes, prices, purchases  # noqa: F401 (they register their folds)
from fabric_jobs.state.dispatch import folds, handling_of
from fabric_jobs.state.fences import Fences
from fabric_jobs.state.history import History
from fabric_jobs.state.machines import Machines
from fabric_jobs.state.mix import Mix
from fabric_jobs.state.reservations import Reservations
from fabric_jobs.state.tombstones import Tombstones
from fabric_jobs.state.usage import Usage
from fabric_schemas import lifecycle
from fabric_schemas.config import Config
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.control import ConfigApplied, LeaseAcquired
from fabric_schemas.events.jobs import Admitted, Ended, Outcome, Submitted
from fabric_schemas.events.runs import Placed
from fabric_schemas.model import ServiceName
from fabric_schemas.records import Job, Stage

_REMEMBERED_FLEET_EVENTS = 10_000


class Lease(NamedTuple):
    holder: str
    epoch: int


class State:
    """A pure fold: the same entries give the same state, in every service."""

    def __init__(self, *, with_policy: bool = True) -> None:
        """`usage` and `history` decide no event's effect, and exist only `with_policy`."""
        self._with_policy = with_policy
        if with_policy:
            self.usage, self.history = Usage(), History()
        self.sequence = 0
        self.config = Config()
        self.config_entry: Entry | None = None
        self.leases: dict[ServiceName, Lease] = {}
        self.jobs: dict[str, Job] = {}
        """Every job until its `job.ended`, in order of submission."""
        self.in_stage: dict[Stage, dict[str, Job]] = {stage: {} for stage in Stage}
        self.ended = Tombstones()
        self.ledger = Ledger()
        self.reservations = Reservations()
        self.mix = Mix()
        self.fences = Fences()
        self.machines = Machines()
        self._fleet_event_ids: dict[str, None] = {}

    @classmethod
    def of(cls, service: ServiceName) -> Self:
        """An empty state with the parts that the service reads."""
        return cls(with_policy=service in ("gateway", "admission", "provisioner"))

    def apply(self, entry: Entry) -> bool:
        """Fold the next entry of the log, and say whether it took effect."""
        if entry.sequence <= self.sequence:
            return False
        self.sequence = entry.sequence
        event = entry.event
        writers, is_about_a_job, fold, followers = handling_of(type(event), self._with_policy)
        lease = self.leases.get(entry.service)
        if entry.service not in writers or (lease and entry.epoch < lease.epoch):
            return False
        if not (is_about_a_job or self._is_new(entry)) or not fold(self, event, entry):
            return False
        for follower in followers:
            follower(self, event, entry)
        return True

    def outcome(self, job_id: str) -> Outcome | None:
        """How a job ended, or None if it has not or is unknown."""
        job = self.jobs.get(job_id)
        if job is None:
            return self.ended.outcome(job_id)
        return job.outcome if job.stage is Stage.DONE else None

    def _is_new(self, entry: Entry) -> bool:
        seen = self._fleet_event_ids
        if entry.id in seen:
            return False
        seen[entry.id] = None
        if len(seen) > 2 * _REMEMBERED_FLEET_EVENTS:
            self._fleet_event_ids = dict.fromkeys(list(seen)[-_REMEMBERED_FLEET_EVENTS:])
        return True


@folds(ConfigApplied)
def _configure(state: State, event: ConfigApplied, entry: Entry) -> bool:
    if event.replaces not in (None, state.config_entry.sequence if state.config_entry else 0):
        return False
    state.config, state.config_entry = event.config, entry
    return True


@folds(LeaseAcquired)
def _change_leader(state: State, event: LeaseAcquired, entry: Entry) -> bool:
    lease = state.leases.get(entry.service)
    if lease and event.epoch <= lease.epoch:
        return False
    state.leases[entry.service] = Lease(event.holder, event.epoch)
    return True


@folds(Submitted)
def _submit(state: State, event: Submitted, entry: Entry) -> bool:
    if event.job in state.jobs or state.ended.outcome(event.job):
        return False
    state.jobs[event.job] = state.in_stage[Stage.CHECKING][event.job] = lifecycle.begin(event, entry)
    return True


@folds(*lifecycle.TRANSITIONS)
def _advance(state: State, event: JobEvent, entry: Entry) -> bool:
    job = state.jobs.get(event.job)
    if job is None or not lifecycle.is_legal(job, entry):
        return False
    kind = type(event)
    if kind is Admitted or kind is Placed:
        slots = event.room if isinstance(event, Admitted) else event.slots  # type: ignore[attr-defined]
        if slots and not state.ledger.try_hold(job.id, job.spec.claim, slots):
            return False
    before = job.stage
    lifecycle.advance(job, entry)
    if job.stage is not before:
        del state.in_stage[before][job.id]
        state.in_stage[job.stage][job.id] = job
        if before in (Stage.HAS_ROOM, Stage.PLACED) and job.stage is not Stage.PLACED:
            state.ledger.release(job.id)
    elif kind is Ended and job.outcome:
        del state.jobs[job.id], state.in_stage[before][job.id]
        state.ended.add(job.id, job.outcome)
    return True
