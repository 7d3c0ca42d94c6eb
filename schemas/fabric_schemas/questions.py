"""Questions to the executor and the gateway, at `fabric.ask.<service>.<question>`. Nothing is recorded."""

from typing import Any, Self

from pydantic import ConfigDict, Field

from fabric_schemas.api.gc import Expired
from fabric_schemas.events.jobs import KeptCheckpoint, Outcome
from fabric_schemas.model import Model
from fabric_schemas.problems import Problem
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec

LOG_PIECE_BYTES = 256 * 1024
"""Well under the 1 MiB that NATS allows a message, even in base64."""


class DryRunQuestion(Model):
    """`dry_run`: would the back end refuse to run this?"""

    job: str
    team: str
    spec: JobSpec
    pools: tuple[str, ...] = ()
    """The pools that it could be placed in."""
    can_confine: bool = False
    """Whether the asker would keep the job out of the answer's `closed_pools`."""
    manifests: bool = False
    """Whether the answer is to hold them."""


class DryRunAnswer(Model):
    problems: tuple[Problem, ...] = ()
    unavailable: str | None = None
    """Why the back end cannot tell now."""
    notes: tuple[str, ...] = ()
    """What the job's owner should know."""
    manifests: dict[str, tuple[dict[str, Any], ...]] = {}
    """By pool, the Kubernetes objects of its first replica."""
    closed_pools: tuple[str, ...] = ()
    """Those in which it would be refused, if there are others in which it would not."""


class LogQuestion(Model):
    """`logs`: what has a replica printed, from this byte on?"""

    job: str
    run: int
    replica: int = Field(0, ge=0)
    offset: int = Field(0, ge=0)
    tail: int | None = Field(None, ge=0)
    """Asks only where so many last lines start."""


class LogAnswer(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    found: bool = False
    """False if the replica has not started, or its log has moved to the store."""
    data: bytes = b""
    start: int | None = None
    """Of the tail. Release 0.1.0 does not say."""


class ExpiredQuestion(Model):
    """`expired`: what on the executor's own disk is past its retention?"""


class DeleteQuestion(Model):
    """`delete`: remove those of these that still are."""

    paths: tuple[str, ...]


class ExpiredAnswer(Model):
    items: tuple[Expired, ...] = ()
    has_more: bool = False
    """Whether others did not fit in one message."""


class EndedJobQuestion(Model):
    """`ended_job`, to the gateway: what became of this job, however long ago?"""

    job: str
    sequence: int = Field(0, ge=0)
    """How far the asker has read the log. No gateway answers before it has read as far."""


class EndedJob(Model):
    team: str
    outcome: Outcome
    spec: JobSpec | None = None
    """None if it was never accepted."""
    checkpoint: KeptCheckpoint | None = None

    @classmethod
    def of(cls, job: Job) -> Self | None:
        if not (job.outcome and job.phase.is_final):
            return None
        return cls(team=job.team, outcome=job.outcome, spec=job.accepted, checkpoint=job.checkpoint)


class EndedJobAnswer(Model):
    job: EndedJob | None = None
    """None if there is no such job, or it has not ended."""
