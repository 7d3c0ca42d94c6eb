"""What in Fabric's store is past its time, needed or not. What the log does not know is left alone."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable

from pydantic import ValidationError

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.runtime import job_faults
from fabric_jobs.storage import Refused, Store
from fabric_jobs.storage.checkpoints import read_kept
from fabric_jobs.storage.layout import CHECKPOINTS, RESULTS, SOURCES, checkpoint_prefix
from fabric_jobs.storage.locations import key_within
from fabric_jobs.storage.source_uses import read_uses
from fabric_schemas.api.gc import Expired
from fabric_schemas.manifest import MANIFEST_NAME
from fabric_schemas.records import Job
from fabric_schemas.units import format_duration, format_time


async def expired_sources(gateway: Gateway, now_ms: int) -> AsyncIterator[Expired]:
    if (keep_ms := gateway.state.config.retention.sources_ms) is None:
        return
    uses = await asyncio.to_thread(read_uses, gateway.store)
    for archive, size_bytes in await asyncio.to_thread(lambda: sorted(gateway.store.walk(SOURCES))):
        if (unused_ms := now_ms - max(uses.get(archive, [now_ms]))) > keep_ms:
            why = f"unused for {format_duration(unused_ms)}; retention.sources is {format_duration(keep_ms)}"
            yield Expired(kind="source", place="store", path=archive, size_bytes=size_bytes, why=why)


async def expired_checkpoints(gateway: Gateway, now_ms: int) -> AsyncIterator[Expired]:
    sizes = await asyncio.to_thread(_checkpoint_sizes, gateway.store)
    async for job in _ended(gateway, sizes):
        try:
            stored = None if job.checkpoint else await asyncio.to_thread(read_kept, gateway.store, job.id)
        except (ValidationError, Refused) as error:
            # A pod can write there, and must not keep everything else from being collected.
            job_faults.report("gateway", job.id, error)
            continue
        kept = job.checkpoint or stored
        if kept is None or kept.until_ms < now_ms:
            yield Expired(
                kind="checkpoint",
                place="store",
                path=checkpoint_prefix(job.id),
                size_bytes=sizes[job.id],
                why=f"kept until {format_time(kept.until_ms)}"
                if kept
                else "its job ended without keeping it",
                job=job.id,
            )


async def expired_results(gateway: Gateway, now_ms: int) -> AsyncIterator[Expired]:
    if (keep_ms := gateway.state.config.retention.results_ms) is None:
        return
    store = gateway.store
    sizes, inner_jobs = await asyncio.to_thread(_result_sizes, store)
    # A folder in which another job was told to put its results is that user's own location.
    taken = set()
    async for job in _ended(gateway, inner_jobs):
        taken.add("/".join((await _results_key(store, job)).split("/")[:3]))
    async for job in _ended(gateway, {folder.rpartition("/")[2] for folder in sizes}):
        folder, age_ms = f"{RESULTS}/{job.team}/{job.id}", now_ms - job.since_ms
        if age_ms > keep_ms and folder not in taken and folder == await _results_key(store, job):
            why = f"ended {format_duration(age_ms)} ago; retention.results is {format_duration(keep_ms)}"
            yield Expired(
                kind="results", place="store", path=folder, size_bytes=sizes[folder], why=why, job=job.id
            )


async def _ended(gateway: Gateway, ids: Iterable[str]) -> AsyncIterator[Job]:
    async for job in gateway.view.each(ids):
        if job.phase.is_final:
            yield job


async def _results_key(store: Store, job: Job) -> str:
    return (job.accepted and await asyncio.to_thread(key_within, store.root, job.accepted.outputs)) or ""


def _checkpoint_sizes(store: Store) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for key, size_bytes in store.walk(CHECKPOINTS):
        sizes[key.split("/")[1]] += size_bytes
    return sizes


def _result_sizes(store: Store) -> tuple[Counter[str], set[str]]:
    """Of each `results/<team>/<job>`; and the names of deeper folders that hold a manifest."""
    sizes: Counter[str] = Counter()
    inner = set()
    for key, size_bytes in store.walk(RESULTS):
        steps = key.split("/")
        if len(steps) > 3:
            sizes["/".join(steps[:3])] += size_bytes
        if len(steps) > 4 and steps[-1] == MANIFEST_NAME:
            inner.add(steps[-2])
    return sizes, inner
