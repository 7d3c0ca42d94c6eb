"""Looking at jobs: `status`, `list`, `why` and `timeline`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.filters import any_given, with_filters
from fabric_jobs.cli.options import AsJson, JobId, When, zoned

if TYPE_CHECKING:
    from fabric_jobs.client.filters import Filters
    from fabric_schemas.api.jobs import JobView

_SHOWN = 50


def register(app: typer.Typer) -> None:
    app.command()(status)
    app.command("list")(with_filters(list_jobs))
    app.command()(why)
    app.command()(timeline)


def status(
    job: JobId,
    sort: Annotated[str | None, typer.Option(help="Sort a sweep by this parameter or metric.")] = None,
    descending: Annotated[bool, typer.Option("--descending", help="The largest first.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a sweep's table as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job and its runs, a sweep and its table, or a pipeline and its steps."""
    from fabric_jobs.cli import sweeps
    from fabric_jobs.cli.following import look_up
    from fabric_jobs.cli.output import print_json, say, write_bytes
    from fabric_jobs.cli.wording import status_line
    from fabric_jobs.client import Client, RefusedError
    from fabric_schemas.api.jobs import JobView

    with Client() as client:
        view = look_up(client, job)
        if as_csv or (sort and (as_json or isinstance(view, JobView))):
            table = client.table(view.id, sort=sort, descending=descending)
            write_bytes(table.to_csv().encode()) if as_csv else print_json(table)
        elif as_json:
            print_json(view)
        elif isinstance(view, JobView):
            _print_job(view)
        elif view.steps and not sort:
            say(status_line(view))
            sweeps.print_steps(view)
        else:
            say(status_line(view))
            try:
                sweeps.print_sweep_table(client.table(view.id, sort=sort, descending=descending))
            except RefusedError as error:
                if error.status != 403 or sort:
                    raise
                _print_jobs(sweeps.jobs_of(client, view.id)[1])  # another team's parameters are private


def list_jobs(
    limit: Annotated[
        int | None, typer.Option(min=0, help=f"0 for all. The default is {_SHOWN}, and with --json all.")
    ] = None,
    as_json: AsJson = False,
    *,
    filters: "Filters",
) -> None:
    """List jobs, live and ended, newest first."""
    from itertools import islice

    from fabric_jobs.cli.output import note, print_json
    from fabric_jobs.client import Client

    limit = (0 if as_json else _SHOWN) if limit is None else limit
    with Client() as client:
        found = client.all_jobs(**filters)
        jobs = list(islice(found, limit or None))
        has_more = next(found, None) is not None
    if as_json:
        print_json(jobs)
    elif jobs:
        _print_jobs(jobs)
    else:
        note("No such jobs." if any_given(filters) else "No jobs yet. Try `fabctl run -- echo hello`.")
    if has_more:
        note(f"These are the newest {limit}. `--limit 0` lists all.")


def why(
    job: JobId,
    at: Annotated[
        When, typer.Option(help="A past moment: 14:30, a date and time, or an age such as 2h.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a job waits for, what would end the wait, and when it will start."""
    from fabric_jobs.cli import sweeps
    from fabric_jobs.cli.output import note, print_json, say
    from fabric_jobs.cli.wording import current_ms, why_lines
    from fabric_jobs.client import Client
    from fabric_schemas.api.jobs import SweepView

    with Client() as client:
        view, jobs = sweeps.jobs_of(client, job)
        if isinstance(view, SweepView):
            sweeps.print_why(client, view, jobs, zoned(at), as_json=as_json)
            return
        answer = client.why(view.id, at=zoned(at))
    if as_json:
        print_json(answer)
        return
    for line in why_lines(answer, current_ms() if at else None):
        say(line)
    if answer.reason:
        note(f"More: `fabctl explain {answer.reason.code}`.")


def timeline(job: JobId, as_json: AsJson = False) -> None:
    """Show where a job's time went."""
    from fabric_jobs.cli import sweeps
    from fabric_jobs.cli.output import print_json, print_table
    from fabric_jobs.cli.wording import clock, current_ms, phase_text
    from fabric_jobs.client import Client
    from fabric_schemas.api.jobs import SweepView
    from fabric_schemas.units import format_duration

    with Client() as client:
        view, jobs = sweeps.jobs_of(client, job)
        if isinstance(view, SweepView):
            if as_json:
                print_json({each.id: client.timeline(each.id) for each in jobs})
            else:
                sweeps.print_times(jobs)
            return
        intervals = client.timeline(view.id)
    if as_json:
        print_json(intervals)
        return
    now_ms = current_ms()
    rows = [
        (
            clock(each.start, now_ms, seconds=True),
            ""
            if each.phase.is_final
            else format_duration((each.end or now_ms) - each.start) + "+" * (not each.end),
            phase_text(each.phase),
            each.layer,
            each.message,
        )
        for each in intervals
    ]
    print_table(("from", ">for", "phase", "layer", "why"), rows)


def _print_jobs(jobs: "list[JobView]") -> None:
    from fabric_jobs.cli.output import print_table
    from fabric_jobs.cli.wording import current_ms, phase_text
    from fabric_schemas.units import format_duration

    now_ms, has_labels = current_ms(), any(job.labels for job in jobs)
    rows = [
        (
            job.id,
            job.name,
            job.team,
            f"{job.gpus:g}" if job.gpus else "",
            phase_text(job.phase),
            format_duration(now_ms - job.submitted),
            job.submitter,
            *([_labels(job)] if has_labels else []),
            "" if job.code == job.phase and not job.unpublished else job.message,
        )
        for job in jobs
    ]
    columns = ("id", "name", "team", ">GPUs", "phase", ">age", "owner", *["labels"] * has_labels, "why")
    print_table(columns, rows)


def _labels(job: "JobView") -> str:
    return ", ".join(f"{key}={value}" for key, value in job.labels.items())


def _print_job(job: "JobView") -> None:
    import shlex

    from fabric_jobs.cli.output import print_fields, print_table, say
    from fabric_jobs.cli.wording import (
        clock,
        current_ms,
        kept_checkpoint,
        needs,
        note_lines,
        phase_text,
        where,
    )
    from fabric_schemas.units import format_duration

    now_ms, spec = current_ms(), job.spec
    by = f" by {job.submitter}" if job.submitter else ""
    print_fields(
        [
            ("id", job.id),
            ("name", job.name),
            ("team", job.team),
            ("labels", _labels(job)),
            ("phase", phase_text(job.phase)),
            ("why", job.message),
            ("submitted", clock(job.submitted, now_ms, seconds=True) + by),
            ("priority", job.priority),
            ("sweep", job.sweep),
            ("rerun of", job.rerun_of),
            ("repaired as", job.repaired_as),
            ("resumes", job.resumes and f"from the checkpoint of {job.resumes}"),
            ("workload", str(spec.workload) if spec and spec.workload else None),
            ("setup", shlex.join(spec.setup) if spec else None),
            ("command", shlex.join(spec.entrypoint + spec.command) if spec else None),
            ("params", ", ".join(f"{name}={value}" for name, value in spec.params.items()) if spec else None),
            ("metrics", ", ".join(f"{name}={value:.6g}" for name, value in job.metrics.items())),
            ("image", spec.image if spec else None),
            ("source", (spec.source.commit or spec.source.digest) if spec and spec.source else None),
            ("needs", needs(spec) if spec else None),
            (
                "results",
                job.outputs and job.outputs + ("" if job.manifest else " (nothing is published there yet)"),
            ),
            ("checkpoint", kept_checkpoint(job, now_ms)),
            ("trace", job.trace_url),
        ]
    )
    for line in note_lines(job.notes):
        say(line)
    if job.runs:
        say()
        rows = [
            (
                run.run,
                where(run.slots),
                clock(run.placed, now_ms, seconds=True),
                format_duration((run.ended or now_ms) - run.placed),
                f"{run.gpu_seconds:,.1f}",
                run.reason.message if run.reason else run.ending,
            )
            for run in job.runs
        ]
        print_table((">run", "where", "placed", ">held", ">GPU-seconds", "end"), rows)
