"""Following jobs: `wait`, `logs` and `events`."""

from typing import Annotated

import typer

from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.options import AsJson, JobId, OptionalJobId, Replica, TeamFilter

Follow = Annotated[bool, typer.Option("--follow", "-f", help="Go on as more arrives.")]


def register(app: typer.Typer) -> None:
    app.command()(wait)
    app.command()(logs)
    app.command()(events)


def wait(
    job: JobId,
    timeout: Annotated[
        str | None, typer.Option(help="Stop waiting after this long, with exit code 1.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a job or a sweep to end, and exit as it did."""
    from fabric_jobs.cli.following import finish, follow, look_up
    from fabric_jobs.client import Client
    from fabric_schemas.units import parse_duration

    try:
        timeout_s = None if timeout is None else parse_duration(timeout) / 1000
    except ValueError as error:
        raise CommandError(f"--timeout: {error}") from None
    with Client() as client:
        view = follow(client, look_up(client, job), timeout_s=timeout_s)
        if not view.phase.is_final:
            raise CommandError(
                f"{view.id} is still {view.phase} after {timeout}, and goes on", ExitCode.FAILED
            )
        finish(client, view, as_json=as_json)


def logs(
    job: JobId,
    follow: Follow = False,
    run: Annotated[int | None, typer.Option(min=1, help="The default is the latest.")] = None,
    replica: Replica = 0,
    all_replicas: Annotated[
        bool, typer.Option("--all-replicas", "-a", help="Of every replica, each line after its number.")
    ] = False,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", min=0, metavar="N", help="Only the last N lines.")
    ] = None,
) -> None:
    """Print what a job wrote to its standard output and error."""
    from fabric_jobs.cli.following import print_output
    from fabric_jobs.cli.output import note
    from fabric_jobs.cli.sweeps import jobs_of
    from fabric_jobs.cli.wording import status_line
    from fabric_jobs.client import Client
    from fabric_jobs.client.inside import lines_of_all

    with Client() as client:
        named, jobs = jobs_of(client, job)
        for view in jobs:
            if view is not named:
                print_output([f"==> {view.id} <==\n"])
            if not view.runs:
                note("No run has started.", status_line(view))
            if all_replicas:
                lines = lines_of_all(client, view.id, run=run, follow=follow, tail=tail)
                print_output(f"[{number}] {line}\n" for number, line in lines)
            else:
                onward = run is None
                print_output(
                    client.logs(view.id, run=run, replica=replica, follow=follow, onward=onward, tail=tail)
                )


def events(
    job: OptionalJobId = None,
    team: TeamFilter = None,
    after: Annotated[int, typer.Option(min=0, help="Resume after the event with this `sequence`.")] = 0,
    follow: Follow = False,
    as_json: Annotated[bool, typer.Option("--json", help="They are JSON either way.")] = False,
) -> None:
    """Print the CloudEvents of a job, or of the whole log, one a line."""
    from fabric_jobs.cli.output import print_json
    from fabric_jobs.cli.sweeps import jobs_of
    from fabric_jobs.client import Client

    with Client() as client:
        for each in [view.id for view in jobs_of(client, job)[1]] if job else [None]:
            for event in client.events(each, team=team, after=after, follow=follow):
                print_json(event, one_line=True)
