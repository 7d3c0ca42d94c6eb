"""Running a job again, as it was or with changes: `rerun`."""

from typing import Annotated

import typer

from fabric_jobs.cli.changes import Changes, given, with_changes
from fabric_jobs.cli.commands.submit import Env, Key, Labels, Pairs, Wait, mapping, see_off, variables
from fabric_jobs.cli.options import AsJson, JobId


def register(app: typer.Typer) -> None:
    app.command()(with_changes(rerun))


def rerun(
    job: JobId,
    resume: Annotated[bool, typer.Option("--resume", help="Start from its last checkpoint.")] = False,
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
    """Submit a job again, with the same source and image digest. Options change the rest."""
    from fabric_jobs.client import Client

    changes |= given(command=command, name=name, priority=priority, replicas=replicas)
    changes |= given(labels=label and mapping("--label", label), params=param and mapping("--param", param))
    with Client() as client:
        if env:
            spec = client.job(job).spec
            changes["env"] = variables(env, expand=bool(spec and spec.expand))
        again = client.rerun(job, key=key, resume=resume, changes=changes)
        see_off(client, again, wait=wait, as_json=as_json)
