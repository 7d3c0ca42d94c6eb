"""Running a job again, as it was or with changes: `rerun`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.changes import Changes, given, with_changes
from fabric_jobs.cli.commands.submit import Env, Key, Labels, Pairs, Wait, mapping, see_off, variables
from fabric_jobs.cli.options import AsJson, JobId

if TYPE_CHECKING:
    from fabric_schemas.api.jobs import Submission

_NAMED = 8


def register(app: typer.Typer) -> None:
    app.command()(with_changes(rerun))


def rerun(
    job: JobId,
    resume: Annotated[bool, typer.Option("--resume", help="Start from its last checkpoint.")] = False,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only what failed, and what came after it.")
    ] = False,
    wait: Wait = False,
    key: Key = None,
    as_json: AsJson = False,
    *,
    changes: Changes,
    command: Annotated[str | None, typer.Option(help="Another command, as one string.")] = None,
    name: Annotated[str | None, typer.Option(help="Another name.")] = None,
    label: Labels = None,
    env: Env = None,
    param: Annotated[Pairs, typer.Option(metavar="NAME=VALUE", help="May be repeated.")] = None,
    priority: Annotated[str | None, typer.Option(help="A priority class.")] = None,
    replicas: Annotated[int | None, typer.Option(help="More than 1 is a gang.")] = None,
) -> None:
    """Submit a job or a sweep again, with the same source and image digest. Options change the rest."""
    from fabric_jobs.cli.sweeps import jobs_of
    from fabric_jobs.client import Client

    changes |= given(command=command, name=name, priority=priority, replicas=replicas)
    changes |= given(labels=label and mapping("--label", label), params=param and mapping("--param", param))
    with Client() as client:
        if env:
            spec = client.job(jobs_of(client, job)[1][0].id).spec
            changes["env"] = variables(env, expand=bool(spec and spec.expand))
        if failed:
            again = _announced(client.repair(job, resume=resume, changes=changes))
        else:
            again = client.rerun(job, key=key, resume=resume, changes=changes)
        see_off(client, again, wait=wait, as_json=as_json)


def _announced(repair: "Submission") -> "Submission":
    """What to follow: the sweep, or a single job's new attempt."""
    from fabric_jobs.cli.output import note
    from fabric_schemas.job_ids import IdParts

    if not repair.jobs:
        note(f"Nothing of {repair.id} is left to repair.")
    else:
        *first, last = (
            repair.jobs
            if len(repair.jobs) <= _NAMED
            else (*repair.jobs[:_NAMED], f"{len(repair.jobs) - _NAMED} more")
        )
        note(f"{', '.join(first)} and {last} were submitted." if first else f"{last} was submitted.")
    own = (job for job in repair.jobs if IdParts.of(job).original == IdParts.of(repair.id).original)
    return repair.model_copy(update={"id": next(own, repair.id), "created": True})
