"""Shares of a service's workers, so that no team and no outside host can take them all."""

import asyncio
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from contextvars import copy_context
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

FABRIC_ITSELF = ""
"""As a team: for work that no job can make hang, and that must not wait behind work which does."""

_Result = TypeVar("_Result")


class Shares(NamedTuple):
    """How many workers each may hold. The first is the least, so a team's hung host spares its others."""

    team_on_host: int
    team: int
    host: int
    everybody: int = 256


class Bulkheads:
    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._limits: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()
        self._threads = ThreadPoolExecutor(shares.everybody)

    @asynccontextmanager
    async def turn(self, team: str, host: str) -> AsyncIterator[None]:
        """Hold a worker's place for work that needs no thread. Turns must not be nested."""
        with await self._acquire(team, host):
            yield

    async def run(self, team: str, host: str, call: Callable[[], _Result]) -> _Result:
        """Make a blocking call. A cancel returns at once, and the thread keeps its place until it ends."""
        held = await self._acquire(team, host)
        work = asyncio.get_running_loop().run_in_executor(self._threads, copy_context().run, call)
        work.add_done_callback(lambda _: held.close())
        # Or asyncio would log the error of a call that nobody waits for any more.
        work.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(work)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _acquire(self, team: str, host: str) -> ExitStack:
        # From the narrowest to the widest, so that a waiter holds only what its own team would use.
        with ExitStack() as held:
            for key, share in zip(
                ((team, host), (team, None), (None, host), None), self._shares, strict=True
            ):
                if (limit := self._limits.get(key)) is None:
                    limit = self._limits[key] = asyncio.Semaphore(share)
                await limit.acquire()
                held.callback(limit.release)
            return held.pop_all()
