"""The arbiter: the one place where an event is judged. It reads the log's events and writes its verdicts."""

import asyncio
import itertools
from collections.abc import Callable

import structlog
from pydantic_core import from_json

from fabric_jobs.runtime import verdicts
from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.bus import Bus, LogUnavailable, Outgoing
from fabric_jobs.runtime.reader import Reader, read_entry
from fabric_jobs.runtime.verdicts import Batch, Chain, Verdicts
from fabric_jobs.state import State
from fabric_jobs.state.facts import Fact, NotUnderstood
from fabric_schemas import subjects
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.envelope import UnknownValueError, UnreadableEventError
from fabric_schemas.model import ServiceName

_VERDICTS = subjects.ALL_VERDICTS.removesuffix("*")
_RETRY_AFTER_S = 0.25
_BATCHES_AT_ONCE = 32
MOST_UNWRITTEN = 20_000
"""Facts. A long log is read no faster than its verdicts are stored."""

log = structlog.get_logger()


class Deposed(Exception):  # noqa: N818
    """Another arbiter's verdicts count."""


class Arbiter:
    """For one term. Its state runs ahead of what the log holds, so nothing else may read or keep it."""

    def __init__(
        self,
        bus: Bus,
        host: ServiceName,
        state: State,
        chain: Chain,
        *,
        now_ms: Callable[[], int],
        set_aside: Callable[[Stored, str], None],
        on_recorded: Callable[[int, Verdicts], None],
        on_effect: Callable[[Entry], None],
    ) -> None:
        """The chain ends in this term's first batch. `on_recorded` gets verdicts, and where they begin."""
        self.reader = Reader(bus, state.sequence, self._read)
        self._bus, self._host, self._state, self._chain = bus, host, state, chain
        self._now_ms, self._set_aside, self._on_recorded = now_ms, set_aside, on_recorded
        self._on_effect = on_effect
        self._term, self._number = chain.term, chain.number
        self._recorded = self._written = self._judged = self._read_to = state.sequence
        self._facts: list[Fact] = []
        self._refused: list[str] = []
        self._has_news = asyncio.Event()
        self._obstacle: NotUnderstood | None = None
        self._attempts = itertools.count()

    async def run(self) -> None:
        """Raises Deposed, or NotUnderstood once all before that event is recorded."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.reader.run())
            while await self._has_news.wait():
                self._has_news.clear()
                if self._judged > self._written:
                    await self._record()
                    self.reader.resume()
                if self._obstacle and self._judged == self._written:
                    raise self._obstacle

    def _read(self, stored: Stored) -> None:
        follows_gap, self._read_to = stored.sequence > self._read_to + 1, stored.sequence
        if stored.subject.startswith(_VERDICTS):
            self._check_term(stored)
            if follows_gap and not self._obstacle:
                # Readers wait for a verdict on an event that was deleted, too.
                self._judged = stored.sequence - 1
                self._has_news.set()
        elif not self._obstacle:
            try:
                self._judge(stored)
                self._judged = stored.sequence
            except NotUnderstood as obstacle:
                self._obstacle = obstacle
            self._has_news.set()

    def _check_term(self, stored: Stored) -> None:
        if stored.sequence > self._chain.position:
            recorded = self._chain.accept(stored)
            if self._chain.term != self._term:
                raise Deposed
            if recorded:
                self._on_recorded(self._recorded, recorded)
                self._recorded = max(self._recorded, recorded.through)

    def _judge(self, stored: Stored) -> None:
        if (entry := self._entry_of(stored)) is None:
            return
        state = self._state
        is_copy = entry.id in state.fleet_events.ids
        if fact := state.judge(entry):
            fact.event, fact.record = stored.payload.decode(errors="replace"), state.record_for(fact)
            self._facts.append(fact)
            self._on_effect(entry)
            if len(self._facts) >= MOST_UNWRITTEN:
                self.reader.pause()
        elif not (is_copy or isinstance(entry.event, JobEvent)) and entry.id in state.fleet_events.ids:
            self._refused.append(entry.id)

    def _entry_of(self, stored: Stored) -> Entry | None:
        try:
            entry = read_entry(stored)
        except UnreadableEventError as error:
            # It may report what has already happened, such as a run's end, so it cannot be refused.
            if isinstance(error, UnknownValueError) and _is_from_a_service(stored):
                raise NotUnderstood(f"event {stored.sequence} cannot be judged: {error}") from None
            self._set_aside(stored, str(error))
            return None
        if entry is None and _is_from_a_service(stored):
            self._set_aside(stored, "the rules in force have no such event, so it had no effect")
        return entry

    async def _record(self) -> None:
        after, due = self._written, Verdicts(self._judged, self._facts, self._refused)
        self._facts, self._refused = [], []
        first = Batch(self._number + 1, self._term, self._term, self._chain.anchor, after)
        batches = verdicts.batches(due, after, first, min(self._bus.client.max_payload, 2**20))
        while some := list(itertools.islice(batches, _BATCHES_AT_ONCE)):
            for batch in some:
                batch.anchor = self._chain.anchor
            await self._write([verdicts.encode(batch, self._host, self._now_ms()) for batch in some])
            self._number += len(some)
        self._written = due.through

    async def _write(self, payloads: list[bytes]) -> None:
        subject = subjects.verdicts(self._host)
        while True:
            # New ids each time: a batch that was stored behind a lost one did not count, and must come again.
            messages = [Outgoing(subject, f"{self._term}-{next(self._attempts)}", each) for each in payloads]
            try:
                await self._bus.append(messages)
            except LogUnavailable as error:
                log.warning("verdicts_not_written", error=str(error))
                await asyncio.sleep(_RETRY_AFTER_S)
            else:
                return


def _is_from_a_service(stored: Stored) -> bool:
    """Of a release after 0.1.0. What that one set aside stays aside."""
    return "rules" in from_json(stored.payload)
