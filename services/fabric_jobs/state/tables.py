"""Everything that the log says about the present."""

from typing import NamedTuple

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.state.fences import Fences
from fabric_jobs.state.health import Health
from fabric_jobs.state.history import History
from fabric_jobs.state.machines import Machines
from fabric_jobs.state.mix import Mix
from fabric_jobs.state.projections import POLICY, Projection, Scope
from fabric_jobs.state.recent import RecentEndings, RecentIds
from fabric_jobs.state.reservations import Reservations
from fabric_jobs.state.usage import Usage
from fabric_schemas.config import Config
from fabric_schemas.events import Entry
from fabric_schemas.events.jobs import Outcome
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.model import ServiceName
from fabric_schemas.records import Job, Stage


class Lease(NamedTuple):
    holder: str
    epoch: int


class Tables:
    def __init__(self, projection: Projection = POLICY) -> None:
        """A table outside the projection's scope does not exist, so that nothing reads it as empty."""
        self.projection = projection
        self.sequence = 0
        """Every event up to here has its verdict."""
        self.rules_version = 1
        self.rules_known: dict[ServiceName, int] = {}
        """The newest version that each leader knows."""
        self.config = Config()
        self.config_entry: Entry | None = None
        self.leases: dict[ServiceName, Lease] = {}
        self.jobs: dict[str, Job] = {}
        """Each until its `job.ended`. With the queue in scope, in order of submission."""
        self.in_stage: dict[Stage, dict[str, Job]] = {stage: {} for stage in Stage}
        self.resumes: dict[str, str] = {}
        """By live job, in scope or not, the job from whose checkpoint it starts."""
        self.ended = RecentEndings()
        self.fleet_events = RecentIds()
        self.ledger = Ledger()
        self.fences = Fences()
        self.unadmitted: dict[str, UnadmittedUse] = {}
        """By team, for those that have any."""
        if projection.scope >= Scope.QUEUE:
            self.reservations, self.mix, self.machines = Reservations(), Mix(), Machines()
            self.health = Health()
        if projection.scope >= Scope.POLICY:
            self.usage, self.history = Usage(), History()

    def outcome(self, job_id: str) -> Outcome | None:
        """How a job ended. None if it has not, is unknown, or ended long ago and no live job awaits it."""
        job = self.jobs.get(job_id)
        if job is None:
            return self.ended.outcome(job_id)
        return job.outcome if job.stage is Stage.DONE else None
