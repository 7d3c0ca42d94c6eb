"""Following a job or a sweep, and turning its end into an exit code."""

import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import typer

from fabric_jobs.cli.exits import ExitCode
from fabric_jobs.cli.last_words import show_last_words
from fabric_jobs.cli.output import note, print_json, say, styled, working, write_bytes
from fabric_jobs.cli.wording import current_ms, kept_checkpoint, note_lines, status_line
from fabric_jobs.client import Client, FabricError, RefusedError
from fabric_schemas.api.jobs import JobView, SweepView
from fabric_schemas.api.use import ADVISED_AFTER_MS
from fabric_schemas.records import Phase

_EXIT_CODES = {
    Phase.FAILED: ExitCode.FAILED,
    Phase.CANCELLED: ExitCode.FAILED,
    Phase.REJECTED: ExitCode.REJECTED,
}
_POLL_S = 20
_SWEEP_POLL_S = 2
_VERDICT_PATIENCE_S = 15


def look_up(client: Client, name: str) -> JobView | SweepView:
    try:
        return client.job(name)
    except RefusedError as error:
        if error.code != "is_a_sweep":
            raise
    return client.sweep(name)


def await_verdict(client: Client, job: str) -> None:
    """Wait for preflight's answer, unless there is a reason why it will not come soon."""
    deadline, seen = time.monotonic() + _VERDICT_PATIENCE_S, 0
    while time.monotonic() < deadline:
        view = client.job(job, seen=seen, wait_s=1)
        if view.phase is not Phase.SUBMITTED or client.why(job).code != Phase.SUBMITTED:
            return
        seen = view.revision


def follow(
    client: Client,
    view: JobView | SweepView,
    *,
    until: Callable[[JobView | SweepView], bool] = lambda view: view.phase.is_final,
    timeout_s: float | None = None,
) -> JobView | SweepView:
    """Show how it stands on stderr: as a spinner on a terminal, and otherwise each change as a line."""
    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    with working(view.id) as spinner:
        shown = None
        while not until(view) and not view.phase.is_final and (left_s := deadline - time.monotonic()) > 0:
            line = status_line(view)
            spinner.update(line)
            if line != shown and not sys.stderr.isatty():
                note(shown := line)
            if isinstance(view, SweepView):
                view = client.sweep(view.id, wait_s=min(left_s, _SWEEP_POLL_S))
            else:
                view = client.job(view.id, seen=view.revision, wait_s=min(left_s, _POLL_S))
    return view


def print_output(pieces: Iterable[str]) -> None:
    """A job's own output, as it wrote it."""
    for piece in pieces:
        write_bytes(piece.encode())


def finish(
    client: Client,
    view: JobView | SweepView,
    *,
    as_json: bool,
    by_outcome: bool = True,
    has_shown_output: bool = False,
) -> NoReturn:
    """Without `by_outcome` only a rejection fails, so that no exit code depends on a job's speed."""
    if as_json:
        print_json(view)
    else:
        if isinstance(view, JobView):
            show_last_words(client, view, has_seen_first=has_shown_output)
        _report(view, note if has_shown_output else say)
        if isinstance(view, JobView):
            _advise(client, view)
    counts = by_outcome or view.phase is Phase.REJECTED
    raise typer.Exit(_EXIT_CODES.get(view.phase, ExitCode.DONE) if counts else ExitCode.DONE)


def _report(view: JobView | SweepView, show: Callable[..., None]) -> None:
    if isinstance(view, JobView) and view.problems:
        show(status_line(view.model_copy(update={"message": "it could never run here"})))
        for problem in view.problems:
            show(f"  - {problem.message}", styled(f"[{problem.code}]", "dim"))
        return
    show(status_line(view))
    if isinstance(view, JobView) and view.manifest:
        show(f"Results: {view.outputs}")
    if isinstance(view, JobView):
        if kept := kept_checkpoint(view, current_ms()):
            show(f"Checkpoint: {kept}")
        for line in note_lines(view.notes):
            note(line)


def _advise(client: Client, job: JobView) -> None:
    run = job.runs[-1] if job.runs and job.phase.is_final else None
    if run and run.ended and run.ended - run.placed >= ADVISED_AFTER_MS:
        with suppress(FabricError):  # how the job ended is the news
            for line in client.use(job.id).advice:
                note(f"Next time: {line}")
