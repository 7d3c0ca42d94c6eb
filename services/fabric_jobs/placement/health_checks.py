"""The operator's health check, as a job on one node."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Literal

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.state import State
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.health import CHECK_PREFIX, NodeHealth
from fabric_schemas.claim import NODE_LABEL, WHOLE_GPU, Claim
from fabric_schemas.config.health import HealthCheck
from fabric_schemas.events import Event
from fabric_schemas.events.health import NodeCheckStarted, RoomKept
from fabric_schemas.events.jobs import Accepted, Submitted
from fabric_schemas.mig import is_partitioned
from fabric_schemas.reasons.executor import NonZeroExit, Signalled, TimedOut
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import DAY_MS, GIB, MINUTE_MS

Result = tuple[Literal["passed", "failed", "inconclusive"], str]

_TO_START_MS = 5 * MINUTE_MS
_MOST_CPU_MILLI = 8000
_MOST_MEMORY_BYTES = 32 * GIB


def steps(state: State, node: NodeState, record: NodeHealth) -> Iterator[Event]:
    """Start a check, if the node is up and has none."""
    if (check := state.config.health.check) is None or not node.open:
        return
    if record.check is None:
        name = blake2b(f"{node.name} {state.sequence}".encode(), digest_size=5).hexdigest()
        yield NodeCheckStarted(name=node.name, job=CHECK_PREFIX + name)
    elif (job := state.jobs.get(record.check)) is None or job.accepted is None:
        yield Submitted(job=record.check, team=PROBE_TEAM, name=f"health check of {node.name}")
        yield Accepted(job=record.check, spec=_spec(check, node))


def result(state: State, record: NodeHealth) -> Result | None:
    """None until it is known. Only the command's own end speaks against the node, and not a wrong image."""
    if record.check is None:
        return None
    if (exited := record.check_exit) is None:
        return (
            ("inconclusive", f"its check, {record.check}, never ran") if state.outcome(record.check) else None
        )
    if exited.ending == "completed":
        return "passed", ""
    is_conclusive = exited.ending == "failed" and isinstance(
        exited.reason, NonZeroExit | Signalled | TimedOut
    )
    detail = (
        f"its check, {record.check}, ended so: {exited.reason.message if exited.reason else exited.ending}"
    )
    return "failed" if is_conclusive else "inconclusive", detail


def before_gang(state: State, job: Job, now_ms: int) -> RoomKept | None:
    """For an admitted job: keep its room instead of running, if that must be checked first."""
    check, nodes = state.config.health.check, {slot.node for slot in job.slots}
    if not (check and check.before_large_gangs and len(nodes) >= state.config.health.large_gang):
        return None
    # Once for each run, or a gang would never start on nodes whose checks take longer than they last.
    if any(keep.for_check and keep.run == job.next_run for keep in job.keeps):
        return None
    if not any(state.health.is_unchecked(name, now_ms) for name in nodes):
        return None
    return RoomKept(job=job.id, run=job.next_run, until_ms=now_ms + check.timeout_ms + _TO_START_MS)


def is_due_for_a_gang(state: State, name: str) -> bool:
    keeps = (state.jobs[job].keep for job, nodes in state.health.kept.items() if name in nodes)
    return state.config.health.check is not None and any(
        keep and keep.for_check and state.health.is_unchecked(name, keep.since_ms) for keep in keeps
    )


def _spec(check: HealthCheck, node: NodeState) -> JobSpec:
    """It takes what is free, so that it need not wait for runs which may last for days."""
    whole = [index for index, gpu in enumerate(node.node.gpus) if gpu.healthy and not is_partitioned(gpu)]
    free = [index for index in whole if node.free_gpu_milli[index] == WHOLE_GPU]
    return JobSpec(
        command=check.command,
        image=check.image,
        claim=Claim(
            cpu_milli=min(_MOST_CPU_MILLI, max(node.free_cpu_milli, min(100, node.node.cpu_milli))),
            memory_bytes=min(
                _MOST_MEMORY_BYTES, max(node.free_memory_bytes, min(GIB, node.node.memory_bytes))
            ),
            gpu_milli=WHOLE_GPU * len(free or whole[:1]),
            gpu_vendor=node.node.gpus[whole[0]].vendor if whole else None,
            node_labels=((NODE_LABEL, node.name),),
            tolerations=node.node.taints,
        ),
        pools=(node.node.pool,),
        timeout_ms=check.timeout_ms,
        max_wait_ms=DAY_MS,
        preemptible=bool(node.tenancy and node.tenancy.spot),
    )
