"""What a run uses, against what it asked for."""

from fabric_schemas.api import Moment
from fabric_schemas.model import Model

ADVISED_AFTER_MS = 30_000
"""A shorter run says too little about the next."""


class Sample(Model):
    time: Moment
    value: float


class Series(Model):
    asked: float
    """Zero if it is not known."""
    latest: float
    mean: float
    peak: float
    samples: tuple[Sample, ...]
    """The oldest first. In a long run each stands for more time: a mean of load, or the most of memory."""


class RunUse(Model):
    """Of one replica. What has not been sampled is null."""

    run: int
    replica: int
    replicas: int
    live: bool
    cpu: Series | None = None
    """In cores."""
    memory: Series | None = None
    """In bytes."""
    gpu: Series | None = None
    """In GPUs kept busy."""
    gpu_memory: Series | None = None
    """In bytes of its fullest card."""
    advice: tuple[str, ...] = ()
    """What to ask for next time, once the run has ended."""
    note: str | None = None
    """Why something is missing."""
