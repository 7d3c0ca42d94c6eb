"""Events in the life of a job, apart from its runs."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fabric_schemas.claim import Slot
from fabric_schemas.events.event import JobEvent, RunEvent
from fabric_schemas.manifest import Skipped
from fabric_schemas.model import Model, Since, empty_mapping
from fabric_schemas.problems import Problem
from fabric_schemas.reasons import AnyReason
from fabric_schemas.spec import JobSpec

Outcome = Literal["succeeded", "failed", "cancelled", "rejected"]


class Submitted(JobEvent):
    """A request is in the log. Nothing has been checked but its form."""

    kind = "job.submitted"
    writers = ("gateway", "placement")
    job: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    team: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    name: str = ""
    request: dict[str, Any] = {}
    """In the form of a job file."""
    group: str | None = None
    """The sweep that it is part of."""
    group_size: int = 0
    """How many jobs that sweep has."""
    by_tenant: bool = False
    """Not by an operator, so it may name only the places that are its team's to use."""
    rerun_of: str | None = None
    caller_traceparent: str | None = None


class Accepted(JobEvent):
    """The job could run here, and what it will run is fixed."""

    kind = "job.accepted"
    writers = ("preflight", "placement")
    spec: JobSpec
    notes: tuple[str, ...] = ()
    """What its owner should know of how it was fixed."""


class Rejected(JobEvent):
    """The job could never run here."""

    kind = "job.rejected"
    writers = ("preflight",)
    problems: tuple[Problem, ...]


class Waiting(JobEvent):
    """The reason for the job's wait has changed. Only the service that the job waits for is heard."""

    kind = "job.waiting"
    writers = ("preflight", "admission", "provisioner", "executor", "publisher")
    reason: AnyReason


class Noted(JobEvent):
    """Something that the job's owner should know and that changes nothing, such as a deadline at risk."""

    kind = "job.noted"
    writers = ("preflight", "admission", "placement", "provisioner", "executor")
    reason: AnyReason


class Admitted(RunEvent):
    """The job may consume capacity for its next run."""

    kind = "job.admitted"
    writers = ("admission",)
    room: tuple[Slot, ...] = ()
    """A proven slot for each replica, kept until it is placed. Empty if machines must be bought first."""
    pools: tuple[str, ...] = ()
    """Where it may be placed, or have machines bought. Empty means wherever its spec allows."""
    rule: str = ""
    """The rule of the policy that let it in."""
    guaranteed: bool = False
    """Inside its team's guarantee, so never preempted for another team."""
    preemptible: bool = False
    """The run may be preempted. A preemptible job's is not, once the job has reached the cap on that."""
    updates: int = 0
    """How many the job had had when this was decided. After another, the event takes no effect."""


class Blocked(RunEvent):
    """An admitted job fits nowhere. If it had room, that room is gone and it is queued again."""

    kind = "job.blocked"
    writers = ("placement",)
    reason: AnyReason


class Withdrawn(RunEvent):
    """A job that was admitted but not placed is queued again."""

    kind = "job.withdrawn"
    writers = ("admission",)
    reason: AnyReason


class Abandoned(JobEvent):
    """A waiting job will never start."""

    kind = "job.abandoned"
    writers = ("preflight", "admission", "provisioner")
    reason: AnyReason
    outcome: Annotated[Literal["failed", "cancelled"], Since(2)] = "failed"


class CancelRequested(JobEvent):
    """A waiting job ends at once. A run gets its grace period, and what it leaves is published."""

    kind = "job.cancel_requested"
    writers = ("gateway",)


class Held(JobEvent):
    """The job will not be admitted until it is released."""

    kind = "job.held"
    writers = ("gateway",)


class Released(JobEvent):
    """A hold is over."""

    kind = "job.released"
    writers = ("gateway",)


class Reprioritised(JobEvent):
    """The job moves to another priority class."""

    kind = "job.reprioritised"
    writers = ("gateway",)
    priority: str


class KeptCheckpoint(Model):
    """The last checkpoint of a job that did not succeed."""

    size_bytes: int
    until_ms: int
    """Another job can be submitted to start from it until then."""


class Published(JobEvent):
    """The results are durable, and the manifest lists them."""

    kind = "job.published"
    writers = ("publisher",)
    manifest: str
    """Its path or URL."""
    files: int = 0
    size_bytes: int = 0
    skipped_count: int = 0
    """How many of the things that the last run left could not be published."""
    skipped: tuple[Skipped, ...] = ()
    """The first few. The manifest has all."""
    metrics: dict[str, float] = empty_mapping()
    """The numbers in its `metrics.json`."""
    metrics_problem: str | None = None
    checkpoint: KeptCheckpoint | None = None


class PublicationAbandoned(JobEvent):
    """The results could not be published, and never will be."""

    kind = "job.publication_abandoned"
    writers = ("publisher",)
    reason: AnyReason
    checkpoint: KeptCheckpoint | None = None


class Ended(JobEvent):
    """The last event of every job. It reports what the fold has settled, so it never loses a race."""

    kind = "job.ended"
    writers = ("publisher",)
    outcome: Outcome
    reason: AnyReason | None = None
    manifest: str | None = None
