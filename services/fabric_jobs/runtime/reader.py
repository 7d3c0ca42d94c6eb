"""Reading the log in order, with no gap and no repeat, through restarts of the server."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import structlog
from nats import errors
from nats.aio.msg import Msg

from fabric_jobs.runtime.archive import Stored, segment_of
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.storage import StorageError
from fabric_schemas import subjects
from fabric_schemas.events import Entry
from fabric_schemas.events.envelope import UnreadableEventError, decode

_CHECK_EVERY_S = 1.0
_HEARTBEAT_S = 2
_SILENT_CHECKS = 5
_NANOSECONDS = 10**9

log = structlog.get_logger()


class Reader:
    """Hands each message after `position` to `deliver`, from the archive first if it is that far behind.

    The server remembers nothing for a reader: its consumer is a throw-away that needs no acknowledgements,
    and is replaced from `position` at the first sign of a gap or silence. nats-py's ordered consumer does
    much the same, but cannot be told that the log has moved on without it.
    """

    def __init__(
        self, bus: Bus, position: int, deliver: Callable[[Stored], None], subject: str = subjects.ALL_EVENTS
    ) -> None:
        self.position = position
        self.exhausted = asyncio.Event()
        """Set once all that the stream held has been delivered."""
        self.is_at_end = False
        """Whether that is so now."""
        self._bus = bus
        self._deliver = deliver
        self._subject = subject
        self._broken: asyncio.Future[None] | None = None
        self._delivered = 0
        self._held = math.inf
        """How many the consumer had to deliver when it was made."""
        self._heard = False
        self._opened_at = 0.0
        self._known_gap = (0, 0)
        self._wanted = asyncio.Event()
        self._wanted.set()

    async def run(self) -> None:
        """Read for ever, whatever is down."""
        while True:
            try:
                await self.consume()
            except LogUnavailable as error:
                log.warning("log_unreadable", error=str(error))
                await asyncio.sleep(_CHECK_EVERY_S / 4)

    async def consume(self) -> None:
        """Read until the log cannot be reached."""
        try:
            while True:
                await self._backfill()
                await self._consume()
        except errors.Error as error:
            raise LogUnavailable(f"NATS does not answer ({error})") from None

    def restart_if_idle(self, for_s: float) -> None:
        """For a caller who knows that there is more. A consumer that was only just made is given time."""
        if time.monotonic() - self._opened_at > 2 * for_s:
            self.restart()

    def restart(self) -> None:
        if self._broken and not self._broken.done():
            self._broken.set_result(None)

    def pause(self) -> None:
        """Deliver nothing more until `resume`, but for the rest of an archived segment."""
        self._wanted.clear()
        self.restart()

    def resume(self) -> None:
        self._wanted.set()

    async def _backfill(self) -> None:
        while await self._wanted.wait() and self.position + 1 < (first := (await self._bus.extent()).first):
            last = min(first - 1, segment_of(self.position + 1)[-1])
            for stored in (await archived_around(self._bus, self.position + 1)).values():
                if self.position < stored.sequence <= last and subjects.matches(
                    self._subject, stored.subject
                ):
                    self.position = stored.sequence
                    self._deliver(stored)
            self.position = last

    async def _consume(self) -> None:
        client = self._bus.client
        inbox, reconnects = client.new_inbox(), client.stats["reconnects"]
        broken = self._broken = asyncio.get_running_loop().create_future()
        self._delivered, self._held, self._opened_at = 0, math.inf, time.monotonic()

        async def receive(message: Msg) -> None:
            if broken.done():
                return
            if not message.reply.startswith("$JS.ACK."):
                await self._answer_server(message)
                return
            try:
                self._take(message)
            except Exception as error:
                # nats-py would log it and carry on, with an event missing from the fold.
                broken.set_exception(error)

        subscription = await client.subscribe(inbox, cb=receive)
        try:
            consumer = await self._create_consumer(inbox)
            self._held = consumer["num_pending"] + consumer["delivered"]["consumer_seq"]
            self.is_at_end |= not (self._held or self._delivered)
            self._note_progress()
            await self._watch(broken, reconnects)
        finally:
            self.is_at_end = False
            self.restart()
            with contextlib.suppress(errors.Error):
                await subscription.unsubscribe()

    async def _watch(self, broken: asyncio.Future[None], reconnects: int) -> None:
        """Return once the consumer cannot be relied on."""
        silent, stats = 0, self._bus.client.stats
        while not broken.done() and silent < _SILENT_CHECKS and reconnects == stats["reconnects"]:
            self._heard = False
            await asyncio.wait([broken], timeout=_CHECK_EVERY_S)
            silent = 0 if self._heard else silent + 1
        if broken.done():
            broken.result()

    async def _create_consumer(self, inbox: str) -> Any:
        config = {
            "deliver_subject": inbox,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.position + 1,
            "ack_policy": "none",
            "max_deliver": 1,
            "flow_control": True,
            "idle_heartbeat": _HEARTBEAT_S * _NANOSECONDS,
            "inactive_threshold": 5 * _NANOSECONDS,
            "num_replicas": 1,
            "mem_storage": True,
        }
        if self._subject != subjects.ALL_EVENTS:
            config["filter_subject"] = self._subject
        request = {"stream_name": subjects.STREAM, "config": config}
        return await self._bus.api(f"CONSUMER.CREATE.{subjects.STREAM}", request, timeout_s=2)

    async def _answer_server(self, message: Msg) -> None:
        """A heartbeat or flow control, which later events may have overtaken."""
        self._heard, headers = True, message.headers or {}
        if int(headers.get("Nats-Last-Consumer", 0)) > self._delivered:
            self.restart()
        try:
            if reply := message.reply or headers.get("Nats-Consumer-Stalled"):
                await self._bus.publish(reply)
            elif not self.is_at_end:
                self.restart()  # it is idle, so its count is wrong
        except errors.Error:
            self.restart()

    def _take(self, message: Msg) -> None:
        self._heard = True
        # $JS.ACK.<stream>.<consumer>.<deliveries>.<stream seq>.<consumer seq>.<time>.<pending>, and in its
        # second form a domain and an account come after ACK.
        tokens = message.reply.split(".")
        place, delivered, _, pending = tokens[5:9] if len(tokens) == 9 else tokens[7:11]
        sequence = int(place)
        skips = sequence > self.position + 1
        if int(delivered) != self._delivered + 1 or (skips and self._is_new_gap(sequence)):
            self.restart()
            return
        self._delivered += 1
        if sequence > self.position:
            self.position = sequence
            self._deliver(Stored(sequence, message.subject, message.data))
        self.is_at_end = pending == "0"
        self._note_progress()

    def _note_progress(self) -> None:
        """NATS 2.9 may count twice what was stored as the consumer was made, and then never says 0."""
        if self.is_at_end or self._delivered >= self._held:
            self.exhausted.set()

    def _is_new_gap(self, sequence: int) -> bool:
        """Events may have been archived just now. A gap that outlasts a look there was deleted."""
        gap = (self.position, sequence)
        if self._subject != subjects.ALL_EVENTS or gap == self._known_gap:
            return False
        self._known_gap = gap
        return True


def read_entry(stored: Stored) -> Entry | None:
    """Decode a message of the log. NATS vouches for the subject, so it decides who wrote it."""
    entry = decode(stored.payload, stored.sequence)
    if entry and not stored.subject.endswith("." + entry.service):
        raise UnreadableEventError(f"its source is {entry.service}, which its subject does not name")
    return entry


async def archived_around(bus: Bus, sequence: int) -> dict[int, Stored]:
    try:
        return await bus.archive.around(sequence)
    except StorageError as error:
        raise LogUnavailable(
            f"event {sequence} has left the stream, and the archive cannot be read ({error}): "
            "every service needs the same FABRIC_STORE"
        ) from None
