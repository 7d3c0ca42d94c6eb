"""Samples of what a run used, as the executor keeps them. They never enter the log."""

from typing import Annotated

from pydantic import Field

from fabric_schemas.model import Model

KEPT_MONTHS = 3
MOST_REPLICAS = 64
"""Of an ended run, only so many replicas' samples are kept."""

_Amount = Annotated[int, Field(ge=0, lt=2**63)]


class Track(Model):
    """Load, in thousandths of a core or a GPU, and bytes of memory."""

    points: tuple[tuple[_Amount, _Amount, _Amount, _Amount], ...] = Field(min_length=1, max_length=1000)
    """Of each: when it ends and how long it is, in milliseconds; its mean load; and its most memory."""
    latest: tuple[_Amount, _Amount]
    peak: tuple[_Amount, _Amount]


class ReplicaUse(Model):
    host: Track | None = None
    gpus: Track | None = None
    """The load of all its cards together, and the memory of the fullest."""
    gpus_worked: int = 0
    """How many of its cards were ever busy."""
    gpu_bytes: int = 0
    """What it may use of each card's memory, if that is known."""


class RunRecord(Model):
    replicas: tuple[ReplicaUse, ...] = ()


class UseQuestion(Model):
    """`use`: what has this replica of a live run used so far? The answer is a `ReplicaUse`."""

    job: str
    run: int
    replica: int = Field(0, ge=0)
