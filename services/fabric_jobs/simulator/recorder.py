"""Turns a log, simulated or real, into a schedule."""

from collections.abc import Mapping

from fabric_jobs.simulator.figures import JobResult, Schedule
from fabric_jobs.simulator.tables import RunRow
from fabric_jobs.state import State
from fabric_schemas.events import Entry
from fabric_schemas.events.jobs import Ended, Submitted
from fabric_schemas.events.machines import MachineLaunched, MachineReleased
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.reasons.provisioner import USD_MICRO, MachineReclaimed
from fabric_schemas.records import Job, Run, Stage
from fabric_schemas.units import HOUR_MS


class Recorder:
    def __init__(self, state: State, names: Mapping[str, tuple[str, str]] | None = None) -> None:
        """`names` gives each job the name and team to show. With it, no other job is recorded."""
        self._state = state
        self._names = names
        self._open: dict[str, Job] = {}
        self._jobs: list[JobResult] = []
        self._runs: list[RunRow] = []
        self._gpus: dict[str, int] = {}
        self._fleet: list[tuple[int, int]] = []
        self._billed: dict[str, tuple[int, int]] = {}
        self._usd = 0.0

    @property
    def ended(self) -> int:
        return len(self._jobs)

    def observe(self, entry: Entry) -> None:
        event = entry.event
        # Exact types: isinstance on a model is slow, and this sees every event.
        if type(event) is Submitted:
            if self._names is None or event.job in self._names:
                self._open[event.job] = self._state.jobs[event.job]
        elif type(event) is Ended:
            if job := self._open.pop(event.job, None):
                self._close(job, entry.time_ms)
        elif type(event) is NodeReported:
            self._count_gpus(event.node.name, len(event.node.gpus) if event.ready else 0, entry.time_ms)
        elif type(event) is NodeRemoved:
            self._count_gpus(event.name, 0, entry.time_ms)
        elif type(event) is MachineLaunched:
            order = self._state.machines.live[event.machine].order
            self._billed[event.machine] = entry.time_ms, order.usd_micro_per_hour
        elif type(event) is MachineReleased:
            self._bill(event.machine, entry.time_ms)

    def finish(self, now_ms: int) -> Schedule:
        for job in self._open.values():
            self._close(job, now_ms)
        self._open.clear()
        for machine in list(self._billed):
            self._bill(machine, now_ms)
        self._runs.sort(key=lambda row: row.start_ms)
        return Schedule(self._jobs, self._runs, self._fleet, self._usd)

    def _count_gpus(self, node: str, gpus: int, time_ms: int) -> None:
        if change := gpus - self._gpus.get(node, 0):
            self._gpus[node] = gpus
            self._fleet.append((time_ms, change))

    def _bill(self, machine: str, time_ms: int) -> None:
        since_ms, usd_micro_per_hour = self._billed.pop(machine, (0, 0))
        self._usd += (time_ms - since_ms) / HOUR_MS * usd_micro_per_hour / USD_MICRO

    def _close(self, job: Job, now_ms: int) -> None:
        name, team = self._names[job.id] if self._names else (job.id, job.team)
        waited_ms, free_ms = 0, job.submitted_ms
        for run in job.runs:
            waited_ms += run.placed_ms - free_ms
            free_ms = run.placed_ms + run.held_ms(now_ms)
            self._runs += (
                RunRow(
                    name, run.number, replica, slot.node, slot.devices, run.placed_ms, free_ms, _outcome(run)
                )
                for replica, slot in enumerate(run.slots)
            )
        if not job.runs:
            waited_ms = (job.since_ms if job.stage is Stage.DONE else now_ms) - job.submitted_ms
        gpu_milli = job.accepted.gpu_milli if job.accepted else 0
        because = None if job.runs else job.intervals[-1].code or str(job.phase)
        self._jobs.append(
            JobResult(name, team, gpu_milli, job.submitted_ms, waited_ms, len(job.runs), because)
        )


def _outcome(run: Run) -> str:
    if run.exit is None:
        return "running"
    if run.exit.ending == "stopped" and run.stop:
        if isinstance(run.stop.reason, MachineReclaimed):
            return "interrupted"
        return "preempted" if run.stop.requeue else "stopped"
    return run.exit.ending
