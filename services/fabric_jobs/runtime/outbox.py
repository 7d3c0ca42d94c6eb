"""What a service has recorded and the log does not hold yet."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from fabric_jobs.runtime.bus import LogUnavailable, Outgoing

_RETRY_AFTER_S = 0.25
_BATCH_BYTES = 2**20


class _Parcel(NamedTuple):
    messages: Sequence[Outgoing]
    delivered: asyncio.Future[None]


class Outbox:
    """Writes in order, one batch at a time.

    With a writer for each job, a burst of writes would time out behind each other, and all be sent again.
    """

    def __init__(self, deliver: Callable[[Sequence[Outgoing]], Awaitable[None]]) -> None:
        self._deliver = deliver
        self._parcels: deque[_Parcel] = deque()
        self._filled = asyncio.Event()

    async def send(self, messages: Sequence[Outgoing]) -> None:
        """Return once these and all earlier messages are delivered. A cancel withdraws any not yet sent."""
        delivered = asyncio.get_running_loop().create_future()
        self._parcels.append(_Parcel(messages, delivered))
        self._filled.set()
        await delivered

    async def run(self) -> None:
        while await self._filled.wait():
            batch = self._next_batch()
            try:
                await self._deliver([message for parcel in batch for message in parcel.messages])
            except LogUnavailable:
                self._parcels.extendleft(reversed(batch))
                await asyncio.sleep(_RETRY_AFTER_S)
                continue
            for parcel in batch:
                if not parcel.delivered.cancelled():
                    parcel.delivered.set_result(None)
            if not self._parcels:
                self._filled.clear()

    def _next_batch(self) -> list[_Parcel]:
        batch, size_bytes = [], 0
        while self._parcels and size_bytes < _BATCH_BYTES:
            parcel = self._parcels.popleft()
            if not parcel.delivered.cancelled():
                batch.append(parcel)
                size_bytes += sum(len(message.payload) for message in parcel.messages)
        return batch
