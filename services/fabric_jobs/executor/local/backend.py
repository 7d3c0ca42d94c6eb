"""The local back end: each run is a group of processes under a supervisor of its own."""

import asyncio
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.environment import Rendezvous
from fabric_jobs.executor.inventory import Inventory
from fabric_jobs.executor.local.caches import Caches
from fabric_jobs.executor.local.dry_run import dry_run
from fabric_jobs.executor.local.files import RunFiles
from fabric_jobs.executor.local.inside import LocalInside
from fabric_jobs.executor.local.machine import this_machine
from fabric_jobs.executor.local.orders import DELETED, exit_of, order_for
from fabric_jobs.executor.local.ports import Ports
from fabric_jobs.executor.local.supervision import Launcher, Supervised
from fabric_jobs.executor.local.telemetry import Telemetry
from fabric_jobs.executor.local.variables import Inheritance
from fabric_jobs.executor.local.workspace import ReplicaFolders, RunName, Workspace
from fabric_jobs.executor.settings import ExecutorSettings
from fabric_jobs.runtime.bulkheads import FABRIC_ITSELF
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.job_faults import passed_over
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.state.resuming import needed_checkpoints
from fabric_jobs.storage import StorageError, open_store
from fabric_jobs.storage.folder import Folder
from fabric_jobs.storage.results import start_of_stored_tail
from fabric_schemas.events.jobs import Outcome
from fabric_schemas.findings import Checkup, CheckupQuestion
from fabric_schemas.questions import LOG_PIECE_BYTES, DryRunAnswer, DryRunQuestion, LogAnswer, LogQuestion
from fabric_schemas.reasons.executor import RunLost, SettingUp
from fabric_schemas.records import Job, Phase, Stage

SWEEP_INTERVAL_S = 600
QUICK_STAGING_S = 0.25
"""Compute is held this long at most for a run's files. If they take longer, the publisher waits instead."""


class LocalBackend:
    def __init__(self, service: Service, settings: ExecutorSettings) -> None:
        self._service = service
        try:
            self._workspace = Workspace(settings.work_folder)
            self._files = RunFiles(open_store(settings.store_location), self._workspace)
            self._inheritance = Inheritance(settings.pass_env, self._workspace.root / "bin")
        except (OSError, StorageError) as error:
            raise StartError(f"{error}. Check FABRIC_WORK_DIR and FABRIC_STORE.") from None
        self._caches = Caches(service, self._workspace.caches)
        self.inside = LocalInside(self._workspace, self._files)
        self._launcher = Launcher()
        self._telemetry = Telemetry()
        self._in_hand: set[RunName] = set()  # from `execute` to `forget`; the sweep leaves these alone
        self._staging: dict[RunName, asyncio.Task[None]] = {}
        self._ports = Ports()

    async def serve(self) -> None:
        try:
            machine = await asyncio.to_thread(this_machine, self._workspace.root)
            async with asyncio.TaskGroup() as chores:
                chores.create_task(drive(self._service, lambda _: Inventory(machine)))
                chores.create_task(self._telemetry.run())
                chores.create_task(self._caches.keep_trimming())
                while True:
                    await self._sweep(chores)
                    await asyncio.sleep(SWEEP_INTERVAL_S)
        finally:
            for task in self._staging.values():
                task.cancel()
            self._launcher.close()
            self._files.close()

    async def execute(self, assignment: Assignment) -> Exit:
        how = await self._see_through(assignment)
        if how.ending == "completed":
            return how
        measure = partial(self._workspace.checkpoints.size_bytes, assignment.job)
        return replace(how, checkpoint_bytes=await self._files.on_disk(assignment.job.team, measure))

    async def _see_through(self, assignment: Assignment) -> Exit:
        name = RunName.of(assignment.job, assignment.run)
        self._in_hand.add(name)
        if self._workspace.started(name) is None:
            with self._ports.rendezvous() as rendezvous:
                tried = await self._launch(assignment, name, rendezvous)
                if isinstance(tried, Supervised) and (how := await self._follow(assignment, name, tried)):
                    return how
            # Our attempt did not start it. Once an exit is reported, no other attempt may.
            if self._workspace.withdraw(name) is None:
                return tried if isinstance(tried, Exit) else _lost("its supervisor ended before starting it")
        attempt = self._workspace.started(name)
        how = await self._follow(assignment, name, Supervised(attempt)) if attempt else None
        return how or _lost("its claim was deleted")

    async def _launch(
        self, assignment: Assignment, name: RunName, rendezvous: Rendezvous
    ) -> Supervised | Exit:
        if assignment.run.started_ms is not None:
            return _lost("it was started, but this executor's work folder has no trace of it")
        try:
            attempt = self._workspace.new_attempt(name)
            for replica in range(assignment.spec.size):
                ReplicaFolders.of(attempt, replica).create()
            # Every replica is prepared before any starts, which is a gang's barrier.
            if refusal := await self._prepare(assignment, attempt):
                return refusal
            self._workspace.checkpoints.create(assignment.job)
            await self._service.confirm_lease()
            if assignment.stop.is_set():
                return Exit("stopped")
            inherited = self._inheritance.of(assignment.spec)
            order = order_for(assignment, self._workspace, attempt, inherited, rendezvous)
            return await self._launcher.launch(attempt, order)
        except OSError as error:
            return _lost(f"its folder could not be made in {self._workspace.root} ({error.strerror})")

    async def _prepare(self, assignment: Assignment, attempt: Path) -> Exit | None:
        if not (assignment.spec.source or assignment.spec.inputs or assignment.spec.resume):
            return None
        preparing = asyncio.create_task(
            self._files.prepare(assignment, attempt, self._service.state.config.allowed)
        )
        stopping = asyncio.create_task(assignment.stop.wait())
        try:
            await asyncio.wait([preparing, stopping], return_when=asyncio.FIRST_COMPLETED)
            return preparing.result() if preparing.done() else Exit("stopped")
        finally:
            preparing.cancel()
            stopping.cancel()

    async def _follow(self, assignment: Assignment, name: RunName, supervised: Supervised) -> Exit | None:
        """Wait for the run's end and stage its files. None if another attempt has the claim, or none does."""

        async def relay_stop() -> None:
            await assignment.stop.wait()
            supervised.stop(assignment.grace_ms)

        relay = asyncio.create_task(relay_stop())
        extending = asyncio.create_task(supervised.keep_extending(assignment))
        if assignment.spec.setup and not supervised.started:
            assignment.report(Phase.PREPARING, SettingUp())
        try:
            with self._telemetry.watching(assignment):
                if started := await supervised.wait_started():
                    assignment.report(Phase.RUNNING, at_ms=started["at_ms"])
                ended = await supervised.wait_ended()
        finally:
            relay.cancel()
            extending.cancel()
            supervised.close()
        if ended:
            how = exit_of(assignment, ended)
        elif self._workspace.started(name) == supervised.folder:
            await supervised.kill_leftovers()
            is_there = supervised.folder.is_dir()
            how = _lost("its supervisor was killed, or the machine restarted") if is_there else DELETED
        else:
            return None
        return await self._hand_over(how, assignment.job, name, supervised.folder)

    async def _hand_over(self, how: Exit, job: Job, name: RunName, attempt: Path) -> Exit:
        if all(ReplicaFolders.of(attempt, replica).hold_no_results() for replica in range(job.spec.size)):
            return replace(how, left_nothing=True)
        await self._service.confirm_lease()
        staging = asyncio.create_task(self._files.stage(job, name, attempt))
        self._staging[name] = staging
        await asyncio.wait([staging], timeout=QUICK_STAGING_S)
        return replace(how, staging=not staging.done())

    async def abort(self, assignment: Assignment, how: Exit) -> Exit:
        name = RunName.of(assignment.job, assignment.run)
        if (attempt := self._workspace.withdraw(name)) is None:
            return replace(how, left_nothing=True)
        await _end(attempt)
        return await self._hand_over(how, assignment.job, name, attempt)

    async def forget(self, assignment: Assignment) -> None:
        name = RunName.of(assignment.job, assignment.run)
        try:
            if name in self._staging:
                await self._staging[name]
            started = self._workspace.started(name)
            attempts = (
                [started] if started else [a for a, n in self._workspace.attempts().items() if n == name]
            )
            checkpoint, outcome = self._workspace.checkpoints.of(assignment.job), assignment.job.outcome
            spent = [*attempts, *([checkpoint] if outcome == "succeeded" else [])]
            await self._files.remove(assignment.job.team, *spent)
            if outcome not in (None, "succeeded"):
                await self._retire(checkpoint, outcome)
            self._caches.used_by(assignment.job.team)
        finally:
            self._staging.pop(name, None)
            self._in_hand.discard(name)

    async def _sweep(self, chores: asyncio.TaskGroup) -> None:
        """Finish what an earlier executor left, and end what the log does not know."""
        attempts, checkpoints = self._workspace.attempts(), self._workspace.checkpoints.listing()
        # After the listing, so that the state knows of every run that is in it.
        await self._service.confirm_lease()
        jobs = self._service.state.jobs
        for attempt, name in attempts.items():
            job = jobs.get(name.job)
            is_placed = job and job.stage is Stage.PLACED and RunName.of(job, job.run) == name
            if not is_placed and name not in self._in_hand and attempt.exists():
                self._in_hand.add(name)
                chores.create_task(self._clear(attempt, name))
        wanted = needed_checkpoints(self._service.state) if checkpoints else ()
        for folder, job_id in checkpoints.items():
            if job_id not in wanted:
                with passed_over("executor", job_id):
                    await self._retire(folder, self._service.state.outcome(job_id))
        await asyncio.to_thread(self._workspace.expire_claims)

    async def _retire(self, checkpoint: Path, outcome: Outcome | None) -> None:
        keep_ms = 0 if outcome == "succeeded" else self._service.state.config.retention.checkpoints_ms
        expire = partial(self._workspace.checkpoints.expire, checkpoint, self._service.now_ms(), keep_ms)
        await self._files.on_disk(FABRIC_ITSELF, expire)

    async def _clear(self, attempt: Path, name: RunName) -> None:
        with passed_over("executor", name.job):
            if self._workspace.started(name) == attempt:
                await _end(attempt)
                job = self._service.state.jobs.get(name.job)
                owed = [run for run in job.runs if RunName.of(job, run) == name] if job else []
                if job and owed and owed[0].exit and owed[0].exit.staging and not job.publication:
                    await self._files.stage(job, name, attempt)
            await self._files.remove(FABRIC_ITSELF, attempt)
        self._in_hand.discard(name)

    async def dry_run(self, question: DryRunQuestion) -> DryRunAnswer:
        return dry_run(question.spec, self._inheritance.of(question.spec))

    async def check_up(self, _: CheckupQuestion) -> Checkup:
        return Checkup()

    async def read_log(self, question: LogQuestion) -> LogAnswer:
        job = self._service.state.jobs.get(question.job)
        if job and 1 <= question.run <= len(job.runs):
            attempt = self._workspace.started(RunName.of(job, job.runs[question.run - 1]))
            with suppress(StorageError):
                if attempt and question.tail is not None:
                    find = partial(
                        start_of_stored_tail, Folder(attempt), f"{question.replica}/log", question.tail
                    )
                    start = await self._files.on_disk(job.team, find)
                    return LogAnswer(found=start is not None, start=start)
                if attempt:
                    pieces = Folder(attempt).stream(f"{question.replica}/log", question.offset)
                    return LogAnswer(found=True, data=next(pieces, b"")[:LOG_PIECE_BYTES])
        return LogAnswer()


async def _end(attempt: Path) -> None:
    with closing(Supervised(attempt)) as supervised:
        supervised.stop(grace_ms=0)
        if not await supervised.wait_ended():
            await supervised.kill_leftovers()


def _lost(detail: str) -> Exit:
    return Exit("lost", RunLost(detail=detail))
