"""A few numbers that are equal for two services which see the same, at the same place in the log."""

from collections.abc import Iterable
from zlib import crc32

from fabric_jobs.state.projections import Scope
from fabric_jobs.state.tables import Tables
from fabric_schemas.records import Job


def digests(state: Tables) -> dict[str, int]:
    """By what each covers, in words. One that is outside the state's scope is left out."""
    nodes = state.ledger.nodes.values()
    found = {
        "the leases": _digest(state.leases.items()),
        "the nodes": _digest((each.name, each.ready, each.cordon is None, each.fenced) for each in nodes),
        "the jobs that have run": _digest(_outline(job) for job in state.jobs.values() if job.runs),
    }
    if state.projection.scope >= Scope.QUEUE:
        found["the queue"] = _digest(_outline(job) for job in state.jobs.values() if not job.runs)
        found["what is free"] = _digest(
            (each.name, each.free_cpu_milli, each.free_memory_bytes, each.free_gpu_milli) for each in nodes
        )
        found["the bought machines"] = _digest(
            (each.name, each.node, each.is_leaving) for each in state.machines.live.values()
        )
    return found


def _outline(job: Job) -> object:
    return job.id, job.stage.value, len(job.applied), job.since_ms, job.outcome, job.not_before_ms


def _digest(items: Iterable[object]) -> int:
    return sum(crc32(repr(item).encode()) for item in items)
