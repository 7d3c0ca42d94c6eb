"""Nodes and their fences, as people are shown them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fabric_jobs.capacity.audit import audit, stack_of
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.stranding import Stranding
from fabric_jobs.gateway.node_health import quarantine_view, restrictions_of, window_views
from fabric_jobs.state import State
from fabric_jobs.state.access import access_to
from fabric_jobs.state.fences import Fence
from fabric_schemas.api.fleet import (
    ExtendedView,
    FenceStatus,
    FenceView,
    GpuState,
    GpuView,
    Holder,
    NodeStatus,
    NodeView,
    ProbeView,
    StrandedBy,
)
from fabric_schemas.node import AuditLine
from fabric_schemas.records import Stage
from fabric_schemas.units import format_bytes, format_cpu

_LAPSES = {
    "age": "its evidence has lapsed with age",
    "upgrade": "its evidence lapsed when its stack changed",
    "audit": "its evidence lapsed when it failed the audit",
    "sharing_off": "its evidence lapsed when sharing was switched off",
}


def node_views(state: State, nodes: Iterable[NodeState], now_ms: int) -> list[NodeView]:
    stranding = Stranding(state.mix.typical)
    promised: dict[str, dict[int, str]] = defaultdict(dict)
    for job, reservation in state.reservations.by_job.items():
        for slot in reservation.slots:
            promised[slot.node] |= dict.fromkeys(slot.devices, job)
    return [_node_view(state, node, promised[node.name], stranding.of(node), now_ms) for node in nodes]


def _node_view(
    state: State, node: NodeState, promised: dict[int, str], stranded: dict[int, StrandedBy], now_ms: int
) -> NodeView:
    holders: dict[int, list[Holder]] = defaultdict(list)
    for job, slots in node.holders.items():
        for slot in slots:
            holder = Holder(
                job=job, team=state.jobs[job].team, milli=slot.device_milli, mig_profile=slot.mig_profile
            )
            for device in slot.devices:
                holders[device].append(holder)
    if node.tenancy and node.tenancy.kept_for:
        promised = dict.fromkeys(range(len(node.node.gpus)), min(node.tenancy.kept_for)) | promised
    if (access := access_to(state, node.name)) and access.kept_for:
        promised = dict.fromkeys(range(len(node.node.gpus)), min(access.kept_for)) | promised
    gpus = [
        _gpu_view(node, index, holders[index], promised.get(index), stranded.get(index))
        for index in range(len(node.node.gpus))
    ]
    named = (state.jobs.get(job) for job in (*node.holders, *promised.values()))
    return NodeView(
        name=node.name,
        pool=node.node.pool,
        status=_status(node),
        note=node.cordon.note if node.cordon else "",
        stand_in=node.node.stand_in,
        labels=node.node.labels,
        taints=node.node.taints,
        cpu_milli=node.node.cpu_milli,
        free_cpu_milli=max(0, node.free_cpu_milli),
        memory_bytes=node.node.memory_bytes,
        free_memory_bytes=max(0, node.free_memory_bytes),
        scratch_bytes=node.node.scratch_bytes,
        free_scratch_bytes=max(0, node.free_scratch_bytes),
        gpus=tuple(gpus),
        free_gpu_milli=sum(gpu.free_milli for gpu in gpus if not gpu.reserved_for and not gpu.stranded_by),
        reserved_gpu_milli=sum(gpu.free_milli for gpu in gpus if gpu.reserved_for),
        stranded_gpu_milli=sum(gpu.free_milli for gpu in gpus if gpu.stranded_by),
        stranded_why=_stranded_why(node, gpus),
        jobs=tuple(sorted(node.holders)),
        outside=node.outside,
        fenced=node.fenced,
        blind=_is_blind(state, node),
        quarantine=quarantine_view(state, node.name),
        restrictions=tuple(restrictions_of(access, now_ms)),
        windows=tuple(window_views(access, now_ms)),
        is_spare=access is not None and access.is_spare,
        extended={
            name: ExtendedView(total=total, free=max(0, node.free_extended.get(name, 0)))
            for name, total in node.node.extended.items()
        },
        job_names={job.id: job.name for job in named if job and job.name},
    )


def _gpu_view(
    node: NodeState,
    index: int,
    holders: list[Holder],
    reserved_for: str | None,
    stranded_by: StrandedBy | None,
) -> GpuView:
    device = node.node.gpus[index]
    in_service = node.open and not _is_quarantined(node)
    free_milli = max(0, node.free_gpu_milli[index]) if in_service else 0
    states: dict[GpuState, object] = {
        "unhealthy": not device.healthy,
        "held": holders,
        "outside": node.outside and index in node.outside.devices,
        "unavailable": not in_service,
        "reserved": reserved_for,
        "stranded": stranded_by,
        "free": True,
    }
    return GpuView(
        index=index,
        model=device.model,
        memory_bytes=device.memory_bytes,
        state=next(state for state, holds in states.items() if holds),
        free_milli=free_milli,
        holders=tuple(holders),
        reserved_for=reserved_for,
        stranded_by=stranded_by if free_milli and not reserved_for else None,
    )


def _status(node: NodeState) -> NodeStatus:
    if not node.ready:
        return "down"
    if node.cordon and node.cordon.drain:
        return "draining" if node.holders else "drained"
    if node.cordon:
        return "cordoned"
    if node.open:
        return "quarantined" if _is_quarantined(node) else "ready"
    return "leaving"


def _is_quarantined(node: NodeState) -> bool:
    return node.access is not None and node.access.is_quarantined


def _stranded_why(node: NodeState, gpus: list[GpuView]) -> str:
    causes = Counter(gpu.stranded_by for gpu in gpus if gpu.stranded_by)
    if not causes:
        return ""
    memory, scratch = (
        format_bytes(max(0, size)) for size in (node.free_memory_bytes, node.free_scratch_bytes)
    )
    words: dict[StrandedBy, str] = {
        "cpu": f"only {format_cpu(max(0, node.free_cpu_milli))} of its cores are left beside idle GPUs",
        "memory": f"only {memory} of memory is left beside idle GPUs",
        "scratch": f"only {scratch} of scratch is left beside idle GPUs",
        "sliver": "what is left of a card is smaller than the usual requests",
        "too_few": "the usual requests need more GPUs on one node than are left",
        "unfenced": "no slice may join a card without a verified fence",
    }
    return "; ".join(words[cause] for cause, _ in causes.most_common())


def _is_blind(state: State, node: NodeState) -> bool:
    placed = state.in_stage[Stage.PLACED]
    return any(job in placed and placed[job].run.activity == "blind" for job in node.holders)


def fence_view(state: State, node: NodeState) -> FenceView:
    fence = state.fences.by_node.get(node.name) or Fence(stack_of(node.node))
    lines, result = audit(node.node, node.shape.slices), fence.result
    status, message = _fence_status(node, fence, lines)
    return FenceView(
        node=node.name,
        pool=node.node.pool,
        stand_in=node.node.stand_in,
        sharing=node.fenced,
        status=status,
        message=message,
        stack=fence.stack,
        audit=tuple(lines),
        verified=fence.verified_ms,
        expires=None
        if fence.verified_ms is None
        else fence.verified_ms + node.shape.slices.evidence_lasts_ms,
        last_probe=ProbeView(
            verdict=result.verdict, detail=result.detail, at=fence.result_ms, jobs=result.jobs
        )
        if result
        else None,
        blind=_is_blind(state, node),
    )


def _fence_status(node: NodeState, fence: Fence, lines: list[AuditLine]) -> tuple[FenceStatus, str]:
    lapsed = f"{_LAPSES[fence.lapse]}; " if fence.lapse else ""
    if node.fenced:
        enforced = fence.result and fence.result.verdict == "enforced" and fence.result.detail
        return (
            "verified",
            enforced or "its last evidence still counts, though the latest probe proved nothing",
        )
    if all(gpu.mig for gpu in node.shape.node.gpus):
        return "mig", "its GPUs are partitioned in hardware, which needs no probe"
    if not node.shape.slices.share:
        return "sharing_off", "its pool has `slices.share` off"
    if failed := [line for line in lines if not line.passed]:
        return "audit_failed", "; ".join(
            f"needs {line.needs}, found {line.found or 'nothing'}" for line in failed
        )
    if fence.probe:
        return "probing", f"{lapsed}jobs {fence.probe.under} and {fence.probe.over} are testing it"
    if fence.result and fence.result.verdict in ("not_enforced", "inconclusive"):
        return fence.result.verdict, f"{fence.result.detail}; it will be probed again"
    return (
        "unprobed",
        f"{lapsed}it is probed once it takes work and has a healthy card that reports 4Gi or more",
    )
