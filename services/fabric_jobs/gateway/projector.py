"""Keeps the view in Redis up with the log, and builds it again whenever it is lost."""

import asyncio
import contextlib
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, NamedTuple

import structlog
from pydantic_core import to_json
from redis.asyncio import Redis
from redis.asyncio.client import Pipeline
from redis.exceptions import RedisError

from fabric_jobs.gateway.errors import unavailable
from fabric_jobs.gateway.facts import FORMAT, Fact, facts_of
from fabric_jobs.gateway.stream import fetch
from fabric_jobs.runtime import snapshots
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.runtime.service import Service
from fabric_jobs.state import State
from fabric_schemas import subjects
from fabric_schemas.events import Entry

log = structlog.get_logger()

_WRITE_EVERY_S = 1.0
_ENTRIES_PER_WRITE = 500
# While Redis is down, more than this is cheaper to replay than to keep.
_MOST_UNWRITTEN = 50_000
_READER_PATIENCE_S = 10

# `position` promises that every fact up to there is present. A batch is written only where it joins on, so a
# flush in the middle leaves no hole, and a replica that is behind changes nothing.
_WRITE = """
local prefix, after, through, anchor = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), ARGV[4]
local position = tonumber(redis.call('HGET', KEYS[1], 'position') or 0)
if position < after or position >= through then return position end
for _, fact in ipairs(cjson.decode(ARGV[5])) do redis.call(fact[1], prefix .. fact[2], fact[3], fact[4]) end
for i = 6, #ARGV, 4 do redis.call(ARGV[i], prefix .. ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]) end
redis.call('HSET', KEYS[1], 'position', ARGV[3])
if anchor ~= '' then redis.call('HSET', KEYS[1], 'anchor', anchor) end
return through
"""


class _Noted(NamedTuple):
    sequence: int
    id: str
    facts: list[Fact]


def _packed(facts: list[Fact]) -> list[str | bytes | int]:
    """redis-py packs each word slowly, so all facts but those with bytes travel as one word of JSON."""
    text = to_json([fact for fact in facts if not isinstance(fact[3], bytes)])
    return [text, *(word for fact in facts if isinstance(fact[3], bytes) for word in fact)]


class _Unwritten:
    """The facts of every entry that `state` has folded since `after`."""

    def __init__(self, state: State, after: int) -> None:
        self.state = state
        self.after = after
        self.entries: list[_Noted] = []

    def note(self, entry: Entry) -> None:
        if entry.sequence > self.after:
            self.entries.append(_Noted(entry.sequence, entry.id, list(facts_of(self.state, entry))))


class Projector:
    def __init__(self, service: Service, redis: Redis) -> None:
        self.prefix = ""
        self._service = service
        self._redis = redis
        self._script = redis.register_script(_WRITE)
        self._live = _Unwritten(service.state, service.state.sequence)
        self._is_verified = False
        self._wanted = asyncio.Event()
        self._wrote = asyncio.Event()

    def note(self, entry: Entry) -> None:
        self._live.note(entry)
        if len(self._live.entries) >= _ENTRIES_PER_WRITE:
            self._wanted.set()

    async def read(self, ask: Callable[[Pipeline, str], object]) -> list[Any]:
        """Run the commands that `ask` queues, on a view that is not behind this replica's state."""
        unwritten = self._live
        needed = unwritten.entries[-1].sequence if unwritten.entries else unwritten.after
        position = 0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_READER_PATIENCE_S):
                while True:
                    wrote = self._wrote
                    if self._is_verified:
                        pipeline = self._redis.pipeline()
                        pipeline.hget(f"{self.prefix}meta", "position")
                        ask(pipeline, self.prefix)
                        reached, *answers = await pipeline.execute()
                        if (position := int(reached or 0)) >= needed:
                            return answers
                    else:
                        await self._redis.ping()
                    self._wanted.set()
                    await wrote.wait()
        raise unavailable(
            "view_behind",
            f"The gateway is rebuilding its view ({position:,} of {needed:,} events). Ask again soon.",
        )

    async def run(self) -> None:
        while True:
            self._wanted.clear()
            try:
                if not self._is_verified:
                    await self._verify()
                if (position := await self._write(self._live)) < self._live.after:
                    await self._replay(position)
                    continue
            except (RedisError, LogUnavailable) as error:
                log.warning("view_not_written", error=str(error))
                self._bound_memory()
                await asyncio.sleep(_WRITE_EVERY_S / 2)
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WRITE_EVERY_S):
                    await self._wanted.wait()

    async def _verify(self) -> None:
        """Choose this log's own keys, and drop them if they tell of events that the log has lost."""
        bus = self._service.bus
        info = await bus.api(f"STREAM.INFO.{subjects.STREAM}")
        self.prefix = f"fabric:{FORMAT}:{blake2b(info['created'].encode(), digest_size=4).hexdigest()}:"
        meta: dict[Any, Any] = await self._redis.hgetall(f"{self.prefix}meta")
        sequence, _, entry_id = meta.get(b"anchor", b"0").partition(b" ")
        extent = await bus.extent()
        anchored = int(sequence) < max(1, extent.first) or any(
            entry_id in stored.payload for stored in await fetch(bus, [int(sequence)])
        )
        if not anchored or int(meta.get(b"position", 0)) > extent.last:
            log.warning("view_dropped", reason="it is ahead of the log")
            keys = [key async for key in self._redis.scan_iter(f"{self.prefix}*", count=10_000)]
            await self._redis.unlink(*keys)
        self._is_verified = True

    async def _write(self, unwritten: _Unwritten) -> int:
        """Write what is there, and give the view's position. If that is before `after`, there is a gap."""
        while True:
            batch = unwritten.entries[:_ENTRIES_PER_WRITE]
            is_last = len(batch) == len(unwritten.entries)
            through = max(unwritten.state.sequence, unwritten.after) if is_last else batch[-1].sequence
            anchor = f"{batch[-1].sequence} {batch[-1].id}" if batch else ""
            words = _packed([fact for noted in batch for fact in noted.facts])
            position: int = await self._script(
                [f"{self.prefix}meta"], [self.prefix, unwritten.after, through, anchor, *words]
            )
            if position < unwritten.after:
                return position
            del unwritten.entries[: len(batch)]
            unwritten.after = through
            self._wrote.set()
            self._wrote = asyncio.Event()
            if is_last:
                return position

    async def _replay(self, position: int) -> None:
        """Fill the gap with a second fold, while the first carries on."""
        log.info("view_replaying", position=position, until=self._live.after)
        service = self._service
        snapshot = await snapshots.load(service.settings.state / "snapshots" / "gateway.pickle", service.bus)
        replayed = _Unwritten(snapshot if snapshot and snapshot.sequence <= position else State(), position)
        del snapshot
        following = asyncio.create_task(service.follow(replayed.state, replayed.note))
        try:
            while replayed.after <= await self._write(replayed) < self._live.after:
                self._bound_memory()
                await asyncio.wait([following], timeout=0.02)
                if following.done():
                    following.result()
        finally:
            following.cancel()

    def _bound_memory(self) -> None:
        if len(self._live.entries) > _MOST_UNWRITTEN:
            self._live = _Unwritten(self._live.state, self._live.state.sequence)
