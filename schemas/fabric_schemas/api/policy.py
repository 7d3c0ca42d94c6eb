"""The queue policy as it is published."""

from fabric_schemas.config.policy import Policy
from fabric_schemas.model import Model


class Rule(Model):
    name: str
    """As decisions name it."""
    text: str


class Entitled(Model):
    """A team or a department."""

    name: str
    department: str | None = None
    is_department: bool = False
    weight: float
    guaranteed: tuple[str, ...]
    limits: tuple[str, ...]
    """With its caps on classes, and its budget."""
    gpus_held: float
    recent_share: float
    """Its part of what all teams have used of late, from 0 to 1."""


class Overpromise(Model):
    """More is guaranteed than the fleet has at present."""

    resource: str
    promised: int
    present: int
    message: str


class EstimateRecord(Model):
    """How the latest estimates fared, among jobs that had to wait."""

    estimates: int
    in_range_percent: float
    median_error_factor: float
    median_width_factor: float


class PolicyView(Model):
    rules: tuple[Rule, ...]
    settings: Policy
    teams: tuple[Entitled, ...]
    shortfalls: tuple[Overpromise, ...]
    estimates: EstimateRecord | None
    """None until a job with an estimate has started."""
    note: str | None = None
    """What this answer lacks, and why."""
