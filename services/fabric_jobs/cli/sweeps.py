"""What commands print when the id is a sweep's or a pipeline's."""

from collections import Counter

from fabric_jobs.cli.following import look_up
from fabric_jobs.cli.output import Cell, print_json, print_table, say
from fabric_jobs.cli.wording import count, current_ms, phase_text, status_line, why_lines
from fabric_jobs.client import Client
from fabric_schemas.api.jobs import JobView, SweepView
from fabric_schemas.api.sweeps import SweepTable
from fabric_schemas.files.job import param_text
from fabric_schemas.job_ids import latest_attempts
from fabric_schemas.records import Phase
from fabric_schemas.units import format_duration

_WAITING = (Phase.SUBMITTED, Phase.QUEUED, Phase.ADMITTED)


def jobs_of(client: Client, name: str) -> tuple[JobView | SweepView, list[JobView]]:
    """What the id names, and that job or the latest attempt of each of its jobs."""
    view = look_up(client, name)
    if isinstance(view, JobView):
        return view, [view]
    return view, list(latest_attempts(reversed(list(client.all_jobs(sweep=view.id)))).values())


def print_steps(view: SweepView) -> None:
    rows = [
        (step.id, phase_text(step.phase), ", ".join(f"{n} {phase}" for phase, n in step.counts.items()))
        for step in view.steps
    ]
    print_table(("step", "phase", "jobs"), rows)


def print_sweep_table(table: SweepTable) -> None:
    rows: list[tuple[Cell, ...]] = [
        (
            row.id,
            phase_text(row.phase),
            "" if row.run_seconds is None else format_duration(round(row.run_seconds * 1000)),
            *(param_text(row.params[name]) if name in row.params else "" for name in table.params),
            *(f"{row.metrics[name]:.6g}" if name in row.metrics else "" for name in table.metrics),
            "" if row.code == row.phase else row.message,
        )
        for row in table.rows
    ]
    own = table.columns[-len(table.params) - len(table.metrics) :] if table.params or table.metrics else ()
    print_table(("id", "phase", ">ran", *(f">{name}" for name in own), "why"), rows)


def print_why(client: Client, view: SweepView, jobs: list[JobView], at: str | None, *, as_json: bool) -> None:
    """Its jobs by their reason, and the whole answer for the first that waits, or else that failed."""
    first = min(jobs, key=lambda job: (job.phase not in _WAITING, job.phase is not Phase.FAILED))
    answer = client.why(first.id, at=at)
    codes = Counter(job.code for job in jobs)
    if as_json:
        print_json({"id": view.id, "phase": view.phase, "codes": codes, "first": answer})
        return
    say(status_line(view))
    examples = {job.code: job for job in reversed(jobs)}
    for code, number in codes.most_common():
        if code != examples[code].phase:
            say(f"  {count(number, 'job')}, such as {examples[code].id}: {examples[code].message}")
    say()
    for line in why_lines(answer, current_ms() if at else None):
        say(line)


def print_times(jobs: list[JobView]) -> None:
    now_ms, rows = current_ms(), []
    for job in jobs:
        held_ms = sum((run.ended or now_ms) - run.placed for run in job.runs)
        rest_ms = (job.since if job.phase.is_final else now_ms) - job.submitted - held_ms
        rows.append(
            (
                job.id,
                phase_text(job.phase),
                format_duration(max(0, rest_ms)),
                format_duration(held_ms),
                len(job.runs),
            )
        )
    print_table(("id", "phase", ">waited", ">ran", ">runs"), rows)
