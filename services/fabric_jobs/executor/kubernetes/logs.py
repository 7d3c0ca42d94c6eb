"""Reads pods' logs by offset. Kubernetes can only stream one from its start, so streams are kept open."""

import asyncio
import contextlib

from fabric_jobs.executor.kubernetes.pod.layout import APPLICATION
from fabric_jobs.kube import KubeClient, KubeError
from fabric_jobs.kube.objects import PODS, Key
from fabric_schemas.questions import LOG_PIECE_BYTES, LogAnswer
from fabric_schemas.tail import TailFinder

MAX_STREAMS = 128
IDLE_S = 30.0
FIRST_BYTES_S = 3.0
MORE_BYTES_S = 0.25
"""An empty answer means "nothing more for now", so it is not given while bytes may be in flight."""
LONGEST_SKIP_S = 8.0
"""Less than the gateway waits for an answer."""


class _Stream:
    """One reader's place in one log. It holds a piece at most, and the API server waits for the rest."""

    def __init__(self, client: KubeClient, pod: Key, offset: int) -> None:
        self.failed = False
        self._buffer = bytearray()
        self._has_news, self._has_room = asyncio.Event(), asyncio.Event()
        self._patience_s = FIRST_BYTES_S
        self.task = asyncio.create_task(self._fill(client, pod, offset))
        self.task.add_done_callback(lambda _: self._has_news.set())

    async def take(self) -> bytes:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_SKIP_S):
                while not self._buffer and not self.task.done():
                    self._has_news.clear()
                    async with asyncio.timeout(self._patience_s):
                        await self._has_news.wait()
        self._patience_s = MORE_BYTES_S
        piece = bytes(self._buffer[:LOG_PIECE_BYTES])
        del self._buffer[:LOG_PIECE_BYTES]
        self._has_room.set()
        return piece

    async def _fill(self, client: KubeClient, pod: Key, skip: int) -> None:
        namespace, name = pod
        chunks = client.stream(
            PODS.path(namespace, f"{name}/log"), {"container": APPLICATION, "follow": "true"}
        )
        try:
            async with contextlib.aclosing(chunks):
                async for chunk in chunks:
                    self._buffer += chunk[skip:]
                    skip = max(0, skip - len(chunk))
                    self._patience_s = FIRST_BYTES_S if skip else MORE_BYTES_S
                    self._has_news.set()
                    while len(self._buffer) >= LOG_PIECE_BYTES:
                        self._has_room.clear()
                        await self._has_room.wait()
        except KubeError:
            self.failed = True


class PodLogs:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._parked: dict[tuple[Key, int], tuple[_Stream, asyncio.TimerHandle]] = {}

    async def read(self, pod: Key, offset: int) -> LogAnswer:
        stream = self._unpark((pod, offset)) or _Stream(self._client, pod, offset)
        data = await stream.take()
        if not data and stream.task.done():
            return LogAnswer(found=not stream.failed)
        place = pod, offset + len(data)
        self._drop(place)
        self._parked[place] = stream, asyncio.get_running_loop().call_later(IDLE_S, self._drop, place)
        if len(self._parked) > MAX_STREAMS:
            self._drop(next(iter(self._parked)))
        return LogAnswer(found=True, data=data)

    async def find_tail(self, pod: Key, lines: int) -> LogAnswer:
        """`tailLines` would give the lines, but not the offset from which to follow them."""
        (namespace, name), finder = pod, TailFinder(lines)
        try:
            async for chunk in self._client.stream(
                PODS.path(namespace, f"{name}/log"), {"container": APPLICATION}, IDLE_S
            ):
                finder.add(chunk)
        except KubeError:
            return LogAnswer()
        return LogAnswer(found=True, start=finder.start)

    def close(self) -> None:
        for place in list(self._parked):
            self._drop(place)

    def _unpark(self, place: tuple[Key, int]) -> _Stream | None:
        if place not in self._parked:
            return None
        stream, expiry = self._parked.pop(place)
        expiry.cancel()
        return stream

    def _drop(self, place: tuple[Key, int]) -> None:
        if stream := self._unpark(place):
            stream.task.cancel()
