"""Prometheus metrics of the fleet, by pool. No label names a node."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.stranding import Stranding
from fabric_jobs.state import State
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.records import Stage

_Counts = Counter[tuple[str, ...]]


class FleetMetrics(Collector):
    def __init__(self, state: State) -> None:
        self._state = state
        self._typical = state.mix.typical
        self._stranding = Stranding(self._typical)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = self._state
        if self._typical is not state.mix.typical:
            self._typical = state.mix.typical
            self._stranding = Stranding(self._typical)
        gpus, stranded, nodes, fences = _Counts(), _Counts(), _Counts(), _Counts()
        for node in state.ledger.nodes.values():
            pool = node.node.pool
            nodes[pool, "cordoned" if node.cordon else "ready" if node.ready else "not_ready"] += 1
            self._count_gpus(node, gpus, stranded)
            if (fence := state.fences.by_node.get(node.name)) and fence.result:
                fences[pool, fence.result.verdict] += 1
        yield _gauge("fabric_gpus", "GPUs. A slice counts as its fraction.", "state", gpus, WHOLE_GPU)
        yield _gauge(
            "fabric_gpus_stranded", "Idle GPUs that few jobs could use.", "cause", stranded, WHOLE_GPU
        )
        yield _gauge("fabric_nodes", "Nodes.", "state", nodes)
        yield _gauge("fabric_fence_probes", "Nodes, by the verdict of their last probe.", "verdict", fences)
        quarantined = _Counts(
            (state.ledger.nodes[name].node.pool, record.quarantine.cause)
            for name, record in state.health.by_node.items()
            if record.quarantine and name in state.ledger.nodes
        )
        yield _gauge("fabric_nodes_quarantined", "Nodes in quarantine.", "cause", quarantined)
        blind = sum(job.run.activity == "blind" for job in state.in_stage[Stage.PLACED].values())
        yield GaugeMetricFamily(
            "fabric_runs_blind", "Runs whose GPU telemetry is all zero or missing.", blind
        )

    def _count_gpus(self, node: NodeState, gpus: _Counts, stranded: _Counts) -> None:
        pool, free = node.node.pool, node.free_gpu_milli
        held_milli = sum(slot.gpu_milli for slots in node.holders.values() for slot in slots)
        in_service = node.open and not (node.access and node.access.is_quarantined)
        idle_milli = sum(max(0, milli) for milli in free) if in_service else 0
        causes = self._stranding.of(node) if in_service else {}
        for device, cause in causes.items():
            stranded[pool, cause] += free[device]
        stranded_milli = sum(free[device] for device in causes)
        gpus[pool, "held"] += held_milli
        gpus[pool, "free"] += idle_milli - stranded_milli
        gpus[pool, "stranded"] += stranded_milli
        gpus[pool, "unavailable"] += max(0, len(free) * WHOLE_GPU - held_milli - idle_milli)


def _gauge(name: str, description: str, label: str, counts: _Counts, unit: int = 1) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(name, description, labels=["pool", label])
    for labels, count in counts.items():
        gauge.add_metric(labels, count / unit)
    return gauge
