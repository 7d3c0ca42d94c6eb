"""An index: the rows of many volumes, sorted by id and cut into pages."""

import asyncio
import heapq
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice, takewhile
from operator import itemgetter
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from fabric_jobs.gateway.ended.bloom import PIECE_BYTES, BloomFilter
from fabric_jobs.gateway.ended.files import Files
from fabric_jobs.gateway.ended.summary import Summary
from fabric_jobs.gateway.ended.volumes import Row
from fabric_jobs.gateway.prefixes import request_id
from fabric_schemas.records import Phase

PAGE_ROWS = 2500

_id_of = itemgetter(0)


class Contents(BaseModel):
    parts: list[Summary]
    """The earlier indexes and the volumes that it was made from."""
    first_ids: list[str]
    """Of each page."""


async def write(files: Files, name: str, parts: Sequence[Summary], rows: Sequence[Row]) -> None:
    """`rows` are those of the volumes among `parts`. Memory holds one page of each index at a time."""
    if await asyncio.to_thread(files.is_written, _key(name, "contents")):
        return
    earlier = [part.name for part in parts if part.is_index]
    merged = heapq.merge(_sorted(rows), *(_all_rows(files, each) for each in earlier), key=_id_of)
    first_ids: list[str] = []
    # A page at a time, so that a long merge holds up no shutdown.
    while first := await asyncio.to_thread(_write_page, files, _key(name, len(first_ids)), merged):
        first_ids.append(first)
    await asyncio.to_thread(_write_filter, files, name, earlier, rows)
    contents = Contents(parts=list(parts), first_ids=first_ids)
    await asyncio.to_thread(files.write, _key(name, "contents"), [to_json(contents)])


async def read_contents(files: Files, name: str) -> Contents:
    return await files.read(_key(name, "contents"), Contents.model_validate_json)


def read_filter(files: Files, name: str, into: BloomFilter) -> None:
    """Blocks."""
    into.include(files.read_in_pieces(_key(name, "filter"), PIECE_BYTES))


async def starting_with(files: Files, name: str, start: str) -> AsyncIterator[list[Row]]:
    """The rows whose ids start this way, in order, a page at a time."""
    first_ids = (await read_contents(files, name)).first_ids
    for number in range(max(0, bisect_left(first_ids, start) - 1), len(first_ids)):
        if first_ids[number][: len(start)] > start:
            return
        page = await files.read(_key(name, number), from_json)
        found = takewhile(lambda row: row[0].startswith(start), page[bisect_left(page, start, key=_id_of) :])
        yield [Row(job, team, Phase(phase), sequence, volume) for job, team, phase, sequence, volume in found]


def _sorted(rows: Sequence[Row]) -> Iterator[Sequence[Any]]:
    yield from sorted(rows, key=_id_of)


def _all_rows(files: Files, name: str) -> Iterator[Sequence[Any]]:
    contents = Contents.model_validate_json(files.read_uncached(_key(name, "contents")))
    for number in range(len(contents.first_ids)):
        yield from from_json(files.read_uncached(_key(name, number)))


def _write_page(files: Files, key: str, rows: Iterator[Sequence[Any]]) -> str | None:
    """Gives its first id, or None if no row was left."""
    if not (page := list(islice(rows, PAGE_ROWS))):
        return None
    files.write(key, [to_json(page)])
    return str(page[0][0])


def _write_filter(files: Files, name: str, earlier: Sequence[str], rows: Sequence[Row]) -> None:
    bloom = BloomFilter()
    for each in earlier:
        read_filter(files, each, bloom)
    for row in rows:
        bloom.add(request_id(row.id))
    files.write(_key(name, "filter"), bloom.pieces())


def _key(name: str, file: str | int) -> str:
    return f"history/indexes/{name}/{file}.gz"
