"""What preflight can find wrong with a job, and how to ask it without submitting."""

from typing import Any

from fabric_schemas.config import Config
from fabric_schemas.model import Model
from fabric_schemas.spec import JobSpec


class Problem(Model):
    code: str
    message: str


class CheckQuestion(Model):
    """Sent to `fabric.ask.preflight.check`. Nothing is recorded."""

    team: str
    request: dict[str, Any]
    """In the form of a job file."""
    submitter: str | None = None
    by_tenant: bool = False
    manifests: bool = False
    """Whether the answer is to hold them."""


class UpdateQuestion(Model):
    """Sent to `fabric.ask.preflight.update`: what would a waiting job's spec be, with these changes?"""

    job: str
    sequence: int
    """How far the asker has read the log."""
    request: dict[str, Any]
    changes: dict[str, Any]
    """Keys that take the place of the request's. Null removes one."""


class CheckAnswer(Model):
    problems: tuple[Problem, ...] = ()
    unavailable: str | None = None
    """Why a check could not be made now. A submitted job would wait for it."""
    spec: JobSpec | None = None
    """What the job would be accepted as, if there is no problem and nothing is unavailable."""
    notes: tuple[str, ...] = ()
    """What its owner should know, such as that a slice will be rounded up."""
    manifests: dict[str, tuple[dict[str, Any], ...]] = {}
    """By pool, the Kubernetes objects of its first replica."""


class WhatIfQuestion(Model):
    """Sent to `fabric.ask.preflight.what_if`: which waiting jobs could never run under this file?"""

    config: Config


class ImpossibleJob(Model):
    job: str
    team: str
    problems: tuple[Problem, ...]


class WhatIfAnswer(Model):
    impossible: tuple[ImpossibleJob, ...] = ()
    """The first 200."""
    count: int = 0
