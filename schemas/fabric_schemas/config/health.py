"""What the operator decides about nodes that fail, and about nodes that will be away."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from fabric_schemas.files.commands import Command
from fabric_schemas.files.fields import Image, Line, TeamName, Word, listed
from fabric_schemas.files.resources import Positive
from fabric_schemas.model import Model
from fabric_schemas.units import MINUTE_MS, Duration, Timestamp

_Names = Annotated[tuple[Line, ...], BeforeValidator(listed)]

NODE_PROBLEM_DETECTOR = (
    "KernelDeadlock",
    "ReadonlyFilesystem",
    "CorruptDockerOverlay2",
    "FrequentDockerRestart",
    "FrequentKubeletRestart",
    "FrequentContainerdRestart",
    "KubeletUnhealthy",
    "ContainerRuntimeUnhealthy",
)


class HealthCheck(Model):
    """A command that exits 0 on a healthy node. It runs as a job, on all of the node's free GPUs."""

    command: Command
    image: Image | None = None
    timeout_ms: Annotated[Duration, Positive] = Field(15 * MINUTE_MS, alias="timeout")
    before_large_gangs: bool = False
    """Also check the nodes of a large gang before it starts, unless they have passed within the hour."""


class Health(Model):
    retry_elsewhere: bool = True
    """A retry waits for a node on which the job has not failed, if there is one that could hold it."""
    quarantine: bool = True
    """Whether nodes are taken out of service on the evidence of jobs' failures."""
    failures: int = Field(3, ge=2, le=16)
    """Of different jobs on a node, with no success there since, before it is blamed."""
    most_quarantined: float = Field(0.1, ge=0, le=1)
    """The part of a pool that evidence alone can take out. One node always may be, and the last never."""
    probation_ms: Annotated[Duration, Positive] = Field(10 * MINUTE_MS, alias="probation")
    """How long a node stays out the first time. It doubles each time after, up to a day."""
    check: HealthCheck | None = None
    conditions: dict[Word, bool] = dict.fromkeys(NODE_PROBLEM_DETECTOR, True)
    """Kubernetes node conditions, each with the status that means a fault."""
    keep_gangs_ms: Duration = Field(30 * MINUTE_MS, alias="keep_gangs_for")
    """How long a gang that has lost a node keeps its others."""
    large_gang: int = Field(16, ge=2)
    """In nodes."""
    spares: int = Field(0, ge=0, le=1000)
    """Nodes that each pool keeps idle while it has a large gang, to replace those that gangs lose."""


class _Window(Model):
    pool: Word | None = None
    starts_ms: Timestamp = Field(alias="starts")
    ends_ms: Timestamp = Field(alias="ends")
    note: Line | None = None

    @model_validator(mode="after")
    def _runs_forwards(self) -> Self:
        if self.ends_ms <= self.starts_ms:
            raise ValueError("`ends` must be later than `starts`")
        return self


class Maintenance(_Window):
    """No job starts on these nodes if its timeout would take it into the window."""

    nodes: _Names = ()
    """Their names. Without any, the whole pool."""

    @model_validator(mode="after")
    def _names_nodes(self) -> Self:
        if not (self.pool or self.nodes):
            raise ValueError("say where: give `pool` or `nodes`")
        return self


class AdvanceReservation(_Window):
    """In the window only the team's jobs run on these nodes. Before it, so do any that will have ended."""

    team: TeamName
    nodes: Annotated[int, Field(ge=1)] | _Names
    """How many of the pool's, or their names."""

    @model_validator(mode="after")
    def _has_a_pool_to_count_in(self) -> Self:
        if isinstance(self.nodes, int) and not self.pool:
            raise ValueError("a number of nodes needs a `pool`")
        return self
