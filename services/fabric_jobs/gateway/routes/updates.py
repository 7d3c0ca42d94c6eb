"""Changing what a job, or each job of a sweep, asks for."""

import asyncio
import time
from contextlib import nullcontext
from typing import Any

from fastapi import APIRouter

from fabric_jobs.gateway import updating
from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Changes, Live, NamedJob
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.routes.sweeps import NamedSweep
from fabric_schemas.api.access import Caller
from fabric_schemas.api.selection import BulkResult, Unchanged
from fabric_schemas.api.updates import UpdateResult
from fabric_schemas.events.updates import Extended, Updated
from fabric_schemas.records import Job, Stage

router = APIRouter(prefix="/v1", tags=["actions"])

_BODY = {
    "requestBody": {
        "description": "`timeout`, `resources`, `preemptible` or `deadline`, merged into the job's own.",
        "content": {"application/json": {"schema": {"type": "object"}}},
    }
}
_SETTLING_S = 10
_AT_ONCE = 32
_TRIES = 3
_LOST_AGE = "it asks for more than it did, so the queue counts its wait from now"


@router.post("/jobs/{job}/update", openapi_extra=_BODY)
async def update(job: NamedJob, changes: Changes, gateway: Live, caller: Anyone) -> UpdateResult:
    """Change a waiting job, or extend a running one's timeout. A refusal leaves the job as it was."""
    require_change(caller, job.team, "update")
    updating.require_usable(gateway, changes)
    gateway.spend(job.team)
    await gateway.catch_up()
    await updating.settled(gateway, job, _SETTLING_S)
    event = await _change(gateway, job, changes, caller)
    has_lost_age = isinstance(event, Updated) and not event.keeps_age
    return UpdateResult(job=gateway.show(job, caller), notes=(_LOST_AGE,) * has_lost_age)


@router.post("/sweeps/{sweep}/update", openapi_extra=_BODY)
async def update_sweep(sweep: NamedSweep, changes: Changes, gateway: Live, caller: Anyone) -> BulkResult:
    """The same for each job that has not ended. One that could then never run refuses the whole request."""
    require_change(caller, sweep.team, "update")
    updating.require_usable(gateway, changes)
    jobs, until_s = sweep.unfinished(), time.monotonic() + _SETTLING_S
    gateway.spend(sweep.team, len(jobs))
    for job in jobs:
        await updating.settled(gateway, job, until_s - time.monotonic())

    checked: list[Updated] = []
    waiting = [job for job in jobs if job.stage is not Stage.PLACED]
    for start in range(0, len(waiting), _AT_ONCE):
        checks = (updating.event_for(gateway, job, changes) for job in waiting[start : start + _AT_ONCE])
        for found in await asyncio.gather(*checks, return_exceptions=True):
            if isinstance(found, Updated):
                checked.append(found)
            elif isinstance(found, BaseException) and not _is_about_one_job(found):
                raise found
    took_effect = await gateway.record_all(checked, caller)
    changed = {event.job: None for event, did in zip(checked, took_effect, strict=True) if did}

    unchanged = []
    for job in (job for job in jobs if job.id not in changed):
        try:
            if await _change(gateway, job, changes, caller):
                changed[job.id] = None
            else:
                unchanged.append(Unchanged(id=job.id, code="already", message="it is as you ask already"))
        except Refusal as refusal:
            if not _is_about_one_job(refusal):
                raise
            unchanged.append(_left(job, refusal))
    return BulkResult(changed=tuple(changed), unchanged=tuple(unchanged))


async def _change(
    gateway: Gateway, job: Job, changes: dict[str, Any], caller: Caller
) -> Updated | Extended | None:
    """The event that took effect, if one was needed."""
    for _ in range(_TRIES):
        # Extensions take turns, or each would be granted the same rest of a budget.
        async with gateway.extending if job.stage is Stage.PLACED else nullcontext():
            event = await updating.event_for(gateway, job, changes)
            if event is None or await gateway.record(event, caller):
                return event
    raise Refusal(409, "not_waiting", f"Something else keeps changing {job.id}. Ask again.")


def _left(job: Job, refusal: Refusal) -> Unchanged:
    if job.outcome:
        return Unchanged(id=job.id, code="ended", message=f"it has ended as {job.outcome}")
    # Without its id, the jobs that are left for one reason share their words.
    message = refusal.details.detail.replace(job.id, "the job").removesuffix(".")
    return Unchanged(id=job.id, code="not_waiting", message=message[0].lower() + message[1:])


def _is_about_one_job(error: BaseException) -> bool:
    return isinstance(error, Refusal) and error.details.status == 409
