"""Answers what a live run uses, and puts its samples in the store when it ends."""

import asyncio
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from fabric_jobs.executor.backend import Assignment, Inside
from fabric_jobs.executor.environment import gpu_budget_bytes
from fabric_jobs.executor.process.sampling import SAMPLE_INTERVAL_S
from fabric_jobs.runtime.bulkheads import FABRIC_ITSELF, Bulkheads, Shares
from fabric_jobs.runtime.job_faults import passed_over
from fabric_jobs.runtime.service import Service
from fabric_jobs.storage import StorageError, open_store
from fabric_jobs.storage.layout import use_record
from fabric_schemas.use import MOST_REPLICAS, ReplicaUse, RunRecord, Track

HOLDING_S = 3
"""Compute is held this long at most for a run's samples."""
_ASKING_S = 15
_SHARES = Shares(team_on_host=16, team=16, host=64, everybody=64)


class Use:
    def __init__(self, service: Service, inside: Inside) -> None:
        self._service, self._inside = service, inside
        self._store = open_store(service.settings.store_location)
        self._workers = Bulkheads(_SHARES)
        self._asked: dict[tuple[Assignment, int], asyncio.Task[bytes]] = {}
        self._keeping: set[asyncio.Task[None]] = set()

    async def so_far(self, assignment: Assignment, replica: int) -> ReplicaUse:
        """However many people watch a replica, it is asked once for each sample."""
        if (asking := self._asked.get(key := (assignment, replica))) is None:
            asking = self._asked[key] = asyncio.create_task(self._ask(assignment, replica))
            forget = partial(asyncio.get_running_loop().call_later, SAMPLE_INTERVAL_S, self._asked.pop, key)
            asking.add_done_callback(lambda _: forget())
        return _with_gpus(assignment, replica, await asyncio.shield(asking))

    async def _ask(self, assignment: Assignment, replica: int) -> bytes:
        with suppress(OSError, StorageError):
            async with asyncio.timeout(_ASKING_S):
                return await self._inside.samples(assignment, replica)
        return b""

    async def keep(self, assignment: Assignment) -> None:
        """Before the run's exit is reported, after which its files are cleared away."""
        spec, run = assignment.spec, assignment.run
        began_ms = run.placed_ms if spec.setup else run.started_ms
        if began_ms and not spec.workload and self._service.now_ms() - began_ms >= SAMPLE_INTERVAL_S * 1000:
            self._keeping.add(task := asyncio.create_task(self._keep(assignment)))
            task.add_done_callback(self._keeping.discard)
            await asyncio.wait([task], timeout=HOLDING_S)

    async def _keep(self, assignment: Assignment) -> None:
        job, work = assignment.job, partial(self._workers.run, assignment.job.team, FABRIC_ITSELF)

        async def of_replica(replica: int) -> ReplicaUse:
            left = b""
            with suppress(StorageError):
                left = await work(partial(self._inside.last_samples, assignment, replica))
            return _with_gpus(assignment, replica, left)

        with passed_over("executor", job.id):
            replicas = await asyncio.gather(*map(of_replica, range(min(job.spec.size, MOST_REPLICAS))))
            if any(each.host or each.gpus for each in replicas):
                content = RunRecord(replicas=tuple(replicas)).model_dump_json().encode()
                key = use_record(job.id, assignment.run.number, assignment.run.placed_ms)
                try:
                    await work(partial(self._store.write, key, content))
                except StorageError as error:
                    self._service.log.warning("samples_not_kept", job=job.id, error=str(error))


def _with_gpus(assignment: Assignment, replica: int, written: bytes) -> ReplicaUse:
    host = None
    with suppress(ValidationError):  # the job can write to that file too
        host = Track.model_validate_json(written)
    gpus, slot = assignment.gpu_use.get(replica), assignment.run.slots[replica]
    return ReplicaUse(
        host=host,
        gpus=Track(**gpus.track.record()) if gpus else None,
        gpus_worked=len(gpus.worked) if gpus else 0,
        gpu_bytes=gpu_budget_bytes(assignment.spec.claim_of(replica), slot, assignment.nodes[replica]),
    )
