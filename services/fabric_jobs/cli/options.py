"""Options and arguments that several commands share."""

import re
from datetime import datetime, time
from typing import Annotated

import typer


def _complete_job(incomplete: str) -> list[tuple[str, str]]:
    from fabric_jobs.client import Client, FabricError

    try:
        with Client(timeout_s=1, retries=0) as client:
            jobs = client.jobs(limit=200).items
    except FabricError:
        return []
    return [(job.id, job.phase) for job in jobs if job.id.startswith(incomplete)]


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
JobId = Annotated[
    str,
    typer.Argument(metavar="ID", help="A job's id, or the start of one.", autocompletion=_complete_job),
]
OptionalJobId = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="A job's id, or the start of one.", autocompletion=_complete_job),
]
JobIds = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ID]...", help="Of jobs or sweeps, or their starts.", autocompletion=_complete_job
    ),
]
Replica = Annotated[int, typer.Option(min=0, help="Which one of a gang.")]
When = str | None
TeamFilter = Annotated[str | None, typer.Option("--team", help="Only this team.")]


def zoned(text: When) -> When:
    """A time of day is read as it is printed, in this machine's zone. The gateway reads every other form."""
    if text is None or not (found := re.fullmatch(r"(\d{4}-\d\d-\d\d[T ])?(\d?\d:[\d:.]+)", text.strip())):
        return text
    day, clock = found.groups()
    try:
        date = datetime.fromisoformat(day[:-1]) if day else datetime.now().astimezone()
        moment = datetime.combine(date.date(), time.fromisoformat("0" * (clock[1] == ":") + clock))
        return moment.astimezone().isoformat()
    except (ValueError, OverflowError) as error:
        raise typer.BadParameter(f"{text} is not a time: {error}") from None
