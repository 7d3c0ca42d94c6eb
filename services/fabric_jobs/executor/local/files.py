"""A local run's files: fetched before it starts, and handed to the store after it ends."""

import asyncio
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import structlog

from fabric_jobs.executor.backend import Assignment, Exit
from fabric_jobs.executor.local.workspace import ReplicaFolders, RunName, Workspace, remove_shortcut
from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.bulkheads import FABRIC_ITSELF, Bulkheads, Shares
from fabric_jobs.storage import Refused, StorageError, Store, Unavailable, inputs
from fabric_jobs.storage.earlier_outputs import fetch_input
from fabric_jobs.storage.folder import remove_tree
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.locations import host_of, is_under
from fabric_jobs.storage.ownership import Reader
from fabric_jobs.storage.preparation import unpack_source
from fabric_jobs.storage.sources import SourceError
from fabric_jobs.storage.staging import stage, stage_nothing
from fabric_schemas.config.jobs import Allowed
from fabric_schemas.reasons.executor import PreparationDelayed, PreparationFailed
from fabric_schemas.reasons.faults import AwaitingHost
from fabric_schemas.records import Job, Phase

SHARES = Shares(team_on_host=16, team=32, host=48)
SLOW_S = 2.0
"""After this long, a run says which host it waits for."""
FIRST_PAUSE_S = 0.25
LONGEST_PAUSE_S = 15.0
PREPARATION_PATIENCE_S = 600
"""How long a run may hold its compute while a store is down, before it goes back to the queue."""

_Result = TypeVar("_Result")


class _Fetch(NamedTuple):
    what: str
    location: str
    call: Callable[[], object]


class RunFiles:
    def __init__(self, store: Store, workspace: Workspace) -> None:
        self._store = store
        self._workspace = workspace
        self._fetching = Bulkheads(SHARES)
        self._own = Bulkheads(SHARES)
        """Apart, so that a run which was stopped while it fetched is cleared up at once."""

    def close(self) -> None:
        self._fetching.close()
        self._own.close()

    async def prepare(self, assignment: Assignment, attempt: Path, allowed: Allowed) -> Exit | None:
        """Fetch the source, the inputs and the checkpoint to resume, or say why the run cannot start."""
        assignment.report(Phase.PREPARING)
        pause_s, give_up_at = FIRST_PAUSE_S, time.monotonic() + PREPARATION_PATIENCE_S
        while True:
            try:
                for fetch in self._fetches(assignment.job, attempt, allowed):
                    await self._fetch(assignment, fetch)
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

    def _fetches(self, job: Job, attempt: Path, allowed: Allowed) -> Iterator[_Fetch]:
        spec, first, disk = job.spec, ReplicaFolders.of(attempt, 0), str(self._workspace.root)
        # Results may have been published there since preflight looked.
        reader = Reader(job.team, allowed.shared_results) if job.by_tenant else None
        if spec.resume:
            yield _Fetch(
                "its checkpoint", disk, partial(self._workspace.checkpoints.start_from, spec.resume, job)
            )
        fetch = partial(fetch_input, after=spec.after, reader=reader, may_have_failed=spec.may_follow_failure)
        for replica in range(spec.size):
            folders = ReplicaFolders.of(attempt, replica)
            if spec.source:
                unpack = partial(unpack_source, self._store, job.team, spec.source.digest, folders.work)
                yield _Fetch("its source", self._store.root, unpack)
            for name, location in spec.inputs.items():
                what, destination = f"input {name}", folders.inputs / name
                if replica:
                    # The replicas share a disk, so one download serves them all.
                    yield _Fetch(what, disk, partial(inputs.fetch, str(first.inputs / name), destination))
                else:
                    yield _Fetch(what, location, partial(fetch, location, destination))

    async def _fetch(self, assignment: Assignment, fetch: _Fetch) -> None:
        host = host_of(fetch.location)
        reason = AwaitingHost(service="executor", host=host, purpose=f"fetch {fetch.what}")
        timer = asyncio.get_running_loop().call_later(SLOW_S, assignment.waiting, reason)
        try:
            await self._fetching.run(assignment.job.team, host, fetch.call)
        finally:
            timer.cancel()

    async def stage(self, job: Job, name: RunName, attempt: Path) -> None:
        """Try until it is done. The files stay in the run's folder meanwhile."""
        pause_s, host = FIRST_PAUSE_S, host_of(self._store.root)
        while True:
            try:
                return await self._own.run(job.team, host, partial(self._stage, job, name, attempt))
            except StorageError as error:
                structlog.get_logger().warning("staging_failed", job=name.job, error=str(error))
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    def _stage(self, job: Job, name: RunName, attempt: Path) -> None:
        for index in range(job.spec.size):
            folders, replica = ReplicaFolders.of(attempt, index), Replica(name.job, name.run, index)
            neighbours = self._workspace.neighbours(job, folders)
            try:
                stage(self._store, replica, outputs=folders.outputs, log=folders.log, neighbours=neighbours)
            except StorageError as error:
                if not (isinstance(error, Refused) and is_under(error.location, str(self._workspace.root))):
                    raise
                stage_nothing(self._store, replica)
            except Exception as error:
                # The publisher waits for a receipt, so one must say what happened.
                job_faults.report("executor", job.id, error)
                stage_nothing(self._store, replica)

    async def remove(self, team: str, *folders: Path) -> None:
        def remove_all() -> None:
            for folder in folders:
                remove_shortcut(folder)
                remove_tree(folder)

        await self.on_disk(team, remove_all)

    async def on_disk(self, team: str, work: Callable[[], _Result]) -> _Result:
        """Work in the work folder, which takes as long as the team's files make it."""
        return await self._own.run(team, FABRIC_ITSELF, work)
