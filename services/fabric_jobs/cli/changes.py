"""The options by which `update` and `rerun` change a job, and the changes that they stand for."""

from typing import Annotated, Any

import typer

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.option_groups import option_group
from fabric_jobs.cli.options import zoned

Changes = dict[str, Any]
"""In the form of a job file. None removes a key."""


def _changes(
    *,
    timeout: Annotated[str | None, typer.Option(help="Such as 58m.")] = None,
    gpu: Annotated[str | None, typer.Option(help="Such as 2, which keeps its models, or H100:2.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="A GPU model that will do, or `any`. May be repeated.")
    ] = None,
    cpu: Annotated[str | None, typer.Option(help="Cores.")] = None,
    memory: Annotated[str | None, typer.Option(help="Such as 32Gi.")] = None,
    scratch: Annotated[str | None, typer.Option(help="Local disk, such as 100Gi.")] = None,
    preemptible: Annotated[
        bool | None, typer.Option("--preemptible/--no-preemptible", help="Whether it may be preempted.")
    ] = None,
    deadline: Annotated[str | None, typer.Option(help="Such as 18:00, a date and time, or `none`.")] = None,
) -> Changes:
    resources = given(gpu=_with_models(gpu, model) if model else gpu, cpu=cpu, memory=memory, scratch=scratch)
    changes = given(timeout=timeout, preemptible=preemptible, resources=resources or None)
    if deadline is not None:
        changes["deadline"] = None if deadline.lower() == "none" else zoned(deadline)
    return changes


def _with_models(gpu: str | None, models: list[str]) -> Changes:
    from fabric_schemas.files.gpu_notation import as_keys

    try:
        keys: Changes = as_keys(gpu) if gpu else {}
    except ValueError as error:
        raise CommandError(f"--gpu: {error}") from None
    if keys.get("models"):
        raise CommandError("--gpu and --model both name models: give --gpu only a number")
    return keys | {"models": None if [each.lower() for each in models] == ["any"] else models}


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


with_changes = option_group("changes", _changes)
