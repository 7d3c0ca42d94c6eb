"""New work: submit it, check it first, or run it again."""

import asyncio
from contextlib import suppress
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from fabric_jobs.gateway import submitting
from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Document, Live, NamedJob, Team, body_of
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.history import request_of
from fabric_jobs.gateway.limits import bounded
from fabric_jobs.storage import StorageError, Store
from fabric_jobs.storage.source_uses import claim
from fabric_jobs.storage.sources import MAX_SOURCE_BYTES, SourceError, archive_name, inspect_archive
from fabric_jobs.storage.store import chunks_of
from fabric_schemas.api.jobs import CheckResult, StoredSource, Submission
from fabric_schemas.files.job import JobFile, validate_job
from fabric_schemas.files.sweeps import expand_sweep
from fabric_schemas.problems import CheckAnswer, CheckQuestion
from fabric_schemas.records import Job
from fabric_schemas.units import format_time
from fabric_schemas.workload import REQUEST_KEY

router = APIRouter(prefix="/v1", tags=["submissions"])

Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=1000, description="In one team, a key makes only one job."),
]
Traceparent = Annotated[str | None, Header(description="The job's trace continues this one.")]
Resume = Annotated[bool, Query(description="Start from its last checkpoint, and not from the beginning.")]

_SENT_BEFORE: dict[int | str, dict[str, object]] = {
    200: {"model": Submission, "description": "The key was sent before, and nothing was recorded."}
}
_ARCHIVE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_CHECK_PATIENCE_S = 30
_UNFORESEEN = "at least for admission's decision, which cannot be foreseen now"


@router.post("/jobs", status_code=201, responses=_SENT_BEFORE, openapi_extra=body_of(JobFile))
async def submit(
    body: Document,
    gateway: Live,
    caller: Anyone,
    response: Response,
    key: Key = None,
    traceparent: Traceparent = None,
) -> Submission:
    """Submit a job or a sweep. The answer comes once it is in the log, before preflight has seen it."""
    request = await submitting.draft(gateway, validate_job(body), caller, key=key, traceparent=traceparent)
    return _answered(await submitting.submit(gateway, request, caller), response)


@router.post("/jobs/{job}/rerun", status_code=201, responses=_SENT_BEFORE)
async def rerun(
    job: NamedJob, gateway: Live, caller: Anyone, response: Response, key: Key = None, resume: Resume = False
) -> Submission:
    """Submit a job again, with the same source archive and image digest. Its deadline stays behind."""
    require_change(caller, job.team, "rerun")
    changes = {
        "deadline_ms": None,
        "resume": _holder_of_checkpoint(job, gateway.now_ms()) if resume else None,
    }
    if REQUEST_KEY in (first := await request_of(gateway, job)):
        raise Refusal(409, "is_a_workload", f"{job.id} is a Kubernetes workload. Create that again instead.")
    again = validate_job(first).model_copy(update=changes)
    original = job.id if job.accepted else None
    request = await submitting.draft(
        gateway, again, caller, key=key, rerun_of=original, by_tenant=job.by_tenant
    )
    if request.missing:
        await _claim_source(gateway, job)
    return _answered(await submitting.submit(gateway, request, caller), response)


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


@router.post("/checks", openapi_extra=body_of(JobFile))
async def check(body: Document, gateway: Live, caller: Anyone, manifests: bool = False) -> CheckResult:
    """Run preflight and estimate the start. Nothing is recorded. A sweep is checked by its first job."""
    job = validate_job(body)
    team = submitting.team_for(gateway.state, caller, job.team)
    gateway.spend(team)
    first = expand_sweep(await submitting.with_whole_ids(gateway, job, caller))[0]
    question = CheckQuestion(
        submitter=caller.name,
        team=team,
        request=first.to_request() | {"team": team},
        by_tenant=not caller.is_operator,
        manifests=manifests,
    )
    answer = await gateway.service.ask("preflight", "check", question, CheckAnswer, _CHECK_PATIENCE_S)
    if answer.spec is None:
        return CheckResult(ok=False, **dict(answer))
    advice = await gateway.advice.preview(team, answer.spec, caller.name, first.name or "")
    if advice.unavailable:
        # Without a `waits_for`, clients say that the job would start now.
        return CheckResult(ok=True, waits_for=_UNFORESEEN, no_estimate=advice.unavailable, **dict(answer))
    waits_for = advice.reason.message if advice.reason else None
    return CheckResult(ok=True, waits_for=waits_for, **dict(answer), **dict(advice.outlook))


@router.put("/sources", openapi_extra={"requestBody": _ARCHIVE})
async def upload_source(request: Request, gateway: Live, caller: Anyone, team: Team = None) -> StoredSource:
    """Store a gzipped tar, for a job to name as `source: {archive: DIGEST}`."""
    team = submitting.team_for(gateway.state, caller, team)
    gateway.spend(team)
    with TemporaryFile() as file:
        async for chunk in bounded(request.stream(), MAX_SOURCE_BYTES):
            file.write(chunk)
        # Preflight rejects the job of a team that does not exist, and nothing is kept for one.
        store = gateway.store if team in gateway.state.config.teams else None
        keep = partial(_keep, file, team, store, gateway.now_ms())
        return await gateway.in_thread(team, gateway.store.root, keep, patience_s=None)


def _keep(file: IO[bytes], team: str, store: Store | None, now_ms: int) -> StoredSource:
    file.seek(0)
    try:
        archive = inspect_archive(file)
    except SourceError as error:
        raise Refusal(422, "bad_source", f"The source cannot be used: {error}") from None
    name = archive_name(team, archive.digest)
    if store and not claim(store, name, now_ms):
        file.seek(0)
        store.write(name, chunks_of(file))  # type: ignore[arg-type]
        store.sync([name])
    return StoredSource(digest=archive.digest, files=archive.files, size_bytes=archive.size_bytes)


def _answered(submission: Submission, response: Response) -> Submission:
    response.status_code = 201 if submission.created else 200
    response.headers["Location"] = f"/v1/{'sweeps' if submission.jobs else 'jobs'}/{submission.id}"
    return submission
