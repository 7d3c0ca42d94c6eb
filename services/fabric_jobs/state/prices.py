"""What an hour of a run costs. It is fixed when the run is placed."""

from typing import TYPE_CHECKING

from fabric_jobs.state.dispatch import follows
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events import Entry
from fabric_schemas.events.runs import Placed
from fabric_schemas.node import Node

if TYPE_CHECKING:
    from fabric_jobs.state.fold import State


@follows(Placed)
def _price(state: "State", event: Placed, _: Entry) -> None:
    """A replica pays for its part of a node's GPUs, or without any for its larger part of CPU or memory."""
    if not state.machines.on_nodes and not any(pool.usd_per_hour for pool in state.config.pools):
        return
    job = state.jobs[event.job]
    claim, total = job.spec.claim, 0.0
    for slot in event.slots:
        node = state.ledger.nodes[slot.node].node
        if slot.devices:
            part = job.run.metered_gpu_milli / len(event.slots) / (len(node.gpus) * WHOLE_GPU)
        else:
            part = max(claim.cpu_milli / (node.cpu_milli or 1), claim.memory_bytes / (node.memory_bytes or 1))
        total += part * _hourly_price_micro(state, node)
    job.run.hourly_price_micro = round(total)


def _hourly_price_micro(state: "State", node: Node) -> float:
    if machine := state.machines.on_node(node.name):
        return machine.order.usd_micro_per_hour
    return next((pool.usd_per_hour or 0 for pool in state.config.pools if pool.name == node.pool), 0) * 10**6
