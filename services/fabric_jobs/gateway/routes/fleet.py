"""Nodes, their fences, and taking them out of service."""

import difflib
import re
from typing import Annotated

from fastapi import APIRouter, Depends

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live, Operator
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.fleet import fence_view, node_views
from fabric_jobs.state import State
from fabric_schemas.api.fleet import CordonRequest, FenceView, NodeView
from fabric_schemas.events.health import NodeCleared
from fabric_schemas.events.nodes import NodeCordoned, NodeUncordoned

router = APIRouter(prefix="/v1", tags=["fleet"])


def _unknown(kind: str, name: str, known: set[str]) -> Refusal:
    close = difflib.get_close_matches(name[:100].lower(), known, 1)
    advice = f"Did you mean {close[0]}?" if close else "`fabctl nodes` lists them."
    return Refusal(404, "not_found", f"There is no {kind} called {name[:100]}. {advice}")


def _named(state: State, name: str) -> NodeState:
    if name not in state.ledger.nodes:
        raise _unknown("node", name, set(state.ledger.nodes))
    return state.ledger.nodes[name]


async def _chosen(
    gateway: Live, _: Anyone, pool: str | None = None, node: str | None = None
) -> list[NodeState]:
    state = gateway.state
    nodes = list(state.ledger.nodes.values()) if node is None else [_named(state, node)]
    if pool is not None:
        pools = {each.name for each in state.config.pools} | {
            each.node.pool for each in state.ledger.nodes.values()
        }
        if pool not in pools:
            raise _unknown("pool", pool, pools)
        nodes = [each for each in nodes if each.node.pool == pool]
    # Padded, so that node 10 comes after node 9.
    return sorted(nodes, key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(12), each.name))


Chosen = Annotated[list[NodeState], Depends(_chosen)]


@router.get("/nodes")
async def list_nodes(gateway: Live, nodes: Chosen) -> list[NodeView]:
    """Each node, with what is held, free, reserved and stranded on it."""
    return node_views(gateway.state, nodes, gateway.now_ms())


@router.get("/fences")
async def list_fences(gateway: Live, nodes: Chosen) -> list[FenceView]:
    """The audit and the evidence of each node that has GPUs."""
    return [fence_view(gateway.state, node) for node in nodes if node.node.gpus]


@router.put("/nodes/{node}/cordon")
async def cordon(node: str, request: CordonRequest, gateway: Live, caller: Operator) -> NodeView:
    """Give a node no new work. Its runs go on."""
    _named(gateway.state, node)
    await gateway.record(NodeCordoned(name=node, note=request.note or ""), caller)
    return _view(gateway, node)


@router.put("/nodes/{node}/drain")
async def drain(node: str, request: CordonRequest, gateway: Live, caller: Operator) -> NodeView:
    """Cordon a node and stop its runs. They get their grace period and are queued again."""
    before = _named(gateway.state, node).cordon
    note = request.note or (before.note if before else "")
    await gateway.record(NodeCordoned(name=node, drain=True, note=note), caller)
    return _view(gateway, node)


@router.delete("/nodes/{node}/cordon", status_code=204)
async def uncordon(node: str, gateway: Live, caller: Operator) -> None:
    """End a cordon or a drain, even of a node that is away. If it has neither, end its quarantine."""
    record = gateway.state.health.by_node.get(node)
    if node in gateway.state.ledger.cordons:
        await gateway.record(NodeUncordoned(name=node), caller)
    elif record and record.quarantine:
        await gateway.record(NodeCleared(name=node, cause="operator"), caller)
    else:
        _named(gateway.state, node)


def _view(gateway: Gateway, name: str) -> NodeView:
    return node_views(gateway.state, [_named(gateway.state, name)], gateway.now_ms())[0]
