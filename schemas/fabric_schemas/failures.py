"""What a run's failure may say about its nodes."""

from fabric_schemas.events.runs import Exited
from fabric_schemas.records import Job, Run
from fabric_schemas.spec import JobSpec


def may_be_the_nodes(spec: JobSpec, run: Run, exited: Exited) -> bool:
    """An exit code that the job lists is the job's own word on it."""
    return (
        exited.ending == "failed"
        and run.stop is None
        and exited.reason is not None
        and exited.reason.nodes_can_cause
        and exited.exit_code not in (*spec.always_retry_on, *spec.never_retry_on)
    )


def where_it_began(run: Run, exited: Exited) -> str | None:
    """The run's one node, or that of the replica which failed first. None if a gang's is not known."""
    if len(nodes := run.nodes) == 1:
        return nodes[0]
    replica: int | None = getattr(exited.reason, "replica", None)
    if replica is not None and replica < len(run.slots):
        return run.slots[replica].node
    return exited.bad_nodes[0] if exited.bad_nodes else None


def failed_on(job: Job) -> frozenset[str]:
    """The nodes for its retries to avoid. One that was blamed has its quarantine instead, until repaired."""
    return frozenset(
        node
        for run in job.runs
        if run.exit and run.exit.ending == "failed" and not (run.stop or run.is_excused)
        if run.exit.exit_code not in job.spec.always_retry_on and (node := where_it_began(run, run.exit))
    )
