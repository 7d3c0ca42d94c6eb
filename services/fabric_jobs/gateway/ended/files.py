"""The history's files: gzipped, with a first line that gives their format, and never changed."""

import asyncio
import contextlib
import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from fabric_jobs.gateway.ended.cache import SharedCache
from fabric_jobs.storage import Corrupt, Missing, Store, Unavailable

FORMAT = 1
"""Part of every name, so two formats never share a file."""

_HEADER = b'{"format":%d}\n' % FORMAT
_DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError)
_KEPT_BYTES = 8 * 2**20
_PATIENCE_S = 20
_REBUILD = "restore it, or have the gateways make the history again, as docs/operating.md describes"

_Parsed = TypeVar("_Parsed")


class Files:
    def __init__(self, store: Store, shared: SharedCache) -> None:
        self.store = store
        self._shared = shared
        self._kept: dict[str, tuple[Any, int]] = {}
        """What was read, with its size. The most recently used is last."""
        self._reading: dict[str, asyncio.Task[Any]] = {}

    def write(self, key: str, pieces: Iterable[bytes]) -> None:
        """Blocks. Give large pieces: after each, the thread waits for a busy loop to yield the GIL."""
        packed = io.BytesIO()
        with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=3, mtime=0) as file:
            file.write(_HEADER)
            file.writelines(pieces)
        self.store.write(key, packed.getvalue())
        self.store.sync([key])

    def is_written(self, key: str) -> bool:
        """Blocks. Whoever wrote the file may have died before it was durable, so this makes sure."""
        if self.store.size(key) is None:
            return False
        self.store.sync([key])
        return True

    def read_uncached(self, key: str) -> bytes:
        """Blocks."""
        return self._unpacked(key, self._stored(key))

    def read_in_pieces(self, key: str, piece_bytes: int) -> Iterator[bytes]:
        """Blocks."""
        with contextlib.suppress(*_DAMAGE), gzip.GzipFile(fileobj=io.BytesIO(self._stored(key))) as file:
            if file.readline(len(_HEADER)) == _HEADER:
                while piece := file.read(piece_bytes):
                    yield piece
                return
        raise self._damaged(key)

    async def read(self, key: str, parse: Callable[[bytes], _Parsed], *, keep: bool = True) -> _Parsed:
        """Without `keep`, it pushes nothing out of memory. Callers share the result: leave it as it is."""
        parsed: _Parsed
        if kept := self._kept.pop(key, None):
            parsed, _ = self._kept[key] = kept
            return parsed
        if key not in self._reading:
            self._reading[key] = asyncio.create_task(self._load(key, parse, keep))
        parsed = await asyncio.shield(self._reading[key])
        return parsed

    async def _load(self, key: str, parse: Callable[[bytes], _Parsed], keep: bool) -> _Parsed:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                content = await self._content(key)
        except TimeoutError:
            raise Unavailable(self.store.url(key), "timed out") from None
        finally:
            del self._reading[key]
        parsed = parse(content)
        if keep:
            self._kept[key] = parsed, len(content)
            while len(self._kept) > 1 and sum(size for _, size in self._kept.values()) > _KEPT_BYTES:
                del self._kept[next(iter(self._kept))]
        return parsed

    async def _content(self, key: str) -> bytes:
        if cached := await self._shared.get(key):
            with contextlib.suppress(Corrupt):
                return await asyncio.to_thread(self._unpacked, key, cached)
        stored = await asyncio.to_thread(self._stored, key)
        content = await asyncio.to_thread(self._unpacked, key, stored)
        await self._shared.put(key, stored)
        return content

    def _stored(self, key: str) -> bytes:
        try:
            return self.store.read(key)
        except Missing:
            raise Missing(self.store.url(key), f"{key} is missing; {_REBUILD}") from None

    def _unpacked(self, key: str, stored: bytes) -> bytes:
        with contextlib.suppress(*_DAMAGE):
            if (content := gzip.decompress(stored)).startswith(_HEADER):
                return content[len(_HEADER) :]
        raise self._damaged(key)

    def _damaged(self, key: str) -> Corrupt:
        return Corrupt(self.store.url(key), f"{key} is damaged; {_REBUILD}")
