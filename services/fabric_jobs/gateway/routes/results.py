"""A job's published results, for people who cannot reach the store themselves."""

from collections.abc import AsyncIterator
from functools import lru_cache, partial

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from fabric_jobs.gateway.access import require_read
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live, NamedJob
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.storage import Missing, Store, open_store
from fabric_jobs.storage.results import open_results, read_manifest
from fabric_jobs.storage.trees import escaped_key
from fabric_schemas.api.access import Caller
from fabric_schemas.manifest import MANIFEST_NAME, Manifest
from fabric_schemas.records import Job

router = APIRouter(prefix="/v1", tags=["jobs"])

BYTES = "application/octet-stream"
# A job wrote these bytes, so a browser must save them and never show them.
AS_A_FILE = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}


@router.get("/jobs/{job}/manifest")
async def manifest(job: NamedJob, gateway: Live, caller: Anyone) -> Manifest:
    """Every file of the job's results, with its size and SHA-256."""
    results = await _results(gateway, job, caller)
    try:
        return await gateway.in_thread(job.team, results.root, partial(_manifest, results.root, job.id))
    except Missing as error:
        raise _gone(error) from None


@router.get(
    "/jobs/{job}/files/{path:path}",
    response_class=StreamingResponse,
    responses={200: {"content": {BYTES: {}}}},
)
async def file(job: NamedJob, gateway: Live, caller: Anyone, path: str) -> StreamingResponse:
    """One file that the manifest lists. A path with a line break is asked for as `escaped/<its SHA-256>`."""
    results = await _results(gateway, job, caller)
    try:
        listed = await gateway.in_thread(job.team, results.root, partial(_listed, results.root, job.id))
        if (key := listed.get(path)) is None:
            raise Refusal(404, "no_such_file", f"The manifest of {job.id} does not list that file.")
        read = partial(gateway.in_thread, job.team, results.root, partial(next, results.stream(key), b""))
        first = await read()  # while a failure can still be the status
    except Missing as error:
        raise _gone(error) from None

    async def chunks(chunk: bytes) -> AsyncIterator[bytes]:
        while chunk:
            yield chunk
            chunk = await read()

    return StreamingResponse(chunks(first), media_type=BYTES, headers=AS_A_FILE)


async def _results(gateway: Gateway, job: Job, caller: Caller) -> Store:
    require_read(caller, job.team, "results")
    if job.publication:
        folder = job.publication.manifest.removesuffix(f"/{MANIFEST_NAME}")
        return await gateway.in_thread(
            job.team, folder, partial(open_results, folder, by_tenant=job.by_tenant)
        )
    advice = "Nothing was published." if job.phase.is_final else f"`fabctl wait {job.id}` waits for them."
    raise Refusal(409, "no_results", f"{job.id} has no results: its phase is {job.phase}. {advice}")


def _manifest(folder: str, job: str) -> Manifest:
    if (found := read_manifest(open_store(folder))).job != job:
        raise Missing(folder, "another job's results are in its place")
    return found


@lru_cache(maxsize=8)
def _listed(folder: str, job: str) -> dict[str, str]:
    """Where each file is. A manifest never changes, and a download asks for its files one after another."""
    files = _manifest(folder, job).everything
    keys = {file.path: file.key for file in files}
    keys |= {file.path: keys.get(file.link_to, file.key) for file in files if file.link_to}
    return keys | {escaped_key(path): key for path, key in keys.items() if "\n" in path}


def _gone(error: Missing) -> Refusal:
    return Refusal(410, "results_gone", f"{error.location} was published, and has since been removed.")
