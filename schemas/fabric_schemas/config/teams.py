"""Teams and departments, and what they are entitled to."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fabric_schemas.config.jobs import JobDefaults
from fabric_schemas.model import Model, Since
from fabric_schemas.units import Bytes, GpuMilli, Millicores


class Quota(Model):
    """Amounts held at one time. One that is left out is not promised, or not limited."""

    gpu_milli: GpuMilli | None = Field(None, alias="gpu")
    """GPUs of any model. A slice counts as its fraction."""
    models: dict[str, GpuMilli] = {}
    """GPUs of one model, such as `{H100: 8}`."""
    cpu_milli: Millicores | None = Field(None, alias="cpu")
    """Cores."""
    memory_bytes: Bytes | None = Field(None, alias="memory")
    """RAM."""


class Budget(Model):
    """GPU time for each calendar period, in UTC."""

    gpu_hours: float = Field(ge=0, le=1e12, allow_inf_nan=False)
    """A job starts only if its GPUs for its whole timeout fit in what is left."""
    period: Literal["day", "week", "month"] = "month"
    """A week starts on Monday."""


class Entitlement(Model):
    guaranteed: Quota = Quota()
    """Always available. While idle it is lent, to preemptible work only."""
    limit: Quota = Quota()
    """Never passed, however idle the fleet is."""
    weight: float = Field(1, ge=0.001, le=1_000_000)
    """Its share of contended GPU time, beside the weights of its peers."""

    @model_validator(mode="after")
    def _guarantee_is_within_limit(self) -> Self:
        promised, limit = self.guaranteed, self.limit
        pairs = {
            "gpu": (promised.gpu_milli, limit.gpu_milli),
            "cpu": (promised.cpu_milli, limit.cpu_milli),
            "memory": (promised.memory_bytes, limit.memory_bytes),
            **{
                model: (milli, limit.models.get(model, limit.gpu_milli))
                for model, milli in promised.models.items()
            },
        }
        for name, (least, most) in pairs.items():
            if least is not None and most is not None and least > most:
                raise ValueError(
                    f"more {name} is guaranteed than the limit allows: lower one or raise the other"
                )
        return self


class Department(Entitlement):
    """Teams that share as one. What it is guaranteed beyond its teams' guarantees is theirs in common."""


class Team(Entitlement):
    department: str | None = None
    """One of `departments`."""
    on_demand: bool = False
    """Whether its jobs may overflow into pools that are marked `on_demand`."""
    class_limits: dict[str, Quota] = {}
    """The most that it may hold in a priority class, such as `{high: {gpu: 4}}`. Zero forbids the class."""
    limit_per_submitter: Annotated[Quota, Since(2)] = Quota()
    """The most that any one submitter may hold for it."""
    submitter_limits: Annotated[dict[str, Quota], Since(2)] = {}
    """By name, what a submitter has in place of that, such as `{ci: {gpu: 2}}`."""
    budget: Budget | None = None
    """GPU-hours that it may use in a period."""
    max_queued: Annotated[int | None, Since(2)] = Field(None, ge=0)
    """How many of its jobs may wait for a first run. More are refused."""
    defaults: JobDefaults = JobDefaults()
    """For what its job files leave out."""

    def limit_of(self, submitter: str | None) -> Quota:
        return self.submitter_limits.get(submitter or "", self.limit_per_submitter)
