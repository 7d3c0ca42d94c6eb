"""Keeps a job from being accepted on results that retention has taken, or is taking. Calls block."""

from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.storage import open_store
from fabric_jobs.storage.deletions import check_not_being_deleted
from fabric_jobs.storage.locations import key_within
from fabric_schemas.manifest import MANIFEST_NAME


def check_not_expiring(store: str, location: str) -> None:
    if key := key_within(store, location):
        check_not_being_deleted(open_store(store), key)


def check_results_kept(store: str, results: str) -> None:
    check_not_expiring(store, results)
    if key_within(store, results) and open_store(results).size(MANIFEST_NAME) is None:
        raise Refused("Fabric's store no longer has them: run that job again, or leave it out of this one")
