"""Totals over a period: `usage`, `waits` and `goodput`."""

from enum import StrEnum
from typing import Annotated

import typer

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.options import AsJson, TeamFilter, When, zoned

Since = Annotated[When, typer.Option(help="An age such as 7d, a date (in UTC), or a date and time.")]
Until = Annotated[When, typer.Option(help="The same. The period ends just before it.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV, for spreadsheets.")]


class By(StrEnum):
    TEAM = "team"
    JOB = "job"
    DAY = "day"
    MONTH = "month"
    USER = "user"
    LABEL = "label"


_COLUMNS = {By.TEAM: (), By.JOB: ("job", "name"), By.DAY: ("period",), By.MONTH: ("period",)}


class TeamOrJob(StrEnum):
    TEAM = "team"
    JOB = "job"


def register(app: typer.Typer) -> None:
    app.command()(usage)
    app.command()(waits)
    app.command()(goodput)


def usage(
    by: Annotated[By, typer.Option(case_sensitive=False, help="One row for each.")] = By.TEAM,
    key: Annotated[
        str | None, typer.Option(help="With --by label: only this label, such as project.")
    ] = None,
    team: TeamFilter = None,
    since: Since = None,
    until: Until = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Show GPU-seconds and cost. Waiting costs nothing."""
    from fabric_jobs.cli.output import print_json, print_table, write_bytes
    from fabric_jobs.client import Client
    from fabric_schemas.api.accounts import usage_csv

    _one_format(as_csv, as_json)
    with Client() as client:
        rows = client.usage(by=by.value, key=key, team=team, since=zoned(since), until=zoned(until))
    if as_json:
        print_json(rows)
    elif as_csv:
        write_bytes(usage_csv(rows, by.value).encode())
    else:
        keys = ("team", *_COLUMNS.get(by, (by.value,)))
        cells = [
            (
                *("(none)" if (cell := getattr(row, each)) is None else cell for each in keys),
                f"{row.runs:,}",
                f"{row.gpu_seconds:,.1f}",
                f"{row.gpu_seconds / 3600:,.2f}",
                f"{row.cost:,.2f}",
            )
            for row in rows
        ]
        print_table((*keys, ">runs", ">GPU-seconds", ">GPU-hours", ">cost"), cells)


def waits(
    team: TeamFilter = None,
    since: Since = None,
    until: Until = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Show where waiting time went, by layer and reason."""
    from fabric_jobs.cli.output import print_json, print_table, write_bytes
    from fabric_jobs.client import Client
    from fabric_schemas.api.accounts import WaitRow, to_csv
    from fabric_schemas.units import format_duration

    _one_format(as_csv, as_json)
    with Client() as client:
        rows = client.waits(team=team, since=zoned(since), until=zoned(until))
    if as_json:
        print_json(rows)
    elif as_csv:
        write_bytes(to_csv(WaitRow, rows).encode())
    else:
        total = sum(row.seconds for row in rows)
        cells = [
            (
                row.team,
                row.layer,
                row.code,
                f"{row.jobs:,}",
                format_duration(round(row.seconds * 1000)),
                f"{row.seconds / total:.0%}",
                f"{row.gpu_seconds / 3600:,.2f}",
            )
            for row in rows
        ]
        print_table(("team", "layer", "reason", ">jobs", ">waited", ">share", ">GPU-hours waiting"), cells)


def goodput(
    job: Annotated[str | None, typer.Argument(metavar="[ID]", help="Only this job.")] = None,
    by: Annotated[TeamOrJob, typer.Option(case_sensitive=False, help="One row for each.")] = TeamOrJob.TEAM,
    team: TeamFilter = None,
    since: Since = None,
    until: Until = None,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """Show the time that trained, against that lost to the queue, start-up, faults and work done twice."""
    from fabric_jobs.cli.output import print_json, print_table, write_bytes
    from fabric_jobs.client import Client
    from fabric_schemas.api.accounts import GoodputRow, to_csv

    _one_format(as_csv, as_json)
    with Client() as client:
        rows = client.goodput(by=by.value, team=team, job=job, since=zoned(since), until=zoned(until))
    if as_json:
        print_json(rows)
    elif as_csv:
        write_bytes(to_csv(GoodputRow, rows).encode())
    else:
        keys = ("team", "job", "name") if job or by is TeamOrJob.JOB else ("team",)
        uses = ("trained", "queued", "starting", "faults", "redone")
        cells = []
        for row in rows:
            seconds = [getattr(row, use) for use in uses]
            shares = (f"{each / sum(seconds):.1%}" for each in seconds)
            cells.append((*(getattr(row, key) for key in keys), f"{sum(seconds) / 3600:,.2f}", *shares))
        print_table((*keys, ">GPU-hours", *(f">{use}" for use in uses)), cells)


def _one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise CommandError("choose either --csv or --json")
