"""Keeps one task for each placed run, and writes what its back end reports."""

import asyncio
from dataclasses import replace

from fabric_jobs import calls
from fabric_jobs.executor.backend import Assignment, Backend, Exit
from fabric_jobs.executor.use import Use
from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.events import Entry
from fabric_schemas.events.jobs import CancelRequested
from fabric_schemas.events.nodes import NodeRemoved
from fabric_schemas.events.runs import Exited, Placed, StopRequested
from fabric_schemas.events.updates import Extended
from fabric_schemas.reasons.executor import NodeLost
from fabric_schemas.records import Job, Stage
from fabric_schemas.use import ReplicaUse, UseQuestion

PAUSES_AFTER_FAULTS_S = (1, 2, 4)
# An observation older than this was made while no executor was there to write it, and keeps its own time.
_STALE_MS = 500
_CONCERNS = frozenset({NodeRemoved, Placed, StopRequested, CancelRequested, Extended, Exited})


class Reconciler:
    def __init__(self, service: Service, backend: Backend) -> None:
        self._service = service
        self._backend = backend
        self._assignments: dict[str, Assignment] = {}
        self._tasks = asyncio.TaskGroup()
        self._use = Use(service, backend.inside) if backend.inside else None

    async def run(self) -> None:
        async with self._tasks:
            with self._service.observing(self._observe):
                for job in self._service.state.in_stage[Stage.PLACED].values():
                    self._assign(job)
                await self._backend.serve()

    def find(self, job: str, run: int) -> Assignment | None:
        assignment = self._assignments.get(job)
        return assignment if assignment and assignment.run.number == run else None

    async def use(self, question: UseQuestion) -> ReplicaUse:
        assignment = self.find(question.job, question.run)
        return (
            await self._use.so_far(assignment, question.replica) if self._use and assignment else ReplicaUse()
        )

    def _observe(self, entry: Entry) -> None:
        if type(event := entry.event) not in _CONCERNS:
            return
        if isinstance(event, NodeRemoved):
            for assignment in self._assignments.values():
                if event.name in assignment.run.nodes:
                    self._stop(assignment, lost_node=event.name)
        elif isinstance(event, Placed):
            self._assign(self._service.state.jobs[event.job])
        elif isinstance(event, StopRequested | CancelRequested) and event.job in self._assignments:
            self._stop(self._assignments[event.job])
        elif isinstance(event, Extended) and (extended := self._assignments.get(event.job)):
            extended.spec = extended.job.spec
            extended.extended.set()
        elif isinstance(event, Exited):
            self._assignments.pop(event.job, None)

    def _assign(self, job: Job) -> None:
        state = self._service.state
        fleet = state.ledger.nodes
        nodes = tuple(fleet[slot.node].node if slot.node in fleet else None for slot in job.run.slots)
        assignment = self._assignments[job.id] = Assignment(job, nodes, state.config.policy.grace_ms)
        if None in nodes:
            self._stop(assignment, lost_node=job.run.slots[nodes.index(None)].node)
        elif job.run.stop:
            self._stop(assignment)
        with calls.on_behalf_of(job):
            self._tasks.create_task(self._execute(assignment))
        self._tasks.create_task(self._write(assignment))

    def _stop(self, assignment: Assignment, lost_node: str | None = None) -> None:
        if not assignment.stop.is_set():
            assignment.lost_node = lost_node
            assignment.grace_ms = self._service.state.config.policy.grace_ms
            assignment.stop.set()

    async def _execute(self, assignment: Assignment) -> None:
        how = _blaming_lost_node(await self._exit_of(assignment), assignment.lost_node)
        if self._use:
            await self._use.keep(assignment)
        assignment.exited(how)

    async def _exit_of(self, assignment: Assignment) -> Exit:
        """A run on which the back end keeps failing fails too, so that it holds no compute for ever."""
        pauses_s = iter(PAUSES_AFTER_FAULTS_S)
        while True:
            try:
                return await self._backend.execute(assignment)
            except Exception as error:
                fault = job_faults.report("executor", assignment.job.id, error)
            if assignment.stop.is_set() or (pause_s := next(pauses_s, None)) is None:
                break
            if assignment.run.started_ms is None:
                assignment.waiting(fault)
            await wait_for(assignment.stop, pause_s)
        with job_faults.passed_over("executor", assignment.job.id):
            return await self._backend.abort(assignment, Exit("failed", fault))
        return Exit("failed", fault)

    async def _write(self, assignment: Assignment) -> None:
        """Write in order, beside the run, so that a slow log never delays a start."""
        unwritten, exited = assignment.unwritten, False
        while not exited:
            await assignment.has_news.wait()
            assignment.has_news.clear()
            while unwritten:
                event, at_ms = unwritten.popleft()
                events, time_ms = [event], self._own_time(at_ms)
                while unwritten and self._own_time(unwritten[0][1]) == time_ms:
                    events.append(unwritten.popleft()[0])
                await self._service.record(*events, time_ms=time_ms)
                exited = isinstance(events[-1], Exited)
        if assignment.run.exit is None:
            return  # a successor leads, and the run is its concern
        with job_faults.passed_over("executor", assignment.job.id):
            await self._backend.forget(assignment)

    def _own_time(self, at_ms: int | None) -> int | None:
        return at_ms if at_ms and self._service.now_ms() - at_ms > _STALE_MS else None


def _blaming_lost_node(how: Exit, node: str | None) -> Exit:
    return (
        replace(how, ending="lost", reason=NodeLost(node=node)) if node and how.ending == "stopped" else how
    )
