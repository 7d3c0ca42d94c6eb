"""One active instance for each service.

Safety comes from the log: `lease.acquired` raises the epoch, and the arbiter refuses older ones. The timing
here only decides when a standby tries, and keeps a leader that was paused from acting before it has read the
log again.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any, Protocol

from nats import errors
from pydantic import BaseModel

from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.follower import Follower
from fabric_jobs.state import State
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas import subjects
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.control import LeaseAcquired
from fabric_schemas.model import Model, ServiceName

RENEW_EVERY_S = 1.0
VALID_FOR_S = 4.0
TAKE_OVER_AFTER_S = 5.0
_QUESTION = "leader"


class LeaderStatus(Model):
    holder: str
    epoch: int
    version: str
    sequence: int
    """How far it has read the log."""
    time_ms: int
    rules: int = 1
    """The newest version of the rules that it knows."""


class _Nothing(Model):
    pass


class _Service(Protocol):
    name: ServiceName
    bus: Bus
    state: State
    follower: Follower
    log: Any

    def now_ms(self) -> int: ...

    async def record(self, *events: Event) -> list[bool]: ...

    def observing(self, observer: Callable[[Entry], None]) -> contextlib.AbstractContextManager[None]: ...

    def answering(
        self, name: str, question: type[_Nothing], answer: Callable[[_Nothing], Awaitable[BaseModel]]
    ) -> contextlib.AbstractAsyncContextManager[None]: ...


async def ask_leader(bus: Bus, service: ServiceName) -> LeaderStatus:
    reply = await bus.request(subjects.question(service, _QUESTION), b"{}", RENEW_EVERY_S)
    if not reply.data:
        raise errors.TimeoutError
    return LeaderStatus.model_validate_json(reply.data)


class Lease:
    def __init__(self, service: _Service, holder: str) -> None:
        self.holder = holder
        self.epoch = 0
        self._service = service
        self.version = version("fabric-jobs")
        self._read_log_at = -VALID_FOR_S
        self._renewed = asyncio.Event()

    @property
    def is_current(self) -> bool:
        """Whether this instance had read the whole log a moment ago."""
        return time.monotonic() - self._read_log_at < VALID_FOR_S

    @property
    def is_held(self) -> bool:
        return self._service.state.leases.get(self._service.name) == (self.holder, self.epoch)

    async def confirm(self) -> None:
        while not (self.is_current and (self.is_held or not self.epoch)):
            self._renewed.clear()
            await self._renewed.wait()

    async def keep_current(self) -> None:
        while True:
            began = time.monotonic()
            with contextlib.suppress(LogUnavailable):
                await self._service.follower.catch_up()
                self._read_log_at = began
                self._renewed.set()
            await asyncio.sleep(RENEW_EVERY_S if self.is_current else RENEW_EVERY_S / 10)

    async def lead_whenever_free(self, lead: Callable[[], Awaitable[None]]) -> None:
        """Stand by, run `lead` while this instance holds the lease, and stand by again if it is taken."""
        service = self._service
        while True:
            epoch = await self._vacancy() + 1
            self.epoch = epoch
            async with service.answering(_QUESTION, _Nothing, self.status):
                await service.record(LeaseAcquired(holder=self.holder, epoch=epoch, rules=NEWEST_RULES))
                if self.is_held:
                    service.log.info("leading", epoch=epoch)
                    await self._lead_until_deposed(lead)
                    service.log.warning("lease_lost", epoch=epoch)

    async def status(self, _: object = None) -> LeaderStatus:
        service = self._service
        return LeaderStatus(
            holder=self.holder,
            epoch=self.epoch,
            version=self.version,
            sequence=service.state.sequence,
            time_ms=service.now_ms(),
            rules=NEWEST_RULES,
        )

    async def _vacancy(self) -> int:
        """Wait until nobody leads, and give the last epoch."""
        service = self._service
        heard_at = time.monotonic()
        while True:
            if not self.is_current:
                term = service.follower.chain.term
                self._renewed.clear()
                await self._renewed.wait()
                # Unless the wait was for a new arbiter, the leader was as cut off from NATS as we were,
                # and gets the same time to come back.
                if service.follower.chain.term == term:
                    heard_at = time.monotonic()
                continue
            last = service.state.leases.get(service.name)
            try:
                await ask_leader(service.bus, service.name)
                heard_at = time.monotonic()
            except errors.NoRespondersError:
                # Its connection is gone, so there is nobody to wait for.
                return last.epoch if last else 0
            except errors.Error:
                # It may host the arbiter too, and the two silences should be counted together.
                service.follower.starved.set()
                if time.monotonic() - heard_at >= TAKE_OVER_AFTER_S:
                    return last.epoch if last else 0
                await asyncio.sleep(RENEW_EVERY_S / 10)
            else:
                await asyncio.sleep(RENEW_EVERY_S)

    async def _lead_until_deposed(self, lead: Callable[[], Awaitable[None]]) -> None:
        leading = asyncio.ensure_future(lead())

        def watch(entry: Entry) -> None:
            if type(entry.event) is LeaseAcquired and not self.is_held and not leading.cancelling():
                leading.cancel()

        with self._service.observing(watch):
            try:
                await leading
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task is None or task.cancelling():
                    raise
