"""`fabctl trace`."""

from typing import Annotated

import typer

from fabric_jobs.cli.options import AsJson, JobId


def register(app: typer.Typer) -> None:
    app.command()(trace)


def trace(
    job: JobId,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Send the trace again, from the log, if Jaeger has lost it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the link to a job's trace, or to that of each job of a sweep."""
    from fabric_jobs.cli.output import note, print_json, say
    from fabric_jobs.cli.sweeps import jobs_of
    from fabric_jobs.client import Client

    with Client() as client:
        view, jobs = jobs_of(client, job)
        if rebuild:
            note(f"Sent {sum(client.rebuild_trace(each.id).spans for each in jobs)} spans.")
    is_one = view is jobs[0]
    if as_json:
        found = [{"id": each.id, "trace_id": each.trace_id, "url": each.trace_url} for each in jobs]
        print_json(found[0] if is_one else found)
        return
    if not jobs[0].trace_url:
        note("This is the trace's id. For a link, give the gateway FABRIC_JAEGER_URL.")
    for each in jobs:
        say(*() if is_one else (each.id,), each.trace_url or each.trace_id)
