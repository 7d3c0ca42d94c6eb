"""`fabctl doctor`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from fabric_jobs.cli.exits import ExitCode
from fabric_jobs.cli.options import AsJson

_STYLES = {"ok": "green", "skipped": "dim", "warning": "yellow", "failed": "bold red"}


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    credentials: Annotated[
        Path | None,
        typer.Option(
            exists=True, file_okay=False, help="The folder from `nats-config`, to try each user in it."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the servers, services, store, teams, registry and pools, and say how to fix each fault."""
    from fabric_jobs.cli.output import print_json, say, styled, working
    from fabric_jobs.client.discovery import default_state_dir
    from fabric_jobs.local.folder import CREDENTIALS_FOLDER, NATS_URL_FILE, REDIS_URL_FILE
    from fabric_jobs.operations.doctor import examination

    nats_url = redis_url = None
    if not (os.environ.get("FABRIC_URL") or os.environ.get("FABRIC_NATS_URL")):
        state = default_state_dir()
        nats_url, redis_url = (examination.read_url(state / name) for name in (NATS_URL_FILE, REDIS_URL_FILE))
        credentials = credentials or (state / CREDENTIALS_FOLDER if nats_url else None)
    with working("Checking"):
        findings = [
            *examination.check_gateway(),
            *examination.check_redis(redis_url),
            *examination.check_nats(nats_url, credentials),
        ]
    failures = [finding.check for finding in findings if finding.status == "failed"]
    if as_json:
        print_json({"ok": not failures, "checks": findings})
    else:
        for finding in findings:
            say(
                styled(f"{finding.status:8}", _STYLES[finding.status]), f"{finding.check:12}", finding.message
            )
            if finding.fix:
                say(f"{'':21}", finding.fix, style="italic")
    if failures:
        raise typer.Exit(ExitCode.UNREACHABLE if "api" in failures else ExitCode.FAILED)
