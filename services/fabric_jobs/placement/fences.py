"""Rules for fences: audit each node, probe it through the executor, and let its evidence lapse."""

from collections.abc import Iterator
from hashlib import blake2b
from importlib.resources import files

from fabric_jobs.capacity.audit import passes_audit, stack_of
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.placement import cuda_probe
from fabric_jobs.state import State
from fabric_jobs.state.fences import PROBE_TEAM, Fence
from fabric_schemas.claim import NODE_LABEL, Claim
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.fences import FenceLapsed, FenceProbed, FenceProbeStarted, Verdict
from fabric_schemas.events.jobs import Accepted, Submitted
from fabric_schemas.events.nodes import NodeReported, NodeUncordoned
from fabric_schemas.events.runs import Exited
from fabric_schemas.mig import is_partitioned
from fabric_schemas.node import Node
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import DAY_MS, GIB, MIB, MINUTE_MS, format_bytes

LIMIT_BYTES = 2 * GIB
UNDER_BYTES = LIMIT_BYTES // 4
"""Leaves room for the CUDA context, which counts against the limit."""
OVER_BYTES = LIMIT_BYTES * 5 // 4
HELD_BYTES = 2 * LIMIT_BYTES
"""More than the probe ever asks for, so that a refusal cannot be a card that is merely full."""
RENEW_AT = 0.9
"""The part of its life after which evidence is renewed, so that sharing need not pause."""
FIRST_RETRY_MS = MINUTE_MS

_PROBE_TEXT = files(__package__).joinpath("cuda_probe.py").read_text()


def taken_as_fenced(node: Node) -> list[Event]:
    """The events that bring a simulated node into the fleet with its GPUs ready to share."""
    return [NodeReported(node=node), FenceProbed(node=node.name, stack=stack_of(node), verdict="assumed")]


class FenceRules:
    def __init__(self, state: State) -> None:
        self._changed = dict.fromkeys(state.ledger.nodes)
        self._due_ms: dict[str, int] = {}
        self._next_ms: int | None = None

    def observe(self, state: State, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, JobEvent):
            if name := state.fences.probed_node.get(event.job):
                self._changed[name] = None
        elif isinstance(event, NodeReported):
            self._changed[event.node.name] = None
        elif isinstance(event, ConfigApplied):
            self._changed |= dict.fromkeys(state.ledger.nodes)
        elif isinstance(event, NodeUncordoned):
            self._changed[event.name] = None

    def decide(self, state: State, now_ms: int) -> list[Event]:
        if self._next_ms is not None and self._next_ms <= now_ms:
            self._changed |= {name: None for name, due_ms in self._due_ms.items() if due_ms <= now_ms}
        if not self._changed:
            return []
        events: list[Event] = []
        for name in list(self._changed):
            self._due_ms.pop(name, None)
            node = state.ledger.nodes.get(name)
            steps = list(self._steps(state, node, now_ms)) if node else []
            events += steps
            if not steps:
                del self._changed[name]
        self._next_ms = min(self._due_ms.values(), default=None)
        return events

    def wake_at(self, state: State) -> int | None:
        return self._next_ms

    def _steps(self, state: State, node: NodeState, now_ms: int) -> Iterator[Event]:
        fence = state.fences.by_node.get(node.name) or Fence(stack_of(node.node))
        if fence.result and fence.result.verdict == "assumed":
            return
        slices = node.shape.slices
        allowed = slices.share and passes_audit(node.node, slices)
        alarms = []
        if fence.verified_ms is not None:
            alarms.append(fence.verified_ms + slices.evidence_lasts_ms)
            if not allowed:
                yield FenceLapsed(node=node.name, cause="audit" if slices.share else "sharing_off")
            elif alarms[0] <= now_ms:
                yield FenceLapsed(node=node.name, cause="age")
        if fence.probe:
            yield from _continue(state, node, fence, fence.probe, allowed)
        elif allowed and node.open and _has_card_to_probe(node.node):
            alarms.append(_next_probe_ms(fence, slices.evidence_lasts_ms))
            if alarms[-1] <= now_ms:
                yield _begin(state, node.name, fence)
        if alarms:
            self._due_ms[node.name] = min(alarms)


def _has_card_to_probe(node: Node) -> bool:
    return any(
        gpu.healthy and not is_partitioned(gpu) and gpu.memory_bytes >= HELD_BYTES for gpu in node.gpus
    )


def _next_probe_ms(fence: Fence, lasts_ms: int) -> int:
    if fence.failures:
        return fence.result_ms + min(FIRST_RETRY_MS << min(fence.failures - 1, 32), lasts_ms)
    return 0 if fence.verified_ms is None else fence.verified_ms + int(RENEW_AT * lasts_ms)


def _begin(state: State, name: str, fence: Fence) -> FenceProbeStarted:
    stem = "probe-" + blake2b(f"{name} {state.sequence}".encode(), digest_size=5).hexdigest()
    return FenceProbeStarted(
        node=name, stack=fence.stack, limit_bytes=LIMIT_BYTES, under=f"{stem}-under", over=f"{stem}-over"
    )


def _continue(
    state: State, node: NodeState, fence: Fence, probe: FenceProbeStarted, allowed: bool
) -> Iterator[Event]:
    def concluded(verdict: Verdict, detail: str) -> FenceProbed:
        jobs = tuple(job for job in (probe.under, probe.over) if job == probe.under or job in fence.exits)
        return FenceProbed(node=node.name, stack=fence.stack, verdict=verdict, detail=detail, jobs=jobs)

    if not allowed:
        yield concluded("inconclusive", "the pool's rules changed while the probe ran")
        return
    limit = format_bytes(probe.limit_bytes)
    for job, size_bytes, expected in (
        (probe.under, UNDER_BYTES, cuda_probe.ALLOCATED),
        (probe.over, OVER_BYTES, cuda_probe.REFUSED),
    ):
        known = state.jobs.get(job)
        if known is None and state.outcome(job) is None:
            yield Submitted(job=job, team=PROBE_TEAM, name=f"fence probe of {node.name}")
            yield Accepted(job=job, spec=_probe_spec(node, probe.limit_bytes, size_bytes))
            return
        if known and known.outcome is None:
            return
        ended = fence.exits.get(job)
        if _exit_code(ended) == expected:
            continue
        attempt = f"an allocation of {format_bytes(size_bytes)} with a limit of {limit}"
        if _exit_code(ended) == cuda_probe.ALLOCATED:
            yield concluded("not_enforced", f"{attempt} succeeded")
        else:
            yield concluded("inconclusive", f"{attempt} {_mishap(ended)}")
        return
    under, over = format_bytes(UNDER_BYTES), format_bytes(OVER_BYTES)
    yield concluded("enforced", f"with a limit of {limit}, {under} was granted and {over} refused")


def _exit_code(ended: Exited | None) -> int | None:
    """Only of a probe that ended by itself."""
    if ended is None or ended.ending not in ("completed", "failed"):
        return None
    return cuda_probe.ALLOCATED if ended.ending == "completed" else ended.exit_code or None


def _mishap(ended: Exited | None) -> str:
    if ended is None:
        return "was never tried, since its job did not run"
    if _exit_code(ended) == cuda_probe.REFUSED:
        return "was refused, so a refusal here says nothing about the limit"
    return f"failed for another reason ({ended.reason.message if ended.reason else ended.ending})"


def _probe_spec(node: NodeState, limit_bytes: int, size_bytes: int) -> JobSpec:
    return JobSpec(
        command=("python3", "-c", _PROBE_TEXT, str(size_bytes)),
        image=node.shape.slices.probe_image,
        claim=Claim(
            cpu_milli=min(100, node.node.cpu_milli),
            memory_bytes=min(512 * MIB, node.node.memory_bytes),
            slice_bytes=HELD_BYTES,
            gpu_limit_bytes=limit_bytes,
            node_labels=((NODE_LABEL, node.name),),
            tolerations=node.node.taints,
        ),
        pools=(node.node.pool,),
        timeout_ms=2 * MINUTE_MS,
        max_wait_ms=DAY_MS,
        preemptible=bool(node.tenancy and node.tenancy.spot),
    )
