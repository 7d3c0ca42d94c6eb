"""Look-ups in the outside world, shared between jobs and kept out of each other's way."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from fabric_jobs import storage
from fabric_jobs.preflight.allowed import NotAllowed
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.runtime.bulkheads import Bulkheads, Shares
from fabric_jobs.storage.locations import host_of
from fabric_jobs.storage.ownership import ForeignResults
from fabric_jobs.storage.sources import SourceError
from fabric_schemas.units import SECOND_MS, format_duration

T = TypeVar("T")

_REMEMBERED = 4096
SHARES = Shares(team_on_host=4, team=16, host=16)


@dataclass(slots=True)
class Asker:
    """Which answers are recent enough for one job, on the monotonic clock."""

    arrived_s: float = field(default_factory=time.monotonic)
    failed_s: float = 0
    """When it was last told that something is unavailable. Such an answer is not given to it twice."""
    awaiting: list[str] = field(default_factory=list)
    """What it is waiting for, in words."""


class _Lookup(NamedTuple):
    started_s: float
    task: asyncio.Future[Any]

    def serves(self, asker: Asker, trust_s: float) -> bool:
        if not self.task.done():
            return self.started_s >= asker.arrived_s - trust_s
        if self.task.cancelled():
            return False
        error = self.task.exception()
        if error is None:
            return self.started_s >= asker.arrived_s - trust_s
        return self.started_s >= max(asker.arrived_s, 0 if isinstance(error, Refused) else asker.failed_s)


class Lookups:
    """A look-up that began after a job arrived is as good as the job's own, so a sweep costs one of each."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self._lookups: OrderedDict[Hashable, _Lookup] = OrderedDict()
        self._running: set[asyncio.Future[Any]] = set()
        # Apart, since a checkout is packed in a thread while it has its turn.
        self._servers, self._stores = Bulkheads(SHARES), Bulkheads(SHARES)

    async def shared(
        self,
        asker: Asker,
        what: str,
        lookup: Callable[[], Awaitable[T]],
        *,
        key: Hashable = (),
        trust_s: float = 0,
    ) -> T:
        """The answer of `lookup`, known by `what` and `key`. A good one is also trusted for `trust_s`."""
        known = self._lookups.get((what, key))
        if known is None or not known.serves(asker, trust_s):
            known = self._lookups[what, key] = _Lookup(
                time.monotonic(), asyncio.ensure_future(self._bounded(lookup))
            )
            self._running.add(known.task)
            known.task.add_done_callback(self._finished)
            self._lookups.move_to_end((what, key))
            if len(self._lookups) > _REMEMBERED:
                self._lookups.popitem(last=False)
        if not known.task.done():
            asker.awaiting.append(what)
            try:
                await asyncio.wait([known.task])
            finally:
                asker.awaiting.remove(what)
        if isinstance(error := known.task.exception(), Refused | Unavailable):
            # A copy, as one exception raised again and again gathers every traceback.
            raise type(error)(*error.args)
        answer: T = known.task.result()
        return answer

    def turn(self, team: str, host: str) -> AbstractAsyncContextManager[None]:
        """Bounds the work on one registry or git server, so that a slow one takes only its own share."""
        return self._servers.turn(team, host)

    async def in_thread(self, team: str, location: str, call: Callable[[], T]) -> T:
        """Make a blocking call on a path or bucket."""
        try:
            return await self._stores.run(team, host_of(location), call)
        except ForeignResults as error:
            raise NotAllowed(error.detail) from error
        except storage.Unavailable as error:
            raise Unavailable(error.detail) from error
        except storage.Refused as error:
            raise Refused(error.detail) from error
        except SourceError as error:
            raise Refused(str(error)) from error

    def close(self) -> None:
        for task in self._running:
            task.cancel()
        self._stores.close()

    async def _bounded(self, lookup: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self.timeout_s):
                return await lookup()
        except TimeoutError:
            raise Unavailable(f"no answer in {format_duration(int(self.timeout_s * SECOND_MS))}") from None

    def _finished(self, task: asyncio.Future[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # Its askers may all have gone, which is no fault.
