"""A trace of node faults, played on a simulation, and what they cost."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from fabric_jobs.simulator.system import Simulation
from fabric_jobs.simulator.tables import read_file
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.goodput import time_spent
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events import Entry
from fabric_schemas.events.health import NodeCleared, NodeQuarantined, SparesChosen
from fabric_schemas.events.jobs import Ended, Submitted
from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.events.runs import Exited, Placed
from fabric_schemas.files.errors import closest
from fabric_schemas.files.table import Row, read_table
from fabric_schemas.records import Job
from fabric_schemas.units import MINUTE_MS, SECOND_MS

RESTART_MS = 5 * MINUTE_MS
CHECK_MS = 5 * MINUTE_MS

Kind = Literal["down", "silent"]
_KINDS: dict[str, Kind] = {"down": "down", "silent": "silent"}


class Fault(NamedTuple):
    node: str
    start_ms: int
    end_ms: int
    kind: Kind
    """A node that is `down` says so. A `silent` one looks ready, and fails every run within a minute."""


@dataclass(frozen=True, slots=True)
class FaultFigures:
    failed_jobs: int
    largest_job_goodput: float
    """Of the job that asks for the most GPUs, from its first run on."""
    held_idle_for_gangs: float
    """Kept nodes and spares, as a share of the fleet's GPU time."""
    runs_started_on_silent_node: float
    """The median over the silent faults. Health checks do not count."""
    healthy_time_in_quarantine: float
    """As a share of all nodes' time."""


def read_faults(path: Path, nodes: Collection[str]) -> list[Fault]:
    def fault(row: Row) -> Fault:
        node, kind = row.text("node"), _KINDS.get(row.text("kind").lower())
        start_ms, end_ms = (round(row.number(column) * SECOND_MS) for column in ("start_s", "end_s"))
        if node not in nodes:
            hint = f"; did you mean {match!r}?" if (match := closest(node, nodes)) else ""
            raise row.error("node", f"the fleet has no node {node!r}{hint}")
        if kind is None:
            raise row.error("kind", f"{row.text('kind')!r} is neither down nor silent")
        if end_ms < start_ms:
            raise row.error("end_s", "is before start_s")
        return Fault(node, start_ms, end_ms, kind)

    return read_table(read_file(path), str(path), fault, required=("node", "start_s", "end_s", "kind"))


class Outages:
    """Faults of one node may overlap."""

    def __init__(self, simulation: Simulation, faults: Iterable[Fault]) -> None:
        self._simulation, self._state = simulation, simulation.state
        self._open: dict[str, dict[int, Kind]] = defaultdict(dict)
        """By node, its faults in progress."""
        self._starts: Counter[int] = Counter()
        """By silent fault."""
        self._jobs: dict[str, Job] = {}
        self._largest: Job | None = None
        self._failed = self._idle_milli_ms = self._wronged_ms = 0
        self._rates = 0, 0
        self._began_ms = self._counted_ms = self._last_run_ms = simulation.now_ms
        simulation.execution.restart_ms, simulation.execution.check_ms = RESTART_MS, CHECK_MS
        simulation.observers.append(self._observe)
        for number, fault in enumerate(faults):
            if fault.end_ms > simulation.now_ms:
                simulation.at(fault.start_ms, partial(self._begin, number, fault))
                simulation.at(fault.end_ms, partial(self._end, number, fault))

    def figures(self) -> FaultFigures:
        self._count()
        for job in list(self._jobs.values()):
            self._close(job)
        nodes, largest = self._state.ledger.nodes.values(), self._largest
        span_ms = max(1, self._last_run_ms - self._began_ms)
        spent: Counter[str] = Counter()
        for each in list(time_spent(largest, self._simulation.now_ms))[1:] if largest else ():
            spent[each.use] += each.end_ms - each.start_ms
        fleet_milli = max(1, sum(len(node.node.gpus) for node in nodes) * WHOLE_GPU)
        return FaultFigures(
            failed_jobs=self._failed,
            largest_job_goodput=round(spent["trained"] / max(1, spent.total()), 4),
            held_idle_for_gangs=round(self._idle_milli_ms / (fleet_milli * span_ms), 5),
            runs_started_on_silent_node=median(self._starts.values() or [0]),
            healthy_time_in_quarantine=round(self._wronged_ms / (max(1, len(nodes)) * span_ms), 5),
        )

    def _begin(self, number: int, fault: Fault) -> None:
        self._open[fault.node][number] = fault.kind
        if fault.kind == "silent" and self._jobs:
            self._starts[number] = 0
        self._apply(fault.node)

    def _end(self, number: int, fault: Fault) -> None:
        del self._open[fault.node][number]
        self._apply(fault.node)

    def _apply(self, name: str) -> None:
        simulation, kinds, node = self._simulation, self._open[name].values(), self._state.ledger.nodes[name]
        if node.ready == ("down" in kinds):
            simulation.write(NodeReported(node=node.node, ready=not node.ready))
        if "down" in kinds:
            simulation.execution.lose_runs_on(name)
        simulation.execution.set_silent(name, "silent" in kinds)
        self._count()

    def _observe(self, entry: Entry) -> None:
        event = entry.event
        if type(event) is Submitted and event.team != PROBE_TEAM:
            self._jobs[event.job] = self._state.jobs[event.job]
        elif type(event) is Ended and event.job in self._jobs:
            self._close(self._jobs[event.job])
        elif (type(event) is Placed or type(event) is Exited) and (job := self._jobs.get(event.job)):
            self._last_run_ms = entry.time_ms
            for name in job.run.nodes if type(event) is Placed else ():
                self._starts.update(self._open.get(name, {}).keys() & self._starts.keys())
            if self._state.health.spares:
                self._count()
        elif type(event) in (NodeQuarantined, NodeCleared, SparesChosen):
            self._count()

    def _close(self, job: Job) -> None:
        del self._jobs[job.id]
        self._failed += job.outcome == "failed" and bool(job.runs)
        for keep in job.keeps:
            self._idle_milli_ms += keep.gpu_milli * (
                (keep.ended_ms or self._simulation.now_ms) - keep.since_ms
            )
        if job.runs and (self._largest is None or job.spec.gpu_milli > self._largest.spec.gpu_milli):
            self._largest = job

    def _count(self) -> None:
        """Bring the sums up to now, and take the rates at which they grow from here."""
        health, nodes, now_ms = self._state.health, self._state.ledger.nodes, self._simulation.now_ms
        passed_ms, self._counted_ms = (now_ms - self._counted_ms) * bool(self._jobs), now_ms
        self._idle_milli_ms += self._rates[0] * passed_ms
        self._wronged_ms += self._rates[1] * passed_ms
        idle_milli = sum(sum(nodes[name].free_gpu_milli) for name in health.spares)
        wronged = sum(
            not self._open[name] for name in self._state.ledger.access if _is_out(self._simulation, name)
        )
        self._rates = idle_milli, wronged


def _is_out(simulation: Simulation, node: str) -> bool:
    record = simulation.state.health.by_node.get(node)
    return record is not None and record.quarantine is not None
