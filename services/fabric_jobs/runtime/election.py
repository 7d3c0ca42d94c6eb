"""Which process hosts the arbiter.

Any can, so that it is there whichever service is upgraded first or left running. Safety comes from the chain
of verdicts. The timing here only decides who tries, and when.
"""

import asyncio
import contextlib
import copy
import math
import secrets
import time
from collections.abc import Callable

import structlog

from fabric_jobs.runtime import checkpoints, questions, verdicts
from fabric_jobs.runtime.arbiter import MOST_UNWRITTEN, Arbiter, Deposed
from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.bus import Bus, LogUnavailable, Outgoing
from fabric_jobs.runtime.checkpoints import Loaded
from fabric_jobs.runtime.follower import Follower
from fabric_jobs.runtime.lease import RENEW_EVERY_S, TAKE_OVER_AFTER_S
from fabric_jobs.runtime.questions import NobodyListens, Unanswered
from fabric_jobs.runtime.relay import Relay
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.runtime.tasks import first_of, innermost, wait_for
from fabric_jobs.runtime.telemetry import ACTIVE, Troubles
from fabric_jobs.runtime.verdicts import Batch, Chain
from fabric_jobs.state import State
from fabric_jobs.state.copying import copy_of
from fabric_jobs.state.facts import NotUnderstood
from fabric_jobs.state.projections import GATEWAY, POLICY, QUEUE
from fabric_schemas import subjects
from fabric_schemas.events import Entry
from fabric_schemas.model import Model, ServiceName

HOSTS: tuple[ServiceName, ...] = (
    "provisioner",
    "placement",
    "preflight",
    "admission",
    "gateway",
    "executor",
    "publisher",
)
"""By preference: the idlest first, and last those that would not otherwise keep the queue in memory."""

_LIGHT_HOSTS = ("executor", "publisher")
_LONG_LOG = 10_000
_OTHERS_START_WITHIN_S = 15.0

log = structlog.get_logger()


class _Call(Model):
    successor: ServiceName | None = None
    """A better host that is ready to take over."""


class _Present(Model):
    is_able: bool = True


class Candidate:
    def __init__(
        self,
        name: ServiceName,
        settings: Settings,
        bus: Bus,
        follower: Follower,
        troubles: Troubles,
        *,
        now_ms: Callable[[], int],
        set_aside: Callable[[Stored, str], None],
    ) -> None:
        self.arbiter: Arbiter | None = None
        self.obstacle: str | None = None
        """Why this process cannot judge the log."""
        self._name, self._settings, self._bus, self._follower = name, settings, bus, follower
        self._troubles, self._now_ms, self._set_aside = troubles, now_ms, set_aside
        self._heard_at = self._started_at = time.monotonic()
        self._failed_at = -math.inf
        self._resigned = asyncio.Event()
        self._position_when_asked = -1

    async def run(self) -> None:
        """Return only if this release is too old for the log."""
        try:
            async with questions.answering(self._bus, self._name, "candidate", _Call, self._stand):
                await self._follower.reader.exhausted.wait()
                while True:
                    with contextlib.suppress(LogUnavailable):
                        if await self._is_called():
                            await self._serve()
                    await self._await_need()
        except* NotUnderstood as found:
            self.obstacle = str(innermost(found))
            log.error("cannot_arbitrate", why=self.obstacle)

    async def _await_need(self) -> None:
        starved = self._follower.starved
        while not starved.is_set():
            self._heard_at = time.monotonic()
            await wait_for(starved, RENEW_EVERY_S)
            if self._outranks(self._follower.chain.host):
                break
        starved.clear()

    def _outranks(self, host: str | None) -> bool:
        return host in HOSTS[HOSTS.index(self._name) + 1 :]

    async def _is_called(self) -> bool:
        if not self._bus.client.is_connected:
            self._heard_at = time.monotonic()  # the arbiter gets the same time to come back
            return False
        if not (self._outranks(self._follower.chain.host) or await self._is_vacant()):
            return False
        is_early = time.monotonic() - self._started_at < _OTHERS_START_WITHIN_S
        if self._name in _LIGHT_HOSTS and is_early and self._follower.state.sequence > _LONG_LOG:
            return False
        better = HOSTS[: HOSTS.index(self._name)]
        return not any(await asyncio.gather(*(self._answers(host, "candidate") for host in better)))

    async def _is_vacant(self) -> bool:
        chain, number = self._follower.chain, self._follower.chain.number
        host = next((each for each in HOSTS if each == chain.host), None)
        try:
            if host is None:
                return True
            await questions.ask(self._bus, host, "arbiter", _Call(), _Present, RENEW_EVERY_S)
        except NobodyListens:
            return True
        except Unanswered:
            if number == chain.number:
                self._follower.starved.set()
                return time.monotonic() - self._heard_at >= TAKE_OVER_AFTER_S
        self._heard_at = time.monotonic()
        return False

    async def _answers(self, host: ServiceName, question: str, successor: ServiceName | None = None) -> bool:
        with contextlib.suppress(Unanswered):
            call = _Call(successor=successor)
            return (await questions.ask(self._bus, host, question, call, _Present, RENEW_EVERY_S)).is_able
        return False

    async def _serve(self) -> None:
        loaded = await self._load()
        reading = Follower(self._bus, loaded.state, loaded.chain)
        self._resigned.clear()
        async with contextlib.AsyncExitStack() as stack:
            group = await stack.enter_async_context(asyncio.TaskGroup())
            following = group.create_task(reading.run())
            await first_of(reading.reader.exhausted.wait(), reading.halted.wait())
            if is_called := not reading.stuck and await self._is_called():
                answering = questions.answering(self._bus, self._name, "arbiter", _Call, self._answer)
                await stack.enter_async_context(answering)
            has_won = is_called and await self._take_over(reading)
            following.cancel()
            if reading.stuck:
                raise NotUnderstood(reading.stuck)
            if has_won:
                await self._arbitrate(reading.state, reading.chain)

    async def _load(self) -> Loaded:
        """Only a host that keeps no queue needs the store."""
        own = self._follower
        if own.state.projection.scope >= QUEUE.scope:
            return Loaded(copy_of(own.state, QUEUE), copy.deepcopy(own.chain), {})
        try:
            return await checkpoints.load(self._bus, self._settings, QUEUE, or_else=(POLICY, GATEWAY))
        except LogUnavailable as error:
            log.warning("cannot_arbitrate", why=str(error))
            self._failed_at = time.monotonic()
            raise

    async def _take_over(self, reading: Follower) -> bool:
        """Add a batch of a new term to the chain. One that is outrun by a resigning arbiter tries again."""
        chain, rival = reading.chain, reading.chain.term
        if self._outranks(chain.host):
            await self._answers(next(each for each in HOSTS if each == chain.host), "arbiter", self._name)
        while chain.term == rival:
            term = secrets.token_hex(6)
            batch = Batch(chain.number + 1, term, chain.term, chain.anchor, reading.state.sequence)
            payload = verdicts.encode(batch, self._name, self._now_ms())
            try:
                [position] = await self._bus.append([Outgoing(subjects.verdicts(self._name), term, payload)])
            except LogUnavailable:
                return False
            seen = asyncio.Event()
            reading.after_batch = [seen.set]
            while reading.reader.position < position and not reading.stuck:
                seen.clear()
                await first_of(seen.wait(), reading.halted.wait())
            if chain.term == term or reading.stuck:
                return chain.term == term
        return False

    async def _arbitrate(self, state: State, chain: Chain) -> None:
        relay = Relay(self._bus, self._settings.nats_replicas, self._troubles, state.sequence)
        self.arbiter = Arbiter(
            self._bus,
            self._name,
            state,
            chain,
            now_ms=self._now_ms,
            set_aside=self._set_aside,
            on_recorded=relay.note,
            on_effect=self._share,
        )
        log.info("arbitrating", term=chain.term)
        try:
            with ACTIVE.labels("arbiter").track_inprogress():
                await first_of(self.arbiter.run(), relay.run(), self._resigned.wait())
        except* Deposed:
            log.warning("arbiter_deposed")
        finally:
            self.arbiter = None
            self._follower.decoded.clear()

    def _share(self, entry: Entry) -> None:
        """Spare this process's own follower from decoding it again."""
        if len(self._follower.decoded) < MOST_UNWRITTEN:
            self._follower.decoded[entry.sequence] = entry

    async def _stand(self, _: _Call) -> _Present:
        self._follower.starved.set()
        return _Present(is_able=time.monotonic() - self._failed_at > TAKE_OVER_AFTER_S)

    async def _answer(self, call: _Call) -> _Present:
        if call.successor:
            self._resigned.set()
        elif self.arbiter:
            # Whoever asks is waiting for a verdict, so there is an event to be read.
            if self.arbiter.reader.position == self._position_when_asked:
                self.arbiter.reader.restart_if_idle(RENEW_EVERY_S)
            self._position_when_asked = self.arbiter.reader.position
        return _Present()
