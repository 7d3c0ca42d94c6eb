"""The fleet: each node, each of its GPUs, and its fence."""

from typing import Literal

from pydantic import ConfigDict, Field

from fabric_schemas.api import Moment
from fabric_schemas.events.fences import Verdict
from fabric_schemas.events.health import FailedRun, QuarantineCause
from fabric_schemas.files.fields import Line
from fabric_schemas.model import Model
from fabric_schemas.node import AuditLine, OutsideUse

NodeStatus = Literal["ready", "down", "cordoned", "draining", "drained", "leaving", "quarantined"]
GpuState = Literal["free", "held", "reserved", "stranded", "outside", "unhealthy", "unavailable"]
StrandedBy = Literal["cpu", "memory", "scratch", "sliver", "too_few", "unfenced"]
FenceStatus = Literal[
    "verified", "probing", "unprobed", "not_enforced", "inconclusive", "audit_failed", "sharing_off", "mig"
]


class Holder(Model):
    job: str
    team: str
    milli: int
    mig_profile: str | None = None


class GpuView(Model):
    index: int
    model: str
    memory_bytes: int
    state: GpuState
    """`held` if any of it is. `reserved` is idle and promised to a waiting job."""
    free_milli: int
    """What is idle and in service, whether or not it is stranded or reserved."""
    holders: tuple[Holder, ...] = ()
    reserved_for: str | None = None
    stranded_by: StrandedBy | None = None
    """Why hardly any recent request could use what is idle."""


class QuarantineView(Model):
    cause: QuarantineCause
    team: str | None
    """Only this team's jobs keep off the node."""
    since: Moment
    message: str
    evidence: tuple[FailedRun, ...]


class WindowView(Model):
    kind: Literal["maintenance", "reservation"]
    team: str | None
    """Whose reservation it is."""
    starts: Moment
    ends: Moment
    note: str | None


class ExtendedView(Model):
    """A count, or for huge pages a size in bytes."""

    total: int
    free: int


class NodeView(Model):
    name: str
    pool: str
    status: NodeStatus
    note: str = ""
    """Of its cordon."""
    stand_in: bool
    labels: dict[str, str]
    taints: tuple[str, ...]
    cpu_milli: int
    free_cpu_milli: int
    memory_bytes: int
    free_memory_bytes: int
    scratch_bytes: int
    free_scratch_bytes: int
    gpus: tuple[GpuView, ...]
    free_gpu_milli: int
    """Idle, and neither stranded nor reserved."""
    reserved_gpu_milli: int
    stranded_gpu_milli: int
    stranded_why: str = ""
    jobs: tuple[str, ...]
    outside: OutsideUse | None = None
    fenced: bool
    blind: bool
    """A run's GPU telemetry is all zero or missing, so nothing is known of its use."""
    quarantine: QuarantineView | None = None
    restrictions: tuple[str, ...] = ()
    """Whatever else keeps some jobs off it, such as a maintenance window."""
    windows: tuple[WindowView, ...] = ()
    """Those that are not over. `restrictions` has them in words."""
    is_spare: bool = False
    extended: dict[str, ExtendedView] = {}
    job_names: dict[str, str] = {}
    """By id, of the jobs that hold or await a part of it, if they have one."""


class ProbeView(Model):
    verdict: Verdict
    detail: str
    at: Moment
    jobs: tuple[str, ...]


class FenceView(Model):
    node: str
    pool: str
    stand_in: bool
    sharing: bool
    """Whether a new slice may join another on one card, under a software fence."""
    status: FenceStatus
    message: str
    stack: dict[str, str]
    audit: tuple[AuditLine, ...]
    verified: Moment | None = None
    expires: Moment | None = None
    last_probe: ProbeView | None = None
    blind: bool


class CordonRequest(Model):
    # FastAPI warns about a request body that is built late.
    model_config = ConfigDict(defer_build=False)

    note: Line | None = Field(None, description="Why, for whoever looks at the node or loses a run to it.")
