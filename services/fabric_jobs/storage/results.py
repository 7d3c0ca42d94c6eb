"""Reading what a job left: its manifest and its logs."""

from contextlib import suppress

from pydantic import ValidationError

from fabric_jobs.storage.errors import Missing, Refused
from fabric_jobs.storage.layout import Replica, results_prefix
from fabric_jobs.storage.locations import open_store
from fabric_jobs.storage.store import Store
from fabric_schemas.manifest import MANIFEST_NAME, MAX_MANIFEST_BYTES, Manifest, log_path


def read_manifest(results: Store) -> Manifest:
    try:
        return Manifest.model_validate_json(results.read_within(MANIFEST_NAME, MAX_MANIFEST_BYTES))
    except ValidationError as error:
        raise Refused(results.url(MANIFEST_NAME), "is not a manifest that Fabric wrote") from error


def read_stored_log(
    staging: Store, results: str | None, replica: Replica, offset: int, limit: int
) -> bytes | None:
    """Up to `limit` bytes of a finished replica's log, or None if no store has it.

    The staged copy is removed only after the published one exists, so one of the two reads finds it.
    """
    published = open_store(results or staging.url(results_prefix(replica.job)))
    for store, key in ((staging, replica.log), (published, log_path(replica.run, replica.replica))):
        with suppress(Missing):
            if (size_bytes := store.size(key)) is not None:
                return next(store.stream(key, offset), b"")[:limit] if offset < size_bytes else b""
    return None
