"""The command that carries out each change with which a job would start sooner."""

import shlex
from collections.abc import Iterator
from typing import Any

from fabric_jobs.gateway.updating import SINCE_RULES
from fabric_schemas.api.jobs import Remedy
from fabric_schemas.records import Job


def with_commands(job: Job, remedies: tuple[Remedy, ...], rules: int) -> tuple[Remedy, ...]:
    """Those that an update of this job could carry out."""
    if not remedies or rules < SINCE_RULES or job.spec.workload:
        return ()
    return tuple(
        each.model_copy(update={"command": shlex.join(["fabctl", "update", job.id, *_options(each.changes)])})
        for each in remedies
        if not (job.spec.roles and "resources" in each.changes)
    )


def _options(changes: dict[str, Any]) -> Iterator[str]:
    if "timeout" in changes:
        yield from ("--timeout", changes["timeout"])
    if changes.get("preemptible"):
        yield "--preemptible"
    for model in changes["resources"]["gpu"]["models"] if "resources" in changes else ():
        yield from ("--model", model)
