"""What a service is given: the state of the log, and the means to add to it and to ask."""

import asyncio
import base64
import contextlib
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any

import structlog
from nats import errors
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_json

from fabric_jobs.runtime import history, questions
from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.bus import Bus, LogUnavailable, Outgoing
from fabric_jobs.runtime.checkpoints import Checkpointer, Loaded
from fabric_jobs.runtime.election import Candidate
from fabric_jobs.runtime.follower import Follower
from fabric_jobs.runtime.lease import LeaderStatus, Lease, ask_leader
from fabric_jobs.runtime.outbox import Outbox
from fabric_jobs.runtime.questions import Answer, Question, Unanswered
from fabric_jobs.runtime.reader import read_entry
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.runtime.tasks import first_of
from fabric_jobs.runtime.telemetry import SET_ASIDE, WRITE_FAILURES, WRITTEN, Troubles
from fabric_jobs.state.fold import entry_of
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas import subjects, tracing
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.envelope import UnreadableEventError
from fabric_schemas.events.fitting import shortened
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.model import ServiceName

__all__ = ["Service", "Unanswered"]

_AROUND_AN_EVENT_BYTES = 1024
_KEPT_OF_UNREADABLE_BYTES = 64 * 1024

_written = cache(WRITTEN.labels)


class Service:
    def __init__(self, name: ServiceName, settings: Settings, bus: Bus, loaded: Loaded) -> None:
        self.name = name
        self.settings = settings
        self.bus = bus
        self.state = loaded.state
        self.log = structlog.get_logger()
        self.troubles: Troubles = {}
        self.follower = Follower(bus, loaded.state, loaded.chain, self._on_entry)
        self.checkpointer = Checkpointer(bus, loaded.state, loaded.chain, self.troubles)
        self.candidate = Candidate(
            name,
            settings,
            bus,
            self.follower,
            self.troubles,
            now_ms=self.now_ms,
            set_aside=self._on_unreadable,
        )
        self.outbox = Outbox(self._write_and_fold)
        self.lease = Lease(self, f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}")
        self._loaded_parts = loaded.parts
        self._observers: list[Callable[[Entry], None]] = []
        self._took_effect: dict[str, bool] = {}
        self._background: set[asyncio.Task[None]] = set()

    @staticmethod
    def now_ms() -> int:
        return time.time_ns() // 1_000_000

    async def keep_in_step(self) -> None:
        """Read the log and write to it, until cancelled."""
        async with asyncio.TaskGroup() as group:
            group.create_task(self.follower.run())
            group.create_task(self.outbox.run())
            group.create_task(self.lease.keep_current())
            group.create_task(first_of(self.candidate.run(), self.follower.halted.wait()))

    def keep_in_checkpoint(self, name: str, capture: Callable[[], bytes]) -> bytes | None:
        """Add a part in JSON to every checkpoint, and give what the one that was loaded held for it."""
        self.checkpointer.captures[name] = capture
        return self._loaded_parts.pop(name, None)

    def observe(self, observer: Callable[[Entry], None]) -> None:
        """Call `observer` with each entry that takes effect, right after it is folded."""
        self._observers.append(observer)

    @contextlib.contextmanager
    def observing(self, observer: Callable[[Entry], None]) -> Iterator[None]:
        """The same, until the block ends."""
        self.observe(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    async def append(self, *events: Event, actor: str | None = None, time_ms: int | None = None) -> list[int]:
        """Try once to write, and give the sequences. Raises LogUnavailable."""
        return await self._write(self._addressed(events, actor, time_ms))

    async def record(
        self, *events: Event, actor: str | None = None, time_ms: int | None = None
    ) -> list[bool]:
        """Write, however long it takes, and once the events are folded say which took effect."""
        messages = self._addressed(events, actor, time_ms)
        self.bus.check_sizes(messages)  # here, or it would fail the outbox and not just this caller
        self._took_effect.update((message.id, False) for message in messages)
        try:
            await self.outbox.send(messages)
            return [self._took_effect.get(message.id, False) for message in messages]
        finally:
            for message in messages:
                self._took_effect.pop(message.id, None)

    def check_writable(self, event: Event) -> None:
        """Raise what `record` would, if the event cannot be put into words or into one message."""
        self.bus.check_size(self._encoded(Entry(event, self.name, self.now_ms(), "")), _AROUND_AN_EVENT_BYTES)

    async def folded(self, sequence: int) -> None:
        await self.follower.folded(sequence)

    async def confirm_lease(self) -> None:
        """Call before changing anything outside the log. It returns only while this instance leads."""
        await self.lease.confirm()

    async def ask(
        self,
        service: ServiceName,
        name: str,
        question: BaseModel,
        answer: type[Answer],
        timeout_s: float = 10,
    ) -> Answer:
        """Put a question to a service's leader. Nothing is recorded."""
        return await questions.ask(self.bus, service, name, question, answer, timeout_s)

    def answering(
        self, name: str, question: type[Question], answer: Callable[[Question], Awaitable[BaseModel]]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        return questions.answering(self.bus, self.name, name, question, answer)

    async def leader_of(self, service: ServiceName) -> LeaderStatus | None:
        """None if no instance of that service leads."""
        try:
            return await ask_leader(self.bus, service)
        except errors.Error:
            return None

    def read(self, subject: str = subjects.ALL_EVENTS, after: int = 0) -> AsyncIterator[Entry]:
        """The log's entries on a subject, archived or not, whether or not they took effect."""
        return _readable(history.read(self.bus, after=after, subject=subject))

    def read_newest(self, subject: str) -> AsyncIterator[Entry]:
        """The same for one literal subject, newest first."""
        return _readable(history.read_newest(self.bus, subject))

    async def read_facts(self, after: int) -> AsyncIterator[tuple[str | None, Entry]]:
        """What took effect after a sequence, archived or not, each with its job's team."""
        async for verdicts in history.read_verdicts(self.bus, after):
            for fact in verdicts.facts:
                if fact.sequence > after:
                    yield fact.team, entry_of(fact)

    async def set_aside(self, payload: bytes, subject: str, reason: str) -> None:
        """Keep a message that cannot be read, with the reason, where an operator can find it."""
        SET_ASIDE.inc()
        self.log.warning("set_aside", subject=subject, reason=reason)
        kept = base64.b64encode(payload[:_KEPT_OF_UNREADABLE_BYTES]).decode()
        body = to_json({"subject": subject, "reason": reason, "size_bytes": len(payload), "base64": kept})
        # The next arbiter may meet the same bad event, and one copy is enough.
        message = Outgoing(subjects.set_aside(self.name), blake2b(body, digest_size=12).hexdigest(), body)
        with contextlib.suppress(LogUnavailable):
            await self.bus.append([message])

    async def _write_and_fold(self, messages: Sequence[Outgoing]) -> None:
        """A fact proves that its event was stored, so only the last and any without one are confirmed."""
        if not messages:
            return
        *earlier, last = messages
        await self.folded(*await self._write([last], unconfirmed=earlier))
        if doubtful := [message for message in earlier if not self._took_effect.get(message.id)]:
            await self.folded(max(await self._write(doubtful)))

    async def _write(self, messages: Sequence[Outgoing], unconfirmed: Sequence[Outgoing] = ()) -> list[int]:
        try:
            return await self.bus.append(messages, unconfirmed=unconfirmed)
        except LogUnavailable as error:
            WRITE_FAILURES.inc()
            self.log.warning("write_failed", error=str(error))
            raise

    def _addressed(self, events: Sequence[Event], actor: str | None, time_ms: int | None) -> list[Outgoing]:
        time_ms = self.now_ms() if time_ms is None else time_ms
        submitted = {event.job: event for event in events if isinstance(event, Submitted)}
        messages = []
        for event in events:
            entry = Entry(event, self.name, time_ms, self._id_of(event), epoch=self.lease.epoch, actor=actor)
            entry.rules = NEWEST_RULES
            subject = subjects.fleet_events(self.name)
            if isinstance(event, JobEvent):
                job = submitted.get(event.job) or self.state.jobs.get(event.job)
                entry.traceparent = tracing.traceparent(event.job, job.caller_traceparent if job else None)
                # Nobody follows a job that has ended, and the arbiter will refuse the event.
                subject = subjects.job_events(job.team, event.job, self.name) if job else subject
                self.log.info(event.kind, job=event.job, trace_id=entry.traceparent[3:35])
            else:
                self.log.info(event.kind)
            _written(event.kind).inc()
            messages.append(Outgoing(subject, entry.id, self._encoded(entry)))
        return messages

    def _encoded(self, entry: Entry) -> bytes:
        """What has happened to a job must be written, whatever the words that explain it hold."""
        most_bytes = self.bus.client.max_payload - 2 * _AROUND_AN_EVENT_BYTES
        with contextlib.suppress(PydanticSerializationError):
            if len(payload := entry.encode()) <= most_bytes:
                return payload
        entry.event = shortened(entry.event, most_bytes)
        return entry.encode()

    def _id_of(self, event: Event) -> str:
        """A decision's cause is the log as its writer had read it."""
        if isinstance(event, Submitted):
            return event.job
        cause = f"{self.name} {self.lease.epoch} {self.state.sequence} {event.kind} "
        try:
            content = to_json(event)
        except PydanticSerializationError:
            content = to_json(shortened(event, 0))
        return blake2b(cause.encode() + content, digest_size=10).hexdigest()

    def _on_entry(self, entry: Entry) -> None:
        if entry.id in self._took_effect:
            self._took_effect[entry.id] = True
        for observer in self._observers:
            observer(entry)

    def _on_unreadable(self, stored: Stored, why: str) -> None:
        self._spawn(self.set_aside(stored.payload, stored.subject, f"event {stored.sequence}: {why}"))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


async def _readable(messages: AsyncIterator[Stored]) -> AsyncIterator[Entry]:
    async for stored in messages:
        try:
            entry = read_entry(stored)
        except UnreadableEventError:
            continue
        if entry:
            yield entry
