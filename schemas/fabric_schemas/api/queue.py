"""The queue as a whole."""

from typing import Literal

from fabric_schemas.api import Moment
from fabric_schemas.api.jobs import JobView, StartEstimate
from fabric_schemas.model import Model


class Summary(Model):
    sequence: int
    """How far this replica has read the log."""
    now: Moment
    waiting: int
    running: int
    """Jobs that hold compute, including those that pull or prepare."""
    publishing: int
    teams: tuple[str, ...]


class QueuedJob(JobView):
    position: int
    """From 1, among the jobs that were asked for."""
    layer: str
    estimate: StartEstimate | None = None


class QueuePage(Model):
    items: tuple[QueuedJob, ...]
    total: int
    """Of all pages."""
    order: Literal["policy", "submission"] = "policy"
    note: str | None = None
    """What this page lacks, and why."""
