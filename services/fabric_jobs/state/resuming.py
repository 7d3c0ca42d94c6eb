"""Which jobs' checkpoints are still needed."""

from fabric_jobs.state.tables import Tables


def needed_checkpoints(state: Tables) -> set[str]:
    """By job: a live job's own, and the one that it starts from."""
    return state.jobs.keys() | set(state.resumes.values())
