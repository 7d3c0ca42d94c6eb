"""`fabctl up`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from fabric_jobs.cli.exits import CommandError, ExitCode


def register(app: typer.Typer) -> None:
    app.command()(up)


def up(
    config: Annotated[
        Path | None, typer.Option(help="The operator's file. Without one, this machine is the fleet.")
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(help="Where to keep everything. Default: FABRIC_STATE, or ~/.local/state/fabric."),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Of the API. Default: a free one.")
    ] = None,
    keep_jobs: Annotated[
        bool, typer.Option("--keep-jobs", help="On exit, leave jobs running for the next start to adopt.")
    ] = False,
    install: Annotated[
        bool,
        typer.Option("--install", help="Install nats-server and redis-server if missing, without asking."),
    ] = False,
) -> None:
    """Run all of Fabric on this machine, until Ctrl-C."""
    from fabric_jobs.cli.output import note, say
    from fabric_jobs.client.discovery import default_state_dir
    from fabric_jobs.local import up as local
    from fabric_jobs.local.errors import LocalError
    from fabric_jobs.operations.nats_config import teams_in

    folder = (state or default_state_dir()).expanduser().resolve()
    teams = teams_in(config)

    def on_ready(url: str) -> None:
        _finish_upgrade(folder)
        say(f"ready at {url}")
        if folder != default_state_dir().resolve():
            note(f"For other commands to find it: export FABRIC_STATE={folder}")
        note(f"Logs are in {folder / 'logs'}. Ctrl-C stops it.")

    try:
        _provide_servers(install)
        local.run(
            folder,
            config=config.absolute() if config else None,
            teams=teams,
            port=port,
            keep_jobs=keep_jobs,
            on_ready=on_ready,
            report=note,
        )
    except LocalError as error:
        raise CommandError(str(error), ExitCode.USAGE) from None


def _finish_upgrade(state: Path) -> None:
    """Every service here is of this release, so there is nobody to wait for."""
    from fabric_jobs.cli.output import note
    from fabric_jobs.client import Client, FabricError

    try:
        with Client(state_dir=state) as client:
            client.upgrade(finish=True)
    except FabricError as error:
        note(f"The upgrade is not finished: {error} `fabctl upgrade --finish` tries again.")


def _provide_servers(install: bool) -> None:
    from fabric_jobs.cli.output import note
    from fabric_jobs.local import programs

    missing = [program for program in (programs.NATS, programs.REDIS) if not programs.find(program.name)]
    question = f"Install {' and '.join(p.name for p in missing)} into {programs.tools_folder()}?"
    if missing and (install or (sys.stdin.isatty() and typer.confirm(question, default=True))):
        programs.install(missing, note)
