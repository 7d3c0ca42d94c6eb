"""New work: submit it, or check it first."""

from collections.abc import Container
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Annotated

from fastapi import APIRouter, Header, Request, Response

from fabric_jobs.gateway import submitting
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Document, Live, Team, body_of
from fabric_jobs.gateway.earlier_jobs import with_whole_ids
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.limits import bounded
from fabric_jobs.storage import Store
from fabric_jobs.storage.source_uses import claim
from fabric_jobs.storage.sources import MAX_SOURCE_BYTES, SourceError, archive_name, inspect_archive
from fabric_jobs.storage.store import chunks_of
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import CheckResult, StoredSource, Submission
from fabric_schemas.files.job import JobFile, earlier_jobs_in
from fabric_schemas.files.pipeline import Pipeline, validate_request
from fabric_schemas.files.sweeps import expand_sweep
from fabric_schemas.problems import CheckAnswer, CheckQuestion

router = APIRouter(prefix="/v1", tags=["submissions"])

Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", max_length=1000, description="In one team, a key makes only one job."),
]
Traceparent = Annotated[str | None, Header(description="The job's trace continues this one.")]

SENT_BEFORE: dict[int | str, dict[str, object]] = {
    200: {"model": Submission, "description": "The key was sent before, and nothing was recorded."}
}
_ARCHIVE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_CHECK_PATIENCE_S = 30
_UNFORESEEN = "at least for admission's decision, which cannot be foreseen now"


@router.post("/jobs", status_code=201, responses=SENT_BEFORE, openapi_extra=body_of(JobFile))
async def submit(
    body: Document,
    gateway: Live,
    caller: Anyone,
    response: Response,
    key: Key = None,
    traceparent: Traceparent = None,
) -> Submission:
    """Submit a job, a sweep or a pipeline. The answer comes once it is in the log, before preflight."""
    request = await submitting.draft(
        gateway, validate_request(body), caller, key=key, traceparent=traceparent
    )
    return answered(await submitting.submit(gateway, request, caller), response)


@router.post("/checks", openapi_extra=body_of(JobFile))
async def check(body: Document, gateway: Live, caller: Anyone, manifests: bool = False) -> CheckResult:
    """Run preflight and estimate the start. Nothing is recorded. A sweep is checked by its first job."""
    request = validate_request(body)
    team = submitting.team_for(gateway.state, caller, request.team)
    steps, results = dict(submitting.steps_of(request)), {}
    gateway.spend(team, len(steps))
    for step, job in steps.items():
        submitting.require_rules(gateway.state, job)
        alone = await with_whole_ids(gateway, _without(job, steps), caller, {})
        results[step] = await _check(gateway, expand_sweep(alone)[0], team, caller, manifests)
    return _combined(results) if isinstance(request, Pipeline) else results[""]


def _without(job: JobFile, steps: Container[str]) -> JobFile:
    """Other steps have no jobs yet, so there is nothing to check of them."""
    inputs = {
        name: place
        for name, place in job.inputs.items()
        if not any(each in steps for each in earlier_jobs_in({"inputs": {name: place}}))
    }
    return job.model_copy(
        update={"after": tuple(each for each in job.after if each not in steps), "inputs": inputs}
    )


def _combined(results: dict[str, CheckResult]) -> CheckResult:
    """With the outlook of the first step, or else the first that could not be checked."""
    problems = (
        problem.model_copy(update={"message": f"step {step}: {problem.message}"})
        for step, result in results.items()
        for problem in result.problems
    )
    notes = (f"step {step}: {note}" for step, result in results.items() for note in result.notes)
    first = min(results.values(), key=lambda result: result.ok)
    return first.model_copy(update={"problems": tuple(problems), "notes": tuple(notes)})


async def _check(gateway: Gateway, first: JobFile, team: str, caller: Caller, manifests: bool) -> CheckResult:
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


def answered(submission: Submission, response: Response) -> Submission:
    response.status_code = 201 if submission.created else 200
    response.headers["Location"] = f"/v1/{'sweeps' if submission.jobs else 'jobs'}/{submission.id}"
    return submission
