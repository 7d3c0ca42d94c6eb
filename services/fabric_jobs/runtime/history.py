"""Reading the log as it stands, wherever its events are: in the stream, or archived."""

import asyncio
import base64
from collections.abc import AsyncGenerator, AsyncIterator

from fabric_jobs.runtime.archive import SEGMENT_EVENTS, Stored
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.reader import Reader, archived_around
from fabric_jobs.runtime.verdicts import Chain, Verdicts, decode
from fabric_schemas import subjects

_NO_SUCH_MESSAGE = 10037
_BATCHES_TO_A_PAGE = 250


async def fetch(bus: Bus, sequence: int) -> Stored | None:
    """The message at one place in the log."""
    try:
        message = (await bus.api(f"STREAM.MSG.GET.{subjects.STREAM}", {"seq": sequence}))["message"]
    except LogUnavailable as error:
        if error.code != _NO_SUCH_MESSAGE:
            raise
        is_archived = 0 < sequence < (await bus.extent()).first
        return (await archived_around(bus, sequence)).get(sequence) if is_archived else None
    return Stored(sequence, message["subject"], base64.b64decode(message.get("data", "")))


async def read(
    bus: Bus, *, after: int = 0, subject: str = subjects.ALL_EVENTS, page_size: int | None = None
) -> AsyncIterator[Stored]:
    """The messages on a subject, in order, a page at a time."""
    while page := await read_page(bus, after=after, subject=subject, size=page_size):
        for stored in page:
            yield stored
        if len(page) < (page_size or SEGMENT_EVENTS):
            return
        after = page[-1].sequence


async def read_page(
    bus: Bus, *, after: int, subject: str = subjects.ALL_EVENTS, size: int | None = None
) -> list[Stored]:
    """This many messages, by default as many as a segment holds, or all that there are."""
    page: list[Stored] = []

    def keep(stored: Stored) -> None:
        if len(page) < (size or SEGMENT_EVENTS):
            page.append(stored)
        else:
            reader.exhausted.set()

    reader = Reader(bus, after, keep, subject)
    tasks = [asyncio.create_task(reader.consume()), asyncio.create_task(reader.exhausted.wait())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
    return page


async def read_verdicts(bus: Bus, after: int) -> AsyncGenerator[Verdicts, None]:
    """All on the events after a sequence. The first may be on earlier ones too."""
    if (chain := await _chain_before(bus, after)) is None:
        return
    subject = subjects.ALL_VERDICTS
    async for stored in read(bus, after=chain.position, subject=subject, page_size=_BATCHES_TO_A_PAGE):
        if (verdicts := chain.accept(stored)) and verdicts.through > after:
            yield verdicts


async def _chain_before(bus: Bus, sequence: int) -> Chain | None:
    """A batch stands behind the events that it is about, and names an earlier one that counts."""
    if not sequence:
        return Chain()
    async for stored in read(bus, after=sequence - 1, subject=subjects.ALL_VERDICTS, page_size=1):
        if batch := decode(stored):
            anchor = await fetch(bus, batch.anchor) if batch.anchor else None
            return Chain.at(anchor, counted) if anchor and (counted := decode(anchor)) else Chain()
    return None


async def read_newest(bus: Bus, subject: str) -> AsyncIterator[Stored]:
    """The messages on one literal subject, newest first, so that the archive is opened only if it must be."""
    first = (await bus.extent()).first
    for stored in reversed([each async for each in read(bus, after=max(0, first - 1), subject=subject)]):
        yield stored
    for sequence in range(first - 1, 0, -SEGMENT_EVENTS):
        for stored in reversed((await archived_around(bus, sequence)).values()):
            if stored.subject == subject and stored.sequence < first:
                yield stored
