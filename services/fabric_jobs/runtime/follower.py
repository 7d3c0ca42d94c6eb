"""Keeps a State up with the arbiter's verdicts."""

import asyncio
import heapq
import itertools
from collections.abc import Callable

import structlog

from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.reader import Reader, read_entry
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.runtime.telemetry import LAG
from fabric_jobs.runtime.verdicts import Chain
from fabric_jobs.state import State
from fabric_jobs.state.facts import NotUnderstood
from fabric_jobs.state.rulebooks.versions import rulebook
from fabric_schemas import subjects
from fabric_schemas.events import Entry

# The test of a release's frozen verdicts imports `read_entry` from here, where 0.1.0 has it.
__all__ = ["Follower", "read_entry"]

_STARVED_AFTER_S = 0.25
_STALLED_AFTER_S = 1.0

log = structlog.get_logger()


class Follower:
    def __init__(
        self, bus: Bus, state: State, chain: Chain, on_entry: Callable[[Entry], None] = lambda _: None
    ) -> None:
        self.state = state
        self.chain = chain
        self.reader = Reader(bus, chain.position, self._fold, subjects.ALL_VERDICTS)
        self.starved = asyncio.Event()
        """Set whenever the arbiter may be gone, as when somebody has waited a while and no verdict came."""
        self.stuck: str | None = None
        """What it met and does not know. It reads nothing after that, and `halted` is set."""
        self.halted = asyncio.Event()
        self.after_batch: list[Callable[[], None]] = []
        self.decoded: dict[int, Entry] = {}
        """By sequence, what an arbiter in this process has read and let take effect."""
        self._bus = bus
        self._on_entry = on_entry
        self._waiters: list[tuple[int, int, asyncio.Future[None]]] = []
        self._tickets = itertools.count()
        self._has_waiters = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                rulebook(self.state.rules_version)
                group.create_task(self.reader.run())
                group.create_task(self._watch_progress())
        except* NotUnderstood as found:
            self.stuck = str(found.exceptions[0])
            log.error("stuck", why=self.stuck)
            self.halted.set()

    async def catch_up(self, timeout_s: float = 2.0) -> None:
        """Wait for the verdicts on all that the log holds now, or raise LogUnavailable."""
        known = self.reader.position
        last = (await self._bus.extent(timeout_s)).last
        if last < known:
            await self._confirm_rewind(known)
        LAG.set(max(0, last - self.state.sequence))
        await self.folded(last)

    async def folded(self, sequence: int) -> None:
        """Wait until the state has the verdict on this event."""
        if self.state.sequence >= sequence:
            return
        arrived = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (sequence, next(self._tickets), arrived))
        self._has_waiters.set()
        await arrived

    async def _watch_progress(self) -> None:
        waited_s = 0.0
        while await self._has_waiters.wait():
            before = self.reader.position
            await asyncio.sleep(_STARVED_AFTER_S)
            if not self._waiters:
                self._has_waiters.clear()
            if not self._waiters or self.reader.position != before:
                waited_s = 0
                continue
            self.starved.set()
            if (waited_s := waited_s + _STARVED_AFTER_S) >= _STALLED_AFTER_S:
                self.reader.restart_if_idle(_STALLED_AFTER_S)

    async def _confirm_rewind(self, known: int) -> None:
        # A server that has just restarted may answer before it has recovered everything.
        await asyncio.sleep(2 * _STALLED_AFTER_S)
        last = (await self._bus.extent()).last
        if last < known:
            raise StartError(
                f"the log ends at event {last}, but this service has read up to {known}: NATS has lost "
                "writes, or the log was replaced. A restart goes on from the log as it is."
            )
        raise LogUnavailable("the log was recovering")

    def _fold(self, stored: Stored) -> None:
        state, chain = self.state, self.chain
        try:
            verdicts = chain.accept(stored)
        except LogUnavailable:
            self.reader.position = chain.position  # they may have been archived under its hands
            chain.ahead = [each for each in chain.ahead if each <= chain.position]
            raise
        if verdicts:
            for fact in verdicts.facts:
                if entry := state.follow(fact, self.decoded.pop(fact.sequence, None)):
                    self._on_entry(entry)
            for event_id in verdicts.refused:
                state.fleet_events.add(event_id)
        state.sequence = chain.pass_over(
            stored.sequence, max(state.sequence, verdicts.through if verdicts else 0)
        )
        for call in self.after_batch:
            call()
        waiters = self._waiters
        while waiters and waiters[0][0] <= state.sequence:
            arrived = heapq.heappop(waiters)[2]
            if not arrived.done():
                arrived.set_result(None)
