"""Running a job again, as it was or with changes."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from fabric_jobs.gateway import submitting
from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Changes, Live, NamedJob
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.history import request_of
from fabric_jobs.gateway.routes.submissions import SENT_BEFORE, Key, answered
from fabric_jobs.storage import StorageError
from fabric_jobs.storage.source_uses import claim
from fabric_jobs.storage.sources import archive_name
from fabric_schemas.api.jobs import Submission
from fabric_schemas.files.job import JobFile
from fabric_schemas.files.overrides import overridden
from fabric_schemas.records import Job
from fabric_schemas.units import format_time
from fabric_schemas.workload import REQUEST_KEY

router = APIRouter(prefix="/v1", tags=["submissions"])

Resume = Annotated[bool, Query(description="Start from its last checkpoint, and not from the beginning.")]

_OVERRIDES = {
    "description": "Keys of a job file, merged into the original's. Null removes one.",
    "content": {"application/json": {"schema": {"type": "object"}}},
}
_KEPT = ("team", "source", "image", "sweep", "resume")


@router.post(
    "/jobs/{job}/rerun", status_code=201, responses=SENT_BEFORE, openapi_extra={"requestBody": _OVERRIDES}
)
async def rerun(
    job: NamedJob,
    changes: Changes,
    gateway: Live,
    caller: Anyone,
    response: Response,
    key: Key = None,
    resume: Resume = False,
) -> Submission:
    """Submit a job again, with the same source archive and image digest. Its deadline stays behind."""
    require_change(caller, job.team, "rerun")
    # First, since the checkpoint that a rerun needed may be gone by the time that it is repeated.
    if key and (earlier := await submitting.sent_before(gateway, job.team, key)):
        return answered(earlier, response)
    holder = _holder_of_checkpoint(job, gateway.now_ms()) if resume else None
    again = await request_again(gateway, job, changes, holder)
    original = job.id if job.accepted else None
    request = await submitting.draft(
        gateway, again, caller, key=key, rerun_of=original, by_tenant=job.by_tenant
    )
    if request.missing:
        await _claim_source(gateway, job)
    return answered(await submitting.submit(gateway, request, caller), response)


async def request_again(gateway: Gateway, job: Job, changes: dict[str, Any], resume: str | None) -> JobFile:
    if REQUEST_KEY in (first := await request_of(gateway, job)):
        raise Refusal(409, "is_a_workload", f"{job.id} is a Kubernetes workload. Create that again instead.")
    original = overridden(first, {"deadline": None, "resume": resume})
    again = overridden(original.to_request(), changes)
    if kept := next((key for key in _KEPT if getattr(again, key) != getattr(original, key)), None):
        raise Refusal(422, "invalid", f"A rerun cannot change `{kept}`. Submit a new job for that.")
    return again


async def _claim_source(gateway: Gateway, job: Job) -> None:
    if not (source := job.accepted and job.accepted.source):
        return
    name = archive_name(job.team, source.digest)
    with suppress(StorageError):  # preflight waits for a store that is down
        if not await asyncio.to_thread(claim, gateway.store, name, gateway.now_ms()):
            fix = f"with `ref: {source.commit}`" if source.commit else "from its folder"
            cause = f"The source of {job.id} is no longer stored (see `retention.sources`)"
            raise Refusal(410, "source_gone", f"{cause}. Submit the job again, {fix}.")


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
