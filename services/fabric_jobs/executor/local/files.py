"""A local run's files: fetched before it starts, and handed to the store after it ends."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import structlog

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.local.workspace import ReplicaFolders, RunName, Workspace, remove_shortcut
from fabric_jobs.storage import Refused, StorageError, Store, Unavailable, inputs
from fabric_jobs.storage.earlier_outputs import fetch_input
from fabric_jobs.storage.folder import remove_tree
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.preparation import unpack_source
from fabric_jobs.storage.sources import SourceError
from fabric_jobs.storage.staging import stage
from fabric_schemas.reasons.executor import PreparationDelayed, PreparationFailed
from fabric_schemas.records import Job, Phase

TRANSFERS_AT_ONCE = 32
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 15.0
PREPARATION_PATIENCE_S = 600
"""How long a run may hold its compute while a store is down, before it goes back to the queue."""

_Result = TypeVar("_Result")


class RunFiles:
    def __init__(self, store: Store, workspace: Workspace) -> None:
        self._store = store
        self._workspace = workspace
        self._threads = ThreadPoolExecutor(TRANSFERS_AT_ONCE)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def prepare(self, assignment: Assignment, attempt: Path) -> Exit | None:
        """Fetch the source, the inputs and the checkpoint to resume, or say why the run cannot start."""
        assignment.report(Phase.PREPARING)
        pause_s, give_up_at = FIRST_PAUSE_S, time.monotonic() + PREPARATION_PATIENCE_S
        while True:
            try:
                await self._in_thread(lambda: self._fetch(assignment, attempt))
            except (Refused, SourceError) as error:
                return Exit("failed", PreparationFailed(detail=str(error)))
            except Unavailable as error:
                if time.monotonic() > give_up_at:
                    return Exit("lost", PreparationFailed(detail=str(error)))
                assignment.waiting(PreparationDelayed(detail=str(error)))
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)
            else:
                return None

    def _fetch(self, assignment: Assignment, attempt: Path) -> None:
        spec, first = assignment.spec, ReplicaFolders.of(attempt, 0)
        if spec.resume:
            self._workspace.checkpoints.start_from(spec.resume, assignment.job)
        for replica in range(spec.replicas):
            folders = ReplicaFolders.of(attempt, replica)
            if spec.source:
                unpack_source(self._store, assignment.job.team, spec.source.digest, folders.work)
            for name, location in spec.inputs.items():
                if replica:
                    # The replicas share a disk, so one download serves them all.
                    inputs.fetch(str(first.inputs / name), folders.inputs / name)
                else:
                    fetch_input(location, folders.inputs / name, spec.after)

    async def stage(self, job: Job, name: RunName, attempt: Path) -> None:
        """Try until it is done. The files stay in the run's folder meanwhile."""
        pause_s = FIRST_PAUSE_S
        while True:
            try:
                return await self._in_thread(lambda: self._stage(job, name, attempt))
            except StorageError as error:
                structlog.get_logger().warning("staging_failed", job=name.job, error=str(error))
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _stage(self, job: Job, name: RunName, attempt: Path) -> None:
        for index in range(job.spec.replicas):
            folders, replica = ReplicaFolders.of(attempt, index), Replica(name.job, name.run, index)
            neighbours = self._workspace.neighbours(job, folders)
            stage(self._store, replica, outputs=folders.outputs, log=folders.log, neighbours=neighbours)

    async def remove(self, *folders: Path) -> None:
        def remove_all() -> None:
            for folder in folders:
                remove_shortcut(folder)
                remove_tree(folder)

        await self._in_thread(remove_all)

    async def _in_thread(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
