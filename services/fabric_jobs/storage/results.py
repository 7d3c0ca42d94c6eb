"""Reading what a job left: its manifest and its logs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from pydantic import ValidationError

from fabric_jobs.storage.errors import Missing, Refused
from fabric_jobs.storage.layout import Replica, results_prefix
from fabric_jobs.storage.locations import open_store, real_location
from fabric_jobs.storage.store import Store
from fabric_schemas.manifest import MANIFEST_NAME, MAX_MANIFEST_BYTES, Manifest, log_path
from fabric_schemas.records import Job
from fabric_schemas.tail import BLOCK_BYTES, start_of_tail

_Result = TypeVar("_Result")


def results_folder(staging: Store, job: Job) -> str:
    return job.spec.outputs or staging.url(results_prefix(job.id))


def open_results(location: str, *, by_tenant: bool) -> Store:
    """Blocks. Preflight resolved the links in a tenant's, so any there now would lead a service elsewhere."""
    if by_tenant and real_location(location) != location:
        raise Refused(location, "is reached through a link, which Fabric does not follow")
    return open_store(location)


def read_manifest(results: Store) -> Manifest:
    try:
        return Manifest.model_validate_json(results.read_within(MANIFEST_NAME, MAX_MANIFEST_BYTES))
    except ValidationError as error:
        raise Refused(results.url(MANIFEST_NAME), "is not a manifest that Fabric wrote") from error


def read_stored_log(staging: Store, job: Job, replica: Replica, offset: int, limit: int) -> bytes | None:
    """Up to `limit` bytes of a finished replica's log, or None if no store has it."""

    def read(store: Store, key: str) -> bytes | None:
        with suppress(Missing):
            if (size_bytes := store.size(key)) is not None:
                return next(store.stream(key, offset), b"")[:limit] if offset < size_bytes else b""
        return None

    return _of_stored_log(staging, job, replica, read)


def find_stored_tail(staging: Store, job: Job, replica: Replica, lines: int) -> int | None:
    """Where the last lines of a finished replica's log start."""
    return _of_stored_log(staging, job, replica, partial(start_of_stored_tail, lines=lines))


def start_of_stored_tail(store: Store, key: str, lines: int) -> int | None:
    def read(offset: int) -> bytes:
        block = b""
        for chunk in store.stream(key, offset):
            if len(block := block + chunk) >= BLOCK_BYTES:
                break
        return block

    with suppress(Missing):
        if (size_bytes := store.size(key)) is not None:
            return start_of_tail(read, size_bytes, lines)
    return None


def _of_stored_log(
    staging: Store, job: Job, replica: Replica, read: Callable[[Store, str], _Result | None]
) -> _Result | None:
    """The staged copy is removed only after the published one exists, so one of the two reads finds it."""
    if (staged := read(staging, replica.log)) is not None:
        return staged
    published = open_results(results_folder(staging, job), by_tenant=job.by_tenant)
    return read(published, log_path(replica.run, replica.replica))
