"""Kubernetes workloads that others create, and that Fabric queues as jobs."""

from fabric_schemas.api.jobs import Why
from fabric_schemas.model import Model
from fabric_schemas.spec import Role, WorkloadRef

ACTOR = "kubernetes"
"""In whose name their jobs are submitted and withdrawn."""
REQUEST_KEY = "adoption"
"""Under which a job's request holds its `Adoption`. No job file may have this key."""


class Adoption(Model):
    """What the executor has read from a workload."""

    workload: WorkloadRef
    roles: tuple[Role, ...] = ()
    options: dict[str, str] = {}
    """Keys of a job file, as its annotations give them."""
    images: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    """Those whose nodes give GPUs in the way that its pods ask, unless all do."""
    one_per_node: bool = False
    endless: bool = False
    """It serves until it is stopped, so no default timeout applies."""
    objections: tuple[str, ...] = ()
    """Why it cannot be queued."""


class WorkloadQuestion(Model):
    """`workload`, to the gateway: how does its job stand, once it is submitted or cancelled as asked?"""

    team: str
    key: str
    submit: Adoption | None = None
    """Without effect if the key has a job."""
    cancel: bool = False


class WorkloadAnswer(Model):
    why: Why | None = None
    """None if the key has no job."""
    refusal: str | None = None
    """Why it was not submitted this time, such as a full queue."""
