"""Changes to what a job asks for, after it was accepted. They need version 2 of the rules."""

from typing import Any

from fabric_schemas.events.event import JobEvent, RunEvent
from fabric_schemas.spec import JobSpec


class Updated(JobEvent):
    """A waiting job has another spec, which preflight has passed. Nothing that was kept for it stays."""

    kind = "job.updated"
    writers = ("gateway",)
    update: int
    """Counted from 1, so that of two which were made from the same spec only one takes effect."""
    changes: dict[str, Any]
    """Keys of a job file, each in place of the request's. Null removes one."""
    spec: JobSpec
    keeps_age: bool
    """If not, the queue counts its wait from now."""
    notes: tuple[str, ...] = ()
    """In place of those of its acceptance."""


class Extended(RunEvent):
    """A job that has a run gets a longer timeout, for that run and any later one."""

    kind = "run.extended"
    writers = ("gateway",)
    timeout_ms: int
    by_ms: int
    """How much longer that is. The event takes no effect on a job whose timeout has changed meanwhile."""
