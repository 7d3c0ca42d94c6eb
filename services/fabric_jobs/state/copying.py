"""A second state that starts from where another stands."""

from dataclasses import replace

from fabric_jobs.state.fold import State
from fabric_jobs.state.projections import Projection
from fabric_jobs.state.saved import restore_tables, save_tables
from fabric_schemas.records import Job


def copy_of(state: State, projection: Projection) -> State:
    """Of the same scope or a narrower. The two share only what never changes, such as specs."""
    copied = State(projection)
    restore_tables(copied, save_tables(state), [_copy(job) for job in state.jobs.values()])
    return copied


def _copy(job: Job) -> Job:
    return replace(
        job,
        intervals=job.intervals.copy(),
        applied=job.applied.copy(),
        sequences=job.sequences.copy(),
        runs=tuple(map(replace, job.runs)),
    )
