"""What facts do to the evidence of each node's fence."""

from fabric_jobs.capacity.audit import stack_of
from fabric_jobs.state.fences import Fence
from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry
from fabric_schemas.events.fences import FenceLapsed, FenceProbed, FenceProbeStarted
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.runs import Exited


def start_probe(state: Tables, event: FenceProbeStarted, _: Entry) -> None:
    state.fences.by_node.setdefault(event.node, Fence(event.stack)).probe = event
    state.fences.probed_node |= {event.under: event.node, event.over: event.node}


def conclude_probe(state: Tables, event: FenceProbed, entry: Entry) -> None:
    fence = state.fences.by_node.setdefault(event.node, Fence(event.stack))
    state.fences.end_probe(fence)
    fence.result, fence.result_ms = event, entry.time_ms
    if event.verdict in ("enforced", "assumed"):
        fence.verified_ms, fence.lapse, fence.failures = entry.time_ms, None, 0
    else:
        fence.failures += 1
        if event.verdict == "not_enforced":
            fence.verified_ms = None
    state.ledger.set_fenced(event.node, fence.verified_ms is not None)


def lapse(state: Tables, event: FenceLapsed, _: Entry) -> None:
    fence = state.fences.by_node[event.node]
    fence.verified_ms, fence.lapse = None, event.cause
    state.ledger.set_fenced(event.node, False)


def forget_on_upgrade(state: Tables, event: NodeReported, _: Entry) -> None:
    name, fences = event.node.name, state.fences
    if (fence := fences.by_node.get(name)) and fence.stack != (stack := stack_of(event.node)):
        fences.end_probe(fence)
        fences.by_node[name] = Fence(stack, lapse="upgrade" if fence.verified_ms is not None else fence.lapse)
        state.ledger.set_fenced(name, False)


def forget_node(state: Tables, event: NodeRemoved, _: Entry) -> None:
    if fence := state.fences.by_node.pop(event.name, None):
        state.fences.end_probe(fence)


def keep_exit(state: Tables, event: Exited, _: Entry) -> None:
    if name := state.fences.probed_node.get(event.job):
        state.fences.by_node[name].exits[event.job] = event
