"""Keeps the last checkpoint of a job that did not succeed."""

from fabric_jobs.storage import Store, checkpoints
from fabric_schemas.events.jobs import KeptCheckpoint
from fabric_schemas.records import Job


def keep_checkpoint(store: Store, job: Job, until_ms: int) -> KeptCheckpoint | None:
    if job.run.exit and job.run.exit.checkpoint_bytes is not None:
        return KeptCheckpoint(size_bytes=job.run.exit.checkpoint_bytes, until_ms=until_ms)
    kept = checkpoints.keep(store, job.id, len(job.runs), job.spec.size, until_ms, job.spec.resume)
    return KeptCheckpoint(size_bytes=kept.snapshot.size_bytes, until_ms=kept.until_ms) if kept else None
