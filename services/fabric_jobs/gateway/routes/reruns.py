"""Running a job, a sweep or a pipeline again, as it was or with changes."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fabric_jobs.gateway import repairs, submitting
from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.deps import Anyone, Changes, Live
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.routes.submissions import SENT_BEFORE, Key, answered
from fabric_schemas.api.jobs import Submission
from fabric_schemas.files.job import JobFile
from fabric_schemas.files.overrides import overridden
from fabric_schemas.records import Job
from fabric_schemas.units import format_time

router = APIRouter(prefix="/v1/jobs/{job}", tags=["submissions"])

Resume = Annotated[bool, Query(description="Start from its last checkpoint, and not from the beginning.")]

_OVERRIDES = {
    "requestBody": {
        "description": "Keys of a job file, merged into the original's. Null removes one.",
        "content": {"application/json": {"schema": {"type": "object"}}},
    }
}
_KEPT = ("team", "source", "image", "sweep", "resume")
_NOTHING_FAILED: dict[int | str, dict[str, object]] = {
    200: {"model": Submission, "description": "Nothing is left to repair."}
}


@router.post("/rerun", status_code=201, responses=SENT_BEFORE, openapi_extra=_OVERRIDES)
async def rerun(
    job: str,
    changes: Changes,
    gateway: Live,
    caller: Anyone,
    response: Response,
    key: Key = None,
    resume: Resume = False,
) -> Submission:
    """Submit a job or a sweep again, with the same source archive and image digest, and no deadline."""

    def change(old: Job, request: dict[str, Any]) -> JobFile:
        return _changed(request, changes, _holder_of_checkpoint(old, gateway.now_ms()) if resume else None)

    name = await gateway.find(job)
    if await gateway.view.members(name):
        return answered(await repairs.rerun_group(gateway, name, caller, key, change), response)
    old = await gateway.job(name)
    require_change(caller, old.team, "rerun")
    # First, since the checkpoint that a rerun needed may be gone by the time that it is repeated.
    if key and (earlier := await submitting.sent_before(gateway, old.team, key)):
        return answered(earlier, response)
    again = change(old, await repairs.request_again(gateway, old))
    request = await submitting.draft(
        gateway, again, caller, key=key, rerun_of=old.id if old.accepted else None, by_tenant=old.by_tenant
    )
    if request.missing:
        await repairs.claim_source(gateway, old)
    return answered(await submitting.submit(gateway, request, caller), response)


@router.post("/repair", status_code=201, responses=_NOTHING_FAILED, openapi_extra=_OVERRIDES)
async def repair(
    job: str, changes: Changes, gateway: Live, caller: Anyone, response: Response, resume: Resume = False
) -> Submission:
    """Run again what failed of a job, a sweep or a pipeline, and all that came after it."""

    def change(old: Job, request: dict[str, Any]) -> JobFile:
        has_checkpoint = resume and old.checkpoint and gateway.now_ms() <= old.checkpoint.until_ms
        return _changed(request, changes, old.id if has_checkpoint else None)

    await gateway.catch_up()
    name = await gateway.find(job)
    if not await gateway.view.members(name):
        await gateway.job(name)  # refuses an id that only starts like one
    made = await repairs.repair(gateway, name, caller, change)
    response.status_code = 201 if made.created else 200
    return made


def _changed(request: dict[str, Any], changes: dict[str, Any], resume: str | None) -> JobFile:
    original = overridden(request, {"deadline": None, "resume": resume})
    again = overridden(original.to_request(), changes)
    if kept := next((key for key in _KEPT if getattr(again, key) != getattr(original, key)), None):
        raise Refusal(422, "invalid", f"A rerun cannot change `{kept}`. Submit a new job for that.")
    return again


def _holder_of_checkpoint(job: Job, now_ms: int) -> str:
    if not job.phase.is_final:
        raise Refusal(
            409, "not_ended", f"{job.id} is still {job.phase}. `fabctl wait {job.id}` waits for its end."
        )
    if job.checkpoint and now_ms <= job.checkpoint.until_ms:
        return job.id
    if job.checkpoint:
        cause = f"The checkpoint of {job.id} was kept until {format_time(job.checkpoint.until_ms)}"
    elif job.outcome == "succeeded":
        cause = f"{job.id} succeeded, so its checkpoint was not kept"
    elif job.accepted and job.spec.resume:
        return job.spec.resume  # it ended before it had taken that one over
    else:
        cause = f"{job.id} left nothing in FABRIC_CHECKPOINT_DIR"
    raise Refusal(409, "no_checkpoint", f"{cause}. Without `--resume` it runs from the beginning.")
