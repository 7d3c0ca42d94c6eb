"""The entry point: lists the commands, and turns every failure into a message and an exit code."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fabric_jobs.cli.commands import (
    backup,
    capacity,
    config,
    convert,
    doctor,
    download,
    enter,
    explain,
    fleet,
    follow,
    gc,
    inside,
    jobs,
    manage,
    nats_config,
    policy,
    rerun,
    simulate,
    submit,
    token,
    totals,
    trace,
    up,
    update,
    upgrade,
    web,
    webhooks,
)
from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.exits import explain as explain_failure

EPILOG = (
    "Commands find a local Fabric through FABRIC_STATE, or a remote one through FABRIC_URL and FABRIC_TOKEN."
    "\n\nExit codes: 0 done, 1 the job failed or was cancelled, 2 bad file or usage, "
    "3 rejected by preflight, 4 Fabric unreachable."
)

_COMMANDS = (
    backup.register,
    capacity.register,
    config.register,
    convert.register,
    doctor.register,
    download.register,
    explain.register,
    enter.register,
    fleet.register,
    follow.register,
    gc.register,
    inside.register,
    upgrade.register,
    jobs.register,
    manage.register,
    nats_config.register,
    policy.register,
    rerun.register,
    simulate.register,
    submit.register,
    token.register,
    totals.register,
    trace.register,
    up.register,
    update.register,
    web.register,
    webhooks.register,
)

# A command that is not named here is listed under Operate.
_SECTIONS = {
    "Run jobs": (
        "run",
        "submit",
        "check",
        "convert",
        "update",
        "rerun",
        "cancel",
        "hold",
        "release",
        "priority",
    ),
    "Ask about jobs": (
        "why",
        "explain",
        "status",
        "list",
        "logs",
        "wait",
        "download",
        "timeline",
        "trace",
        "events",
        "webhooks",
    ),
    "Look inside a running job": ("shell", "exec", "forward", "top", "files", "fetch"),
    "Ask about the fleet": (
        "nodes",
        "capacity",
        "policy",
        "usage",
        "waits",
        "goodput",
        "simulate",
        "web",
        "whoami",
    ),
    "Operate": ("up", "doctor", "config"),
}


class _Sectioned(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        placed = {name for names in _SECTIONS.values() for name in names}
        rest = sorted(self.commands.keys() - placed)
        for heading, names in _SECTIONS.items():
            shown = [
                name for name in (*names, *(rest if heading == "Operate" else ())) if name in self.commands
            ]
            with formatter.section(heading):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(200)) for name in shown])


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fabctl {version('fabric-jobs')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Batch jobs on a shared GPU fleet, with every wait explained."""


def build_app() -> typer.Typer:
    # Plain help: importing Rich to draw it would take longer than everything else together.
    app = typer.Typer(
        name="fabctl",
        cls=_Sectioned,
        epilog=EPILOG,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_root)
    for register in _COMMANDS:
        register(app)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="fabctl")
    except Exception as error:
        if os.environ.get("FABRIC_DEBUG"):
            raise
        failure = error if isinstance(error, CommandError) else explain_failure(error)
        from fabric_jobs.cli.output import printable

        print(f"error: {printable(str(failure))}", file=sys.stderr)
        sys.exit(failure.code)
    sys.exit(ExitCode.DONE)
