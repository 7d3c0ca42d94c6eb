"""The connection to NATS, and the two things done over it: writing the log, and asking."""

import asyncio
import contextlib
import itertools
import ssl
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import structlog
from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from pydantic_core import from_json, to_json

from fabric_jobs.runtime.archive import Archive
from fabric_jobs.runtime.settings import Settings, StartError
from fabric_jobs.storage import StorageError, open_store
from fabric_schemas import subjects
from fabric_schemas.events.envelope import CONTENT_TYPE

ANSWER_TIMEOUT_S = 5.0
_BUFFER_BYTES = 2 * 2**20
_SET_ASIDE_BYTES = 64 * 2**20
_KEPT_FACTS = 500_000
_STREAM_NOT_FOUND = 10059
_ONE_EVENT = {"bytes": 4096, "msgs": 1}
# Some seconds of the fastest writing. Services look at the log's size once a second.
_MARGINS = {"bytes": 32 * 2**20, "msgs": 50_000}
# The stream's own limit or a store that failed to write, and the server's or account's resources.
_NO_SPACE = (10077, 10023, 10002, 10047)

log = structlog.get_logger()


class LogUnavailable(Exception):  # noqa: N818
    """The log did not confirm. What was sent may or may not be in it, and is safe to send again."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class LogFull(LogUnavailable):
    """The log has no space, so it refuses new events and keeps the old."""


class EventTooLarge(ValueError):  # noqa: N818
    """The server's `max_payload` is smaller than the event."""


class Outgoing(NamedTuple):
    subject: str
    id: str
    payload: bytes


class Extent(NamedTuple):
    """The sequences that the stream holds."""

    first: int
    last: int


class _Batch:
    """Messages that were written together, and what the log has answered to each."""

    __slots__ = ("answered", "answers", "size")

    def __init__(self, size: int) -> None:
        self.size = size
        self.answers: dict[int, bytes] = {}
        self.answered: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def take(self, index: int, answer: bytes) -> None:
        self.answers[index] = answer
        if len(self.answers) == self.size:
            self.stop_waiting()

    def stop_waiting(self) -> None:
        if not self.answered.done():
            self.answered.set_result(None)


class Bus:
    def __init__(self, client: Client, archive: Archive) -> None:
        self.client = client
        self.archive = archive
        self._inbox = client.new_inbox()
        self._tickets = itertools.count()
        self._unanswered: dict[str, asyncio.Future[Msg | None]] = {}
        """By reply subject. The reply is None if the connection breaks first."""
        self._batches: dict[int, _Batch] = {}
        self._is_near_limit = False
        self.is_log_full = False
        """When its extent was last asked for. Only a limit of the stream is seen, and no full disk."""

    @classmethod
    async def connect(cls, settings: Settings, user: str, *, patient: bool = True) -> Self:
        """Connect, and stay connected. If `patient`, wait for a server that is not there yet."""
        try:
            archive = Archive(open_store(settings.store_location))
        except StorageError as error:
            raise StartError(f"FABRIC_STORE: {error}") from None
        client = Client()
        refused: list[Exception] = []

        async def report(error: Exception) -> None:
            log.warning("nats_error", error=str(error) or type(error).__name__)
            if isinstance(error, ssl.SSLError) or "authorization" in str(error).lower():
                refused.append(error)

        async def disconnected() -> None:
            if bus is not None:
                bus._give_up_waiting()

        bus = None
        password_file, ca_file = settings.nats_password_file, settings.nats_ca_file
        connecting = asyncio.ensure_future(
            client.connect(
                [url.strip() for url in settings.nats_url.get_secret_value().split(",")],
                name=f"fabric-{user}",
                user=user if password_file else None,
                password=password_file.read_text("utf-8-sig").strip() if password_file else None,
                tls=ssl.create_default_context(cafile=ca_file) if ca_file else None,
                inbox_prefix=f"_INBOX.{user}",
                error_cb=report,
                disconnected_cb=disconnected,
                max_reconnect_attempts=-1 if patient else 1,
                reconnect_time_wait=0.25,  # type: ignore[arg-type]
                pending_size=_BUFFER_BYTES,
                ping_interval=2,
                max_outstanding_pings=3,
            )
        )
        try:
            while not connecting.done() and not refused:
                await asyncio.wait([connecting], timeout=0.25)
            if not connecting.done():
                raise StartError(
                    f"NATS refused the connection ({refused[0]}): check FABRIC_NATS_URL, "
                    "FABRIC_NATS_PASSWORD_FILE and FABRIC_NATS_CA_FILE"
                )
            connecting.result()
        except (errors.Error, OSError) as error:
            raise StartError(f"cannot reach NATS ({error}): check FABRIC_NATS_URL") from None
        finally:
            connecting.cancel()
        bus = cls(client, archive)
        await client.subscribe(f"{bus._inbox}.*", cb=bus._receive)
        await client.subscribe(f"{bus._inbox}.*.*", cb=bus._receive_acknowledgement)
        return bus

    async def aclose(self) -> None:
        with contextlib.suppress(errors.Error, OSError, RuntimeError):
            await self.client.close()

    async def create_streams(self, replicas: int) -> None:
        """Make the log if there is none. One that exists is the operator's, and is left as it is."""
        await self.create_stream(subjects.STREAM, replicas, subjects=[subjects.ALL_EVENTS], discard="new")
        await self.create_stream(
            subjects.SET_ASIDE_STREAM, replicas, subjects=[subjects.ALL_SET_ASIDE], max_bytes=_SET_ASIDE_BYTES
        )

    async def create_facts_stream(self, replicas: int) -> None:
        """Apart from the others: no service reads it, and users that 0.1.0 configured may not make it."""
        await self.create_stream(
            subjects.FACTS_STREAM, replicas, subjects=[subjects.ALL_FACTS], max_msgs=_KEPT_FACTS
        )

    async def create_stream(self, name: str, replicas: int, **options: object) -> None:
        """Unless it exists."""
        try:
            await self.api(f"STREAM.INFO.{name}")
        except LogUnavailable as error:
            if error.code != _STREAM_NOT_FOUND:
                raise
            config = {"name": name, "storage": "file", "num_replicas": replicas}
            await self.api(f"STREAM.CREATE.{name}", config | options)

    async def api(self, call: str, request: object = None, timeout_s: float = ANSWER_TIMEOUT_S) -> Any:
        """Call JetStream's API."""
        body = b"" if request is None else to_json(request)
        try:
            reply = await self.request(f"$JS.API.{call}", body, timeout_s)
        except errors.Error as error:
            raise LogUnavailable(f"JetStream does not answer ({error})") from None
        return _checked(reply.data)

    async def extent(self, timeout_s: float = ANSWER_TIMEOUT_S) -> Extent:
        info = await self.api(f"STREAM.INFO.{subjects.STREAM}", timeout_s=timeout_s)
        if "cluster" in info and not info["cluster"].get("leader"):
            raise LogUnavailable("the log has no leader")
        self._is_near_limit = _is_near_limit(info)
        self.is_log_full = self._is_near_limit or _has_less_room(info, _ONE_EVENT)
        return Extent(info["state"]["first_seq"], info["state"]["last_seq"])

    def check_sizes(self, messages: Sequence[Outgoing]) -> None:
        for message in messages:
            self.check_size(message.payload)

    def check_size(self, payload: bytes, headroom_bytes: int = 256) -> None:
        if len(payload) + headroom_bytes > self.client.max_payload:
            raise EventTooLarge(f"an event of {len(payload)} bytes is too large for NATS")

    async def append(
        self, messages: Sequence[Outgoing], *, unconfirmed: Sequence[Outgoing] = ()
    ) -> list[int]:
        """Write in order, without waiting between messages, and give each one's sequence.

        Those `unconfirmed` go first, and their writer must learn in another way whether they were stored.
        """
        if not self.client.is_connected:
            raise LogUnavailable("NATS is not connected")
        if self._is_near_limit:
            raise LogFull("a replicated log takes nothing this near its limit")
        self.check_sizes(messages)
        if not messages:
            return []
        ticket = next(self._tickets)
        batch = self._batches[ticket] = _Batch(len(messages))
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                for index, message in enumerate([*unconfirmed, *messages], -len(unconfirmed)):
                    headers = {"Nats-Msg-Id": message.id, "Content-Type": CONTENT_TYPE}
                    reply = f"{self._inbox}.{ticket}.{index}" if index >= 0 else ""
                    await self.publish(message.subject, message.payload, reply, headers)
                await batch.answered
        except (TimeoutError, errors.Error) as error:
            raise LogUnavailable(f"the log did not confirm a write ({str(error) or 'timed out'})") from None
        finally:
            del self._batches[ticket]
        sequences = [_checked(batch.answers.get(index))["seq"] for index in range(batch.size)]
        return sequences if all(sequences) else _of_first_copies(messages, sequences)

    async def append_after(self, last: int, messages: Sequence[tuple[str, bytes]]) -> None:
        """Write each message just behind the one before, or not at all, so that one answer speaks for all."""
        try:
            for place, (subject, payload) in enumerate(messages, last):
                headers = {"Nats-Expected-Last-Sequence": str(place), "Content-Type": CONTENT_TYPE}
                if place + 1 < last + len(messages):
                    await self.publish(subject, payload, headers=headers)
                else:
                    _checked((await self.request(subject, payload, ANSWER_TIMEOUT_S, headers)).data)
        except errors.Error as error:
            raise LogUnavailable(f"the stream did not confirm a write ({error})") from None

    async def publish(
        self, subject: str, payload: bytes = b"", reply: str = "", headers: dict[str, str] | None = None
    ) -> None:
        """As nats-py's, which swallows a cancellation while it waits for a full buffer to drain."""
        if self.client.pending_data_size + len(payload) < _BUFFER_BYTES // 2:
            await self.client.publish(subject, payload, reply, headers)
            return
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        await self.client.publish(subject, payload, reply, headers)
        if task and task.cancelling() > cancels:
            raise asyncio.CancelledError

    async def ask_all(self, subject: str, payload: bytes, wait_s: float) -> list[bytes]:
        """Every answer that comes within this time."""
        answers: list[bytes] = []

        async def receive(reply: Msg) -> None:
            answers.append(reply.data)

        inbox = self.client.new_inbox()
        subscription = await self.client.subscribe(inbox, cb=receive)
        try:
            await self.publish(subject, payload, inbox)
            await asyncio.sleep(wait_s)
        finally:
            await subscription.unsubscribe()
        return [answer for answer in answers if answer]

    async def request(
        self, subject: str, payload: bytes, timeout_s: float, headers: dict[str, str] | None = None
    ) -> Msg:
        """As nats-py's, which on Python 3.11 can swallow a cancellation and so hang a shutdown."""
        if not self.client.is_connected:
            raise errors.ConnectionReconnectingError
        inbox = f"{self._inbox}.{next(self._tickets)}"
        answered: asyncio.Future[Msg | None] = asyncio.get_running_loop().create_future()
        self._unanswered[inbox] = answered
        try:
            async with asyncio.timeout(timeout_s):
                await self.publish(subject, payload, inbox, headers)
                reply = await answered
        except TimeoutError:
            raise errors.TimeoutError from None
        finally:
            del self._unanswered[inbox]
        if reply is None:
            raise errors.ConnectionReconnectingError
        if reply.headers and reply.headers.get("Status") == "503":
            raise errors.NoRespondersError
        return reply

    async def _receive_acknowledgement(self, message: Msg) -> None:
        _, ticket, index = message.subject.rsplit(".", 2)
        if ticket.isdigit() and index.isdigit() and (batch := self._batches.get(int(ticket))):
            batch.take(int(index), message.data)

    async def _receive(self, reply: Msg) -> None:
        answered = self._unanswered.get(reply.subject)
        if answered and not answered.done():
            answered.set_result(reply)

    def _give_up_waiting(self) -> None:
        for answered in self._unanswered.values():
            if not answered.done():
                answered.set_result(None)
        for batch in self._batches.values():
            batch.stop_waiting()


def _is_near_limit(info: Any) -> bool:
    """Whether to stop writing before NATS refuses, which a replicated stream does not survive intact.

    Before NATS 2.14 each copy applies the limit for itself. One that restarts after the limit was raised then
    stores the writes that the others refused, and numbers all later ones differently (nats-server 7608).
    """
    return info["config"]["num_replicas"] > 1 and _has_less_room(info, _MARGINS)


def _has_less_room(info: Any, room: dict[str, int]) -> bool:
    used = {"bytes": info["state"]["bytes"], "msgs": info["state"]["messages"]}
    return any(0 < info["config"][f"max_{unit}"] < used[unit] + amount for unit, amount in room.items())


def _of_first_copies(messages: Sequence[Outgoing], sequences: list[int]) -> list[int]:
    """NATS 2.10 answers 0 for a copy of a message that it is still replicating, and may yet lose."""
    stored = {message.id: sequence for message, sequence in zip(messages, sequences, strict=True) if sequence}
    if any(message.id not in stored for message in messages):
        raise LogUnavailable("the log has not yet stored an earlier copy of a write")
    return [stored[message.id] for message in messages]


def _checked(reply: bytes | None) -> Any:
    if not reply:
        raise LogUnavailable("JetStream does not answer")
    answer = from_json(reply)
    if error := answer.get("error"):
        kind = LogFull if error.get("err_code") in _NO_SPACE else LogUnavailable
        raise kind(f"JetStream refused: {error.get('description')}", error.get("err_code"))
    return answer
