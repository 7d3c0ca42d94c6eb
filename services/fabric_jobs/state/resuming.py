"""Which jobs' checkpoints are still needed."""

from fabric_jobs.state.tables import Tables


def resumed_jobs(state: Tables) -> set[str]:
    """Those from which a live job starts. Their checkpoints stay for as long as it waits."""
    return set(state.resumes.values())


def needed_checkpoints(state: Tables) -> set[str]:
    """By job: a live job's own, and the one that it starts from."""
    return state.jobs.keys() | resumed_jobs(state)
