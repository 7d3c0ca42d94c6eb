"""`fabctl config`: the operator's file, while Fabric runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.options import AsJson

if TYPE_CHECKING:
    from fabric_schemas.api.config import ConfigDiff
    from fabric_schemas.config import Config

File = Annotated[Path, typer.Argument(metavar="FILE", help="An operator's file.", readable=False)]

_LONGEST_VALUE = 100
_NULL_SHOWN_AS = dict.fromkeys(("policy.rebalance_after", "policy.learnt.backfill_margin"), "null (never)")


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Check, compare and apply the operator's file.", no_args_is_help=True)
    for command in (check, diff, apply, show):
        group.command()(command)
    app.add_typer(group, name="config")


def check(file: File, as_json: AsJson = False) -> None:
    """Check a file. This needs no running Fabric."""
    from fabric_jobs.cli.output import print_json, say
    from fabric_jobs.cli.wording import count
    from fabric_schemas.files.errors import BadFile

    try:
        config, empty = _read(file)
    except BadFile as error:
        if not as_json:
            raise
        print_json({"ok": False, "problems": error.problems})
        raise typer.Exit(ExitCode.USAGE) from None
    if as_json:
        print_json({"ok": True, "problems": [], "empty": empty})
    elif empty:
        say(f"{_emptiness(file)}.")
    else:
        say(f"{file} is sound: {count(len(config.pools), 'pool')}, {count(len(config.teams), 'team')}.")


def diff(file: File, as_json: AsJson = False) -> None:
    """Show what a file would change, and for which running and queued jobs."""
    from fabric_jobs.cli.output import note
    from fabric_jobs.client import Client

    config, empty = _read(file)
    if empty:
        note(f"{_emptiness(file)}.")
    with Client() as client:
        _print(client.diff_config(_request(config)), as_json)


def apply(
    file: File,
    revision: Annotated[int | None, typer.Option(min=0, help="Only if this one is still in force.")] = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Apply even an empty file, without asking.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put a file in force. A bad one changes nothing, and a lower limit stops no run."""
    from fabric_jobs.client import Client

    config, empty = _read(file)
    if empty and not yes:
        _confirm_defaults(file)
    with Client() as client:
        _print(client.apply_config(_request(config), revision=revision), as_json)


def show(as_json: AsJson = False) -> None:
    """Print the configuration in force."""
    import yaml

    from fabric_jobs.cli.output import print_json, say
    from fabric_jobs.client import Client
    from fabric_schemas.units import format_time

    with Client() as client:
        view = client.config()
    if as_json:
        print_json(view)
        return
    say(f"# Revision {view.revision}, of {format_time(view.applied or 0)} by {view.actor or 'default'}")
    print(yaml.safe_dump(view.config, sort_keys=False), end="")


def _read(file: Path) -> tuple["Config", bool]:
    """With whether the file is empty."""
    from fabric_jobs.client.files import load_config_with_bytes
    from fabric_schemas.files.config import is_empty

    config, data = load_config_with_bytes(file)
    return config, is_empty(data)


def _emptiness(file: Path) -> str:
    return f"{file} is empty, which means all defaults: no pools, no limits and the one team `default`"


def _confirm_defaults(file: Path) -> None:
    if not sys.stdin.isatty():
        raise CommandError(f"{_emptiness(file)}. Nothing was applied. If that is meant, add --yes.")
    if not typer.confirm(f"{_emptiness(file)}. Is that meant?", err=True):
        raise CommandError("Nothing was applied.", ExitCode.FAILED)


def _request(config: "Config") -> dict[str, Any]:
    return config.model_dump(mode="json", exclude_defaults=True)


def _print(found: "ConfigDiff", as_json: bool) -> None:
    from fabric_jobs.cli.output import print_json, print_table, say
    from fabric_jobs.cli.wording import count

    if as_json:
        print_json(found)
        return
    if not found.changes:
        say(f"No change from revision {found.revision}, which is in force.")
        return
    rows = [
        (each.path, _brief(each.path, each.before), _brief(each.path, each.after)) for each in found.changes
    ]
    print_table(("setting", f"revision {found.revision}", "the file"), rows)
    say()
    if found.affected:
        jobs = [(job.id, job.team, job.phase, job.message) for job in found.affected]
        print_table(("job", "team", "phase", "effect"), jobs)
        say()
    shown = (
        f", of which {len(found.affected)} are shown" if found.affected_count > len(found.affected) else ""
    )
    say(f"It affects {count(found.affected_count, 'job')}{shown}.")
    if found.unchecked:
        say(f"Queued jobs could not be checked against it: {found.unchecked}.", style="yellow")
    say("Applied." if found.applied else "Nothing was applied.")


def _brief(path: str, value: object) -> str:
    import json

    if value is None:
        return _NULL_SHOWN_AS.get(path, "-")
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
