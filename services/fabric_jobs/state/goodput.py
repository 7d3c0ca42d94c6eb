"""How much of jobs' time trained, and where the rest went."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fabric_schemas.records import Job, Run

Use = Literal["trained", "queued", "starting", "faults", "redone"]


class Spent(NamedTuple):
    use: Use
    start_ms: int
    end_ms: int


def time_spent(job: Job, now_ms: int) -> Iterator[Spent]:
    """From its submission to the end of its last run, with no gap or overlap."""
    since_ms = job.submitted_ms
    waiting: Use = "queued"
    for run in job.runs:
        ended_ms = max(run.placed_ms, now_ms) if run.ended_ms is None else run.ended_ms
        started_ms = ended_ms if run.started_ms is None else run.started_ms
        lost_ms = _lost_ms(job, run, max(0, ended_ms - started_ms))
        yield Spent(waiting, since_ms, run.placed_ms)
        yield Spent("starting", run.placed_ms, started_ms)
        yield Spent("trained", started_ms, ended_ms - lost_ms)
        yield Spent("redone", ended_ms - lost_ms, ended_ms)
        since_ms, waiting = ended_ms, "queued" if run.stop and run.stop.displaced_by else "faults"
    if not (job.runs and job.run.ended_ms is None):
        settled = (
            each.start_ms for each in job.intervals if each.phase == "publishing" or each.phase.is_final
        )
        yield Spent(waiting, since_ms, max(since_ms, next(settled, now_ms)))


def _lost_ms(job: Job, run: Run, ran_ms: int) -> int:
    """What it did after its last checkpoint. A hung run did nothing at the end."""
    if run.exit is None or run.exit.ending == "completed":
        return 0
    working_ms = max(0, ran_ms - getattr(run.exit.reason, "silent_ms", 0))
    interval_ms = job.spec.checkpoint_interval_ms
    return ran_ms - (working_ms - working_ms % interval_ms if interval_ms else 0)
