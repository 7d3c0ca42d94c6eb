"""Clears what jobs have left in Fabric's own store, once their results are safe.

What has a retention, such as a checkpoint that was kept, is the gateway's to delete.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from fabric_jobs.runtime.bulkheads import FABRIC_ITSELF, Bulkheads
from fabric_jobs.runtime.job_faults import passed_over
from fabric_jobs.runtime.service import Service, Unanswered
from fabric_jobs.storage import StorageError, Store
from fabric_jobs.storage.layout import JOBS, checkpoint_prefix, job_prefix, use_of_month
from fabric_schemas.events.jobs import Outcome
from fabric_schemas.questions import EndedJobAnswer, EndedJobQuestion
from fabric_schemas.records import Job
from fabric_schemas.use import KEPT_MONTHS

SWEEP_INTERVAL_S = 3600

_Result = TypeVar("_Result")


class Sweeper:
    def __init__(self, service: Service, staging: Store, bulkheads: Bulkheads) -> None:
        self._service, self._staging, self._bulkheads = service, staging, bulkheads

    async def clear_published(self, job: Job) -> None:
        if job.publication and not all(run.exit and run.exit.left_nothing for run in job.runs):
            await self._clear(job.id, job_prefix)
            if not job.checkpoint:
                await self._clear(job.id, checkpoint_prefix)

    async def keep_sweeping(self) -> None:
        while True:
            with suppress(StorageError):
                await self._sweep()
            await asyncio.sleep(SWEEP_INTERVAL_S)

    async def _sweep(self) -> None:
        """Clear what an outage or a late upload left behind. A cancelled job's files may be its only copy."""
        for job, outcome in (await self._outcomes(await self._staged_jobs())).items():
            if outcome in ("succeeded", "failed"):
                await self._clear(job, job_prefix)
        for age in range(KEPT_MONTHS + 1, KEPT_MONTHS + 13):
            await self._in_thread(
                partial(self._staging.delete_tree, use_of_month(self._service.now_ms(), age))
            )

    async def _staged_jobs(self) -> set[str]:
        return await self._in_thread(lambda: {key.split("/")[1] for key, _ in self._staging.walk(JOBS)})

    async def _outcomes(self, jobs: Iterable[str]) -> dict[str, Outcome]:
        """Of those that have ended. A job that nobody knows is left alone: the log may yet be restored."""
        state, outcomes, unknown = self._service.state, {}, []
        for job in jobs:
            if outcome := state.ended.outcome(job):
                outcomes[job] = outcome
            elif job not in state.jobs:
                unknown.append(job)
        try:
            for job in unknown:
                question = EndedJobQuestion(job=job, sequence=state.sequence)
                if ended := (await self._service.ask("gateway", "ended_job", question, EndedJobAnswer)).job:
                    outcomes[job] = ended.outcome
        except Unanswered as error:
            self._service.log.warning("old_jobs_not_swept", error=str(error))
        return outcomes

    async def _clear(self, job: str, prefix_of: Callable[[str], str]) -> None:
        with passed_over("publisher", job):
            try:
                await self._in_thread(partial(self._staging.delete_tree, prefix_of(job)))
            except StorageError as error:
                self._service.log.warning("staging_not_cleared", prefix=prefix_of(job), error=str(error))

    async def _in_thread(self, work: Callable[[], _Result]) -> _Result:
        return await self._bulkheads.run(FABRIC_ITSELF, FABRIC_ITSELF, work)
