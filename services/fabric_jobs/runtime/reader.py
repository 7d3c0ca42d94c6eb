"""Reading the log in order, with no gap and no repeat, through restarts of the server."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import structlog
from nats import errors
from nats.aio.msg import Msg

from fabric_jobs.runtime.archive import Stored, segment_of
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.storage import StorageError
from fabric_schemas import subjects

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
        self._bus = bus
        self._deliver = deliver
        self._subject = subject
        self._broken: asyncio.Future[None] | None = None
        self._delivered = 0
        self._heard = False
        self._opened_at = 0.0
        self._known_gap = (0, 0)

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

    async def _backfill(self) -> None:
        while self.position + 1 < (first := (await self._bus.extent()).first):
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
        self._delivered, self._opened_at = 0, time.monotonic()

        def take(subject: bytes, reply: bytes, payload: bytes) -> bool:
            if not reply.startswith(b"$JS.ACK."):
                return False
            try:
                if not broken.done():
                    self._take(subject, reply, payload)
            except Exception as error:
                # nats-py would log it and carry on, with an event missing from the fold.
                broken.set_exception(error)
            return True

        async def receive(message: Msg) -> None:
            if not take(message.subject.encode(), message.reply.encode(), message.data) and not broken.done():
                await self._answer_server(message)

        subscription = await client.subscribe(inbox, cb=receive)
        client.add_shortcut(subscription, take)
        try:
            consumer = await self._create_consumer(inbox)
            if not consumer["num_pending"] and not consumer["delivered"]["consumer_seq"]:
                self.exhausted.set()
            await self._watch(broken, reconnects)
        finally:
            client.remove_shortcut(subscription)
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

    async def _create_consumer(self, inbox: str) -> dict[str, dict[str, int]]:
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
        consumer: dict[str, dict[str, int]] = await self._bus.api(
            f"CONSUMER.CREATE.{subjects.STREAM}", request, timeout_s=2
        )
        return consumer

    async def _answer_server(self, message: Msg) -> None:
        """A heartbeat or flow control, which later events may have overtaken."""
        self._heard, headers = True, message.headers or {}
        if int(headers.get("Nats-Last-Consumer", 0)) > self._delivered:
            self.restart()
        try:
            if reply := message.reply or headers.get("Nats-Consumer-Stalled"):
                await self._bus.client.publish(reply)
        except errors.Error:
            self.restart()

    def _take(self, subject: bytes, reply: bytes, payload: bytes) -> None:
        self._heard = True
        # $JS.ACK.<stream>.<consumer>.<deliveries>.<stream seq>.<consumer seq>.<time>.<pending>, and in its
        # second form a domain and an account come after ACK.
        tokens = reply.split(b".")
        place, delivered, _, pending = tokens[5:9] if len(tokens) == 9 else tokens[7:11]
        sequence = int(place)
        skips = sequence > self.position + 1
        if int(delivered) != self._delivered + 1 or (skips and self._is_new_gap(sequence)):
            self.restart()
            return
        self._delivered += 1
        if sequence > self.position:
            self.position = sequence
            self._deliver(Stored(sequence, subject.decode(), payload))
        if pending == b"0":
            self.exhausted.set()

    def _is_new_gap(self, sequence: int) -> bool:
        """Events may have been archived just now. A gap that outlasts a look there was deleted."""
        gap = (self.position, sequence)
        if self._subject != subjects.ALL_EVENTS or gap == self._known_gap:
            return False
        self._known_gap = gap
        return True


async def archived_around(bus: Bus, sequence: int) -> dict[int, Stored]:
    try:
        return await bus.archive.around(sequence)
    except StorageError as error:
        raise LogUnavailable(
            f"event {sequence} has left the stream, and the archive cannot be read ({error}): "
            "every service needs the same FABRIC_STORE"
        ) from None
