"""Moves the old end of the log to the store, so that the stream stays small and nothing is forgotten."""

import asyncio
import contextlib
from datetime import datetime

from prometheus_client import Counter
from pydantic_core import from_json

from fabric_jobs.runtime import history
from fabric_jobs.runtime.archive import Stored, segment_of
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.runtime.service import Service
from fabric_jobs.storage import Refused, StorageError
from fabric_schemas import subjects

FAILURES = Counter("fabric_archive_failures", "Attempts to archive old events that failed.")

_LONGEST_PAUSE_S = 60


async def keep_archiving(service: Service, after_ms: int) -> None:
    while True:
        try:
            while await archive_oldest(service, service.now_ms() - after_ms):
                pass
            service.troubles.pop("archive", None)
        except (StorageError, LogUnavailable) as error:
            FAILURES.inc()
            service.log.warning("archive_failed", error=str(error))
            service.troubles["archive"] = f"it cannot archive old events, so the log grows: {error}"
        await asyncio.sleep(min(_LONGEST_PAUSE_S, 1 + after_ms / 1000))


async def archive_oldest(service: Service, before_ms: int) -> bool:
    """Archive the stream's first segment, if all of it is older than `before_ms` and has its verdict."""
    bus, state = service.bus, service.state
    segment = segment_of(max(1, (await bus.extent()).first))
    if segment.stop > state.sequence:
        return False
    if _time_ms(await history.fetch(bus, segment[-1])) > before_ms:
        return False
    page = await history.read_page(bus, after=segment.start - 1)
    if not page or page[-1].sequence < segment[-1]:
        raise LogUnavailable("a server that is behind gave only a part of the oldest events")
    messages = {stored.sequence: stored for stored in page if stored.sequence in segment}
    archive = bus.archive
    if await asyncio.to_thread(archive.store.size, archive.key(segment)) is None:
        await asyncio.to_thread(archive.write, segment, messages.values())
    if await asyncio.to_thread(archive.read, segment) != messages:
        raise Refused(
            archive.store.url(archive.key(segment)),
            "holds other events than this log's: move that archive away, or change FABRIC_STORE",
        )
    await bus.api(f"STREAM.PURGE.{subjects.STREAM}", {"seq": segment.stop})
    service.log.info("archived", first=segment.start, last=segment[-1])
    return True


def _time_ms(stored: Stored | None) -> int:
    with contextlib.suppress(ValueError, TypeError, KeyError):
        if stored:
            return round(datetime.fromisoformat(from_json(stored.payload)["time"]).timestamp() * 1000)
    return 0
