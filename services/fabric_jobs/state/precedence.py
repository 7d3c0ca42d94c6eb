"""What a job's `after` and `when` say, given how the earlier jobs stand."""

from fabric_jobs.state.tables import Tables
from fabric_schemas.reasons.admission import AwaitingJobs, DependencyFailed
from fabric_schemas.reasons.sweeps import NotNeeded
from fabric_schemas.records import Job

_MOST_NAMED = 8


def unfinished_before(state: Tables, job: Job) -> list[str]:
    return [each for each in job.spec.after if each in state.jobs and not state.outcome(each)]


def awaiting(state: Tables, job: Job) -> AwaitingJobs | None:
    if not (earlier := unfinished_before(state, job)):
        return None
    named = tuple(earlier[:_MOST_NAMED])
    return AwaitingJobs(jobs=named, others=len(earlier) - len(named), any_end=job.spec.may_follow_failure)


def never_starts(state: Tables, job: Job) -> DependencyFailed | NotNeeded | None:
    """With a `when`, that is decided only once all have ended, so a repair can still come first."""
    after, when = job.spec.after, job.spec.when
    if not after or when == "any" or (when and unfinished_before(state, job)):
        return None
    for each in after:
        outcome = state.outcome(each)
        if outcome != "succeeded" and (outcome or each not in state.jobs):
            return None if when == "failure" else DependencyFailed(job=each, outcome=outcome or "unknown")
    return NotNeeded() if when == "failure" else None
