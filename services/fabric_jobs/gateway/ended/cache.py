"""Redis, as a cache of the history's files that replicas share. Without it, reads only take longer."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from zlib import crc32

import structlog
from redis.asyncio import Redis
from redis.exceptions import RedisError

# A file has one slot, which it takes from whatever was there. That bounds Redis with no eviction policy.
_SLOTS = 256
_LARGEST_BYTES = 512 * 1024
_LIFE_S = 3600
_PATIENCE_S = 0.5
_PAUSE_AFTER_FAILURE_S = 5

log = structlog.get_logger()


class SharedCache:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._paused_until_s = 0.0

    async def get(self, key: str) -> bytes | None:
        if time.monotonic() >= self._paused_until_s:
            async with self._or_pause():
                held = await self._redis.get(_slot(key))
                if isinstance(held, bytes) and held.startswith(label := _label(key)):
                    return held[len(label) :]
        return None

    async def put(self, key: str, data: bytes) -> None:
        if len(data) <= _LARGEST_BYTES and time.monotonic() >= self._paused_until_s:
            async with self._or_pause():
                await self._redis.set(_slot(key), _label(key) + data, ex=_LIFE_S)

    @contextlib.asynccontextmanager
    async def _or_pause(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                yield
        except (RedisError, OSError) as error:
            log.warning("cache_not_used", error=str(error) or "timed out")
            self._paused_until_s = time.monotonic() + _PAUSE_AFTER_FAILURE_S


def _slot(key: str) -> str:
    return f"fabric:history:{crc32(key.encode()) % _SLOTS}"


def _label(key: str) -> bytes:
    return f"{key}\n".encode()
