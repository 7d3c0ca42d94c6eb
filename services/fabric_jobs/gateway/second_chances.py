"""Runs again the jobs that a node had failed for good before it was found out."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import EXPECTED, as_refusal
from fabric_jobs.gateway.groups import LatestAttempts
from fabric_jobs.gateway.repairs import repair
from fabric_jobs.runtime.job_faults import passed_over
from fabric_schemas.api.access import Caller
from fabric_schemas.events import Entry
from fabric_schemas.events.health import PROVEN, FailedRun, NodeQuarantined

_TRY_AGAIN_AFTER_S = 5


@asynccontextmanager
async def giving_second_chances(gateway: Gateway) -> AsyncIterator[None]:
    """A job that has ended stays so, and gets a repair. Its id makes only one, whichever replica is first."""
    due: asyncio.Queue[FailedRun] = asyncio.Queue()

    def note(event: object) -> None:
        if isinstance(event, NodeQuarantined) and event.cause in PROVEN:
            for failure in event.evidence:
                if event.team in (None, failure.team):
                    due.put_nowait(failure)

    async def work() -> None:
        while failure := await due.get():
            with passed_over("gateway", failure.job):
                try:
                    await _rerun(gateway, failure)
                except EXPECTED as error:
                    gateway.service.log.warning("not_rerun", job=failure.job, error=str(error))
                    if as_refusal(error).details.status in (503, 507):
                        await asyncio.sleep(_TRY_AGAIN_AFTER_S)
                        due.put_nowait(failure)

    def observe(entry: Entry) -> None:
        note(entry.event)

    for record in gateway.state.health.by_node.values():
        note(record.quarantine)
    task = asyncio.create_task(work())
    try:
        with gateway.service.observing(observe):
            yield
    finally:
        task.cancel()


async def _rerun(gateway: Gateway, failure: FailedRun) -> None:
    for job in await gateway.view.jobs([failure.job]):
        if (
            job.outcome == "failed"
            and job.run.number == failure.run
            and (await LatestAttempts(gateway).of(job.id))[0].id == job.id
        ):
            await repair(gateway, job.id, Caller(name=job.submitter or "", is_operator=True))
