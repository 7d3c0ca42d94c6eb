"""The last checkpoint of a job that did not succeed: keeping it, and telling when its time is over."""

from fabric_jobs.storage import Store, checkpoints
from fabric_jobs.storage.layout import CHECKPOINTS
from fabric_schemas.events.jobs import KeptCheckpoint
from fabric_schemas.records import Job


def keep_checkpoint(store: Store, job: Job, until_ms: int) -> KeptCheckpoint | None:
    if job.run.exit and job.run.exit.checkpoint_bytes is not None:
        return KeptCheckpoint(size_bytes=job.run.exit.checkpoint_bytes, until_ms=until_ms)
    kept = checkpoints.keep(store, job.id, len(job.runs), job.spec.replicas, until_ms, job.spec.resume)
    return KeptCheckpoint(size_bytes=kept.snapshot.size_bytes, until_ms=kept.until_ms) if kept else None


def expired(store: Store, now_ms: int) -> list[str]:
    """The jobs with checkpoints that no promise keeps, of which some may still be live."""
    jobs = {key.split("/")[1] for key, _ in store.walk(CHECKPOINTS)}
    return [
        job for job in jobs if (kept := checkpoints.read_kept(store, job)) is None or kept.until_ms < now_ms
    ]
