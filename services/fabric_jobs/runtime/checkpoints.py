"""Checkpoints of the state, so that a start reads only the end of the log, on any machine.

    state/<projection>/v1/<sequence>.jsonl.gz

The lines are a header, the tables (`state.saved`), the parts that the service added, and then lists of jobs.
A checkpoint is a cache, and is used only on the log that it was made from. A release that must change the
format writes under another version, and goes on reading this one.
"""

import asyncio
import contextlib
import copy
import gc
import gzip
import io
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

import structlog
from pydantic import TypeAdapter

from fabric_jobs.runtime import history
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.runtime.telemetry import Troubles
from fabric_jobs.runtime.verdicts import Chain
from fabric_jobs.state import State
from fabric_jobs.state.facts import RECORD
from fabric_jobs.state.projections import Projection
from fabric_jobs.state.saved import restore_tables, save_tables
from fabric_jobs.storage import Missing, StorageError, Store
from fabric_schemas.records import Job

PREFIX = "state"
_SUFFIX = ".jsonl.gz"
_CHECK_EVERY_S = 1.0
_JOBS_TO_A_LINE = 100
_KEPT = 2

Captures = dict[str, Callable[[], bytes]]

log = structlog.get_logger()


@dataclass
class _Header:
    chain: Chain
    fingerprint: str
    """Of the log's message at the chain's position."""
    parts: list[str]


class Loaded(NamedTuple):
    state: State
    chain: Chain
    parts: dict[str, bytes]


_HEADER = TypeAdapter(_Header)
_JOBS = TypeAdapter(list[Job])


async def load(
    bus: Bus, settings: Settings, projection: Projection, *, or_else: Sequence[Projection] = ()
) -> Loaded:
    """From the newest checkpoint that can be used, or else empty. Those of `or_else` will do as well."""
    extent, store = await bus.extent(), bus.archive.store
    try:
        found = [
            (position, _key(each, position))
            for each in (projection, *or_else)
            if extent.last >= settings.snapshot_every
            for position in await asyncio.to_thread(_positions, store, each)
            if position <= extent.last
        ]
        for _, key in sorted(found, reverse=True):
            if loaded := await _read(bus, key, projection):
                log.info("checkpoint_loaded", key=key, jobs=len(loaded.state.jobs))
                return loaded
    except StorageError as error:
        if extent.first > 1:
            raise LogUnavailable(f"no checkpoint can be read ({error}): check FABRIC_STORE") from None
        log.warning("checkpoints_unreachable", error=str(error))
    return Loaded(State(projection), Chain(), {})


async def _read(bus: Bus, key: str, projection: Projection) -> Loaded | None:
    try:
        whole = await asyncio.to_thread(lambda: gzip.decompress(bus.archive.store.read(key)))
        head, tables, *rest = whole.split(b"\n")
        del whole
        header, jobs = _HEADER.validate_json(head), []
        if header.fingerprint != await _fingerprint(bus, header.chain.position):
            return None
        # Nothing that is loaded is garbage, and looking for some would take most of the time.
        gc.disable()
        for line in rest[len(header.parts) :]:
            jobs += _JOBS.validate_json(line)
            await asyncio.sleep(0)
        state = State(projection)
        restore_tables(state, tables, jobs)
        return Loaded(state, header.chain, dict(zip(header.parts, rest, strict=False)))
    except (Missing, gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError) as error:
        log.warning("checkpoint_unreadable", key=key, error=repr(error)[:500])
        return None
    finally:
        gc.enable()


class Checkpointer:
    def __init__(self, bus: Bus, state: State, chain: Chain, troubles: Troubles) -> None:
        self.captures: Captures = {}
        self._bus, self._state, self._chain, self._troubles = bus, state, chain, troubles
        self._store = bus.archive.store
        self._saved = chain.position

    async def keep_saving(self, every: int) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            # With a long queue less often, so that each event bears the same small part of the cost.
            due_after = self._chain.position - max(every, 2 * len(self._state.jobs))
            if self._saved <= due_after:
                self._saved = self._chain.position
                try:
                    await self._save_unless_done(due_after)
                    self._troubles.pop("checkpoints", None)
                except (StorageError, LogUnavailable) as error:
                    log.warning("checkpoint_failed", error=str(error))
                    self._troubles["checkpoints"] = (
                        f"it cannot write checkpoints, so starts get slower: {error}"
                    )

    async def _save_unless_done(self, due_after: int) -> None:
        """Another instance may have saved the same projection."""
        projection = self._state.projection
        stored = await asyncio.to_thread(_positions, self._store, projection)
        last = (await self._bus.extent()).last
        usable = [position for position in stored if position <= last]
        if usable and usable[-1] > due_after:
            self._saved = usable[-1]
            return
        await self.save()
        for position in set(stored) - set(usable[1 - _KEPT :]):
            with contextlib.suppress(StorageError):
                await asyncio.to_thread(self._store.delete, _key(projection, position))

    async def save(self) -> None:
        """Save the state as it is now, while it goes on changing."""
        state = self._state
        chain = copy.deepcopy(self._chain)
        lines = [save_tables(state), *(each().replace(b"\n", b" ") for each in self.captures.values())]
        jobs = await _jobs_as_they_are(state)
        fingerprint = await _fingerprint(self._bus, chain.position)
        if fingerprint is None:
            raise LogUnavailable(f"the log no longer has the verdicts at {chain.position}")
        lines.insert(0, _HEADER.dump_json(_Header(chain, fingerprint, list(self.captures))))
        key = _key(state.projection, chain.position)
        # Two members of gzip read as one text.
        head = await asyncio.to_thread(gzip.compress, b"\n".join(lines), 1, mtime=0)
        await asyncio.to_thread(self._store.write, key, head + jobs)


async def _jobs_as_they_are(state: State) -> bytes:
    """Compressed a few at a time, to save memory. One that is about to change goes out of turn."""
    waiting, packed = dict(state.jobs), io.BytesIO()

    def rescue(job: Job) -> None:
        if waiting.pop(job.id, None):
            lines.write(b"\n[%b]" % RECORD.dump_json(job, exclude_defaults=True))

    with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=1, mtime=0) as lines:
        state.before_change = rescue
        try:
            while waiting:
                some = [waiting.popitem()[1] for _ in range(min(len(waiting), _JOBS_TO_A_LINE))]
                lines.write(b"\n" + _JOBS.dump_json(some, exclude_defaults=True))
                await asyncio.sleep(0)
        finally:
            state.before_change = None
    return packed.getvalue()


def _folder(projection: Projection) -> str:
    return f"{PREFIX}/{projection.name}/v1"


def _key(projection: Projection, position: int) -> str:
    return f"{_folder(projection)}/{position:012}{_SUFFIX}"


def _positions(store: Store, projection: Projection) -> list[int]:
    names = (key.rpartition("/")[2].removesuffix(_SUFFIX) for key, _ in store.walk(_folder(projection)))
    return sorted(int(name) for name in names if name.isdecimal())


async def _fingerprint(bus: Bus, sequence: int) -> str | None:
    found = await history.fetch(bus, sequence)
    return blake2b(found.payload, digest_size=16).hexdigest() if found else None
