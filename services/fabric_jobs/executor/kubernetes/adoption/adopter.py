"""Gives each workload a task of its own for as long as it needs one, and each of its runs a WorkloadRun."""

import asyncio

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.kubernetes.adoption.catalogue import Catalogue
from fabric_jobs.executor.kubernetes.adoption.intake import Intake
from fabric_jobs.executor.kubernetes.adoption.reading import adopting_teams
from fabric_jobs.executor.kubernetes.adoption.run import WorkloadRun
from fabric_jobs.executor.kubernetes.adoption.unadmitted import UnadmittedCount
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import KubeClient, KubeError
from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.service import Service, Unanswered
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.runs import Exited
from fabric_schemas.records import Stage

SHORTEST_PAUSE_S = 0.1
"""So that a burst of changes to its pods makes one step."""
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 30.0
"""The executor does not follow the queue, so it asks about a waiting job, and ever more rarely."""
STEPS_AT_ONCE = 8


class Adopter:
    def __init__(self, service: Service, client: KubeClient, survey: Survey) -> None:
        self._service, self._client, self._survey = service, client, survey
        self._intake = Intake(service, client)
        self._namespaces: frozenset[str] = frozenset()
        self._reconfigured = asyncio.Event()
        self._pods_changed = asyncio.Event()
        self._catalogue = self._new_catalogue()
        self._tasks: asyncio.TaskGroup | None = None
        self._wakers: dict[str, asyncio.Event] = {}
        self._runs: dict[str, WorkloadRun] = {}
        self._turns = asyncio.Semaphore(STEPS_AT_ONCE)

    async def serve(self) -> None:
        """Watches nothing until the operator's file has a team adopt workloads."""
        with self._service.observing(self._observe):
            while True:
                self._reconfigured.clear()
                # None is given up while this process lives: its workloads may have jobs still.
                self._namespaces |= self._wanted_namespaces()
                self._catalogue = self._new_catalogue()
                watching = asyncio.create_task(self._watch())
                watching.add_done_callback(lambda _: self._reconfigured.set())
                try:
                    while self._wanted_namespaces() <= self._namespaces and not watching.done():
                        await self._reconfigured.wait()
                        self._reconfigured.clear()
                finally:
                    watching.cancel()
                    await asyncio.wait([watching])
                if not watching.cancelled():
                    watching.result()

    async def execute(self, assignment: Assignment, entry: str) -> Exit:
        self._reconfigured.set()
        run = WorkloadRun(self._service, self._client, self._survey, lambda: self._catalogue, assignment)
        self._runs[entry] = run
        return await run.see_through()

    def _wanted_namespaces(self) -> set[str]:
        state = self._service.state
        running = (job.spec.workload for job in state.in_stage[Stage.PLACED].values())
        counted = map(state.config.kubernetes.namespace_of, state.unadmitted)
        return {*adopting_teams(state.config), *(each.namespace for each in running if each), *counted}

    def _new_catalogue(self) -> Catalogue:
        return Catalogue(self._client, self._namespaces, self._changed, self._pods_changed.set)

    async def _watch(self) -> None:
        if not self._namespaces:
            await asyncio.Event().wait()
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._catalogue.run())
                await self._catalogue.synced.wait()
                self._tasks = tasks
                count = UnadmittedCount(self._service, self._client, self._survey, self._catalogue)
                tasks.create_task(count.keep_true(self._pods_changed))
                for entry in self._catalogue.entries:
                    self._changed(entry)
        finally:
            self._tasks = None
            self._wakers.clear()

    def _observe(self, entry: Entry) -> None:
        if isinstance(entry.event, ConfigApplied):
            self._reconfigured.set()
            for each in self._catalogue.entries:
                self._changed(each)
        elif self._namespaces and isinstance(entry.event, JobEvent):
            job = self._service.state.jobs.get(entry.event.job)
            if job and job.accepted and job.accepted.workload:
                if isinstance(entry.event, Exited):
                    self._runs.pop(job.accepted.workload.entry, None)
                    self._pods_changed.set()
                self._changed(job.accepted.workload.entry)

    def _changed(self, entry: str) -> None:
        if run := self._runs.get(entry):
            run.changed.set()
        if entry in self._wakers:
            self._wakers[entry].set()
        elif self._tasks:
            self._wakers[entry] = asyncio.Event()
            self._tasks.create_task(self._attend(entry))

    async def _attend(self, entry: str) -> None:
        waker, pause_s = self._wakers[entry], FIRST_PAUSE_S
        while await self._step(entry, waker) or waker.is_set():
            await asyncio.sleep(SHORTEST_PAUSE_S)
            await wait_for(waker, pause_s)
            if not waker.is_set():
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
        del self._wakers[entry]

    async def _step(self, entry: str, waker: asyncio.Event) -> bool:
        """Whether to look again even if nothing changes."""
        async with self._turns:
            waker.clear()
            with job_faults.passed_over("executor", entry):
                try:
                    if (workload := self._catalogue.workload(entry)) is None:
                        return False
                    if self._catalogue.blindness(workload.kind_name):
                        return True
                    is_ending = entry in self._runs and self._runs[entry].verdict is not None
                    return await self._intake.reconcile(entry, workload, is_ending=is_ending)
                except (KubeError, Unanswered) as error:
                    self._service.log.info("workload_step_failed", workload=entry, error=str(error))
            return True
