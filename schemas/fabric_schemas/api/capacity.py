"""Every limit between a job and a machine, each in its own unit."""

from typing import Literal

from fabric_schemas.api import Moment
from fabric_schemas.config.cloud import Capacity
from fabric_schemas.model import Model


class LimitView(Model):
    layer: Literal["team", "fleet", "pool", "spend", "quota", "reservation"]
    name: str
    unit: str
    """`GPUs`, `machines`, `vCPUs` or `USD/hour`."""
    limit: float
    used: float
    headroom: float
    waiting_jobs: int = 0
    """The jobs whose reason is this limit."""
    binds: tuple[str, ...] = ()
    """The pools that it would stop first, were they to grow on their cheapest type."""


class SupplyView(Model):
    """Something that the cloud would not give, and that is left alone for a while."""

    pool: str
    type: str
    capacity: Capacity | None = None
    zone: str = ""
    cause: Literal["stock_out", "quota", "error", "faulty"]
    detail: str
    retry: Moment


class StoppedView(Model):
    """Useless machines after which a pool buys no more of some offers, for all jobs or for some that wait."""

    pool: str
    types: tuple[str, ...]
    machines: int
    fault: str


class MachineView(Model):
    name: str
    pool: str
    type: str
    capacity: Capacity
    zone: str
    state: Literal[
        "requested", "booting", "kept", "busy", "idle", "failing", "interrupted", "retiring", "releasing"
    ]
    node: str | None
    usd_per_hour: float
    requested: Moment
    ends: Moment | None
    """When its lease or reservation does."""


class CapacityView(Model):
    provider: str
    limits: tuple[LimitView, ...]
    supply: tuple[SupplyView, ...]
    stopped: tuple[StoppedView, ...] = ()
    machines: tuple[MachineView, ...]
    usd_per_hour: float
    """Of all machines that are not reserved."""
