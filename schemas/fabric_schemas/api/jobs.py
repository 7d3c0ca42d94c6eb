"""Jobs, as the API shows them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from fabric_schemas.api import Moment
from fabric_schemas.claim import Slot
from fabric_schemas.model import Model
from fabric_schemas.problems import Problem
from fabric_schemas.reasons import AnyReason
from fabric_schemas.records import Phase
from fabric_schemas.spec import JobSpec


class Submission(Model):
    """A request is in the log."""

    id: str
    """Of the job, the sweep or the pipeline."""
    phase: Phase
    team: str
    created: bool
    """False if the same key had been sent before. Nothing was recorded then."""
    jobs: tuple[str, ...] = ()
    """The jobs of a sweep or a pipeline, or those that a repair made."""


class RunView(Model):
    run: int
    slots: tuple[Slot, ...]
    placed: Moment
    started: Moment | None
    ended: Moment | None
    ending: str | None
    exit_code: int | None
    reason: AnyReason | None
    gpu_seconds: float


class CheckpointView(Model):
    size_bytes: int
    until: Moment
    """`rerun` with `resume` starts from it until then."""


class JobView(Model):
    id: str
    name: str
    team: str
    phase: Phase
    code: str
    message: str
    since: Moment
    submitted: Moment
    submitter: str | None
    priority: str | None
    gpus: float | None
    """Over all replicas. Null until preflight has accepted the job."""
    runs: tuple[RunView, ...]
    outputs: str | None
    """The job's results folder."""
    manifest: str | None
    """Set once the results are durable."""
    sweep: str | None
    rerun_of: str | None
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]
    """Why preflight rejected it."""
    trace_id: str
    trace_url: str | None
    """Null unless the gateway knows where Jaeger is."""
    revision: int
    """Grows with each event that takes effect."""
    checkpoint: CheckpointView | None = None
    """The last one of a job that did not succeed, while it is kept."""
    resumes: str | None = None
    """The job from whose checkpoint it starts."""
    unpublished: int = 0
    """How many of the things that its last run left are missing from its results. A note names them."""
    labels: dict[str, str] = {}
    metrics: dict[str, float] = {}
    """The numbers in its `metrics.json`. Only for the job's own team."""
    repaired_as: str | None = None
    """The latest attempt that was made in its place. Not in lists."""
    spec: JobSpec | None = None
    """Only for the job's own team, and not in lists."""


class JobPage(Model):
    items: tuple[JobView, ...]
    next: int | None
    """The `cursor` of the next page. Null on the last."""


class StepView(Model):
    name: str
    id: str
    """Of its job, or of its sweep."""
    phase: Phase
    counts: dict[Phase, int]


class SweepView(Model):
    """A sweep or a pipeline, by the latest attempt of each of its jobs."""

    id: str
    team: str
    phase: Phase
    """That of its least advanced job. Once all have ended, `succeeded` only if each did."""
    counts: dict[Phase, int]
    steps: tuple[StepView, ...] = ()


class IntervalView(Model):
    phase: Phase
    code: str
    """The reason's code, or the phase if there is no reason."""
    layer: str
    message: str
    start: Moment
    end: Moment | None
    reason: AnyReason | None


class StartEstimate(Model):
    """Eight jobs in ten start between `low` and `high`."""

    low: Moment
    likely: Moment
    high: Moment
    too_wide: bool = False
    """The range spans hours, and its longest wait is over thirty times its shortest: do not plan by it."""


class Holder(Model):
    job: str
    team: str
    gpus: float
    nodes: tuple[str, ...]


class Remedy(Model):
    text: str
    """As in `sooner`."""
    changes: dict[str, Any]
    """The body of the update that does it."""
    command: str | None = None
    """The same, with `fabctl`. Null for a job that is only being checked."""


class Outlook(Model):
    """What lies ahead of a waiting job. It is computed when asked, and is not in the log."""

    ahead: int | None = None
    """How many jobs the policy would take first."""
    frees: str | None = None
    """What would end the wait."""
    estimate: StartEstimate | None = None
    no_estimate: str | None = None
    """Why no honest estimate exists."""
    sooner: tuple[str, ...] = ()
    """Changes to the job that the rules confirm would start it sooner."""
    remedies: tuple[Remedy, ...] = ()
    """Those of them that an update can make."""


class Why(Outlook):
    id: str
    phase: Phase
    layer: str
    code: str
    message: str
    since: Moment
    at: Moment
    """The moment that this answer is about."""
    reason: AnyReason | None = None
    metered: bool = False
    notes: tuple[str, ...] = ()
    holders: tuple[Holder, ...] = ()
    """For a past wait: the largest holders of capacity at that moment."""
    other_holders: int = 0


class CheckResult(Outlook):
    ok: bool
    problems: tuple[Problem, ...]
    unavailable: str | None = None
    """Why a check could not be made now. A submitted job would wait for it."""
    notes: tuple[str, ...] = ()
    waits_for: str | None = None
    """Why it would wait, if it were submitted now."""
    spec: JobSpec | None = None
    manifests: dict[str, tuple[dict[str, Any], ...]] = {}
    """If asked for: by pool, the Kubernetes objects of its first replica."""


class LogPiece(Model):
    """Part of what a replica wrote to its standard output and error."""

    run: int
    text: str
    """Bytes that are not UTF-8 are shown as U+FFFD. The results folder has the exact bytes."""
    next_offset: int
    state: Literal["open", "superseded", "closed"]
    """Whether this run may write more, has been followed by another run, or was the job's last."""


class EventPage(Model):
    events: tuple[dict[str, Any], ...]
    """CloudEvents. Each has a `sequence`, its place in the log."""
    next: int
    """The `after` of the next page."""
    state: Literal["behind", "caught_up", "closed"]
    """`closed` once the job that was asked for has had its last event."""


class PriorityChange(BaseModel):
    priority: str = Field(min_length=1, max_length=200)


class StoredSource(Model):
    digest: str
    files: int
    size_bytes: int
