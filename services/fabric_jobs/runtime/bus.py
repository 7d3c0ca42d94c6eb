"""The connection to NATS, and the two things done over it: writing the log, and asking."""

import asyncio
import contextlib
import itertools
import ssl
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import structlog
from nats import errors
from nats.aio.msg import Msg
from pydantic_core import from_json, to_json

from fabric_jobs.runtime.archive import Archive
from fabric_jobs.runtime.connection import Connection
from fabric_jobs.runtime.settings import Settings, StartError
from fabric_jobs.storage import StorageError, open_store
from fabric_schemas import subjects
from fabric_schemas.events.envelope import CONTENT_TYPE

ANSWER_TIMEOUT_S = 5.0
_SET_ASIDE_BYTES = 64 * 2**20
_STREAM_NOT_FOUND = 10059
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
    def __init__(self, client: Connection, archive: Archive) -> None:
        self.client = client
        self.archive = archive
        self._inbox = client.new_inbox()
        self._tickets = itertools.count()
        self._unanswered: dict[str, asyncio.Future[Msg | None]] = {}
        """By reply subject. The reply is None if the connection breaks first."""
        self._batches: dict[int, _Batch] = {}
        self._is_near_limit = False

    @classmethod
    async def connect(cls, settings: Settings, user: str, *, patient: bool = True) -> Self:
        """Connect, and stay connected. If `patient`, wait for a server that is not there yet."""
        try:
            archive = Archive(open_store(settings.store_location))
        except StorageError as error:
            raise StartError(f"FABRIC_STORE: {error}") from None
        client = Connection()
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
        acknowledgements = await client.subscribe(f"{bus._inbox}.*.*", cb=bus._receive_acknowledgement)
        client.add_shortcut(acknowledgements, bus._acknowledge)
        return bus

    async def aclose(self) -> None:
        with contextlib.suppress(errors.Error, OSError, RuntimeError):
            await self.client.close()

    async def create_streams(self, replicas: int) -> None:
        """Make the log if there is none. One that exists is the operator's, and is left as it is."""
        common = {"storage": "file", "num_replicas": replicas}
        for config in (
            {"name": subjects.STREAM, "subjects": [subjects.ALL_EVENTS], "discard": "new"},
            {
                "name": subjects.SET_ASIDE_STREAM,
                "subjects": [subjects.ALL_SET_ASIDE],
                "max_bytes": _SET_ASIDE_BYTES,
            },
        ):
            try:
                await self.api(f"STREAM.INFO.{config['name']}")
            except LogUnavailable as error:
                if error.code != _STREAM_NOT_FOUND:
                    raise
                await self.api(f"STREAM.CREATE.{config['name']}", {**common, **config})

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
        return Extent(info["state"]["first_seq"], info["state"]["last_seq"])

    def check_sizes(self, messages: Sequence[Outgoing]) -> None:
        for message in messages:
            if len(message.payload) + 256 > self.client.max_payload:
                raise EventTooLarge(f"an event of {len(message.payload)} bytes is too large for NATS")

    async def append(self, messages: Sequence[Outgoing]) -> list[int]:
        """Write in order, without waiting between messages, and give each one's sequence."""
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
                for index, (subject, message_id, payload) in enumerate(messages):
                    headers = {"Nats-Msg-Id": message_id, "Content-Type": CONTENT_TYPE}
                    await self.client.publish(subject, payload, f"{self._inbox}.{ticket}.{index}", headers)
                await batch.answered
        except (TimeoutError, errors.Error) as error:
            raise LogUnavailable(f"the log did not confirm a write ({str(error) or 'timed out'})") from None
        finally:
            del self._batches[ticket]
        return [_checked(batch.answers.get(index))["seq"] for index in range(batch.size)]

    async def request(self, subject: str, payload: bytes, timeout_s: float) -> Msg:
        """As nats-py's, which on Python 3.11 can swallow a cancellation and so hang a shutdown."""
        if not self.client.is_connected:
            raise errors.ConnectionReconnectingError
        inbox = f"{self._inbox}.{next(self._tickets)}"
        answered: asyncio.Future[Msg | None] = asyncio.get_running_loop().create_future()
        self._unanswered[inbox] = answered
        try:
            async with asyncio.timeout(timeout_s):
                await self.client.publish(subject, payload, inbox)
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

    def _acknowledge(self, subject: bytes, _reply: bytes, answer: bytes) -> bool:
        _, ticket, index = subject.rsplit(b".", 2)
        if ticket.isdigit() and index.isdigit() and (batch := self._batches.get(int(ticket))):
            batch.take(int(index), answer)
        return True

    async def _receive_acknowledgement(self, message: Msg) -> None:
        self._acknowledge(message.subject.encode(), b"", message.data)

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
    config, used = info["config"], {"bytes": info["state"]["bytes"], "msgs": info["state"]["messages"]}
    return config["num_replicas"] > 1 and any(
        0 < config[f"max_{unit}"] < used[unit] + margin for unit, margin in _MARGINS.items()
    )


def _checked(reply: bytes | None) -> Any:
    if not reply:
        raise LogUnavailable("JetStream does not answer")
    answer = from_json(reply)
    if error := answer.get("error"):
        kind = LogFull if error.get("err_code") in _NO_SPACE else LogUnavailable
        raise kind(f"JetStream refused: {error.get('description')}", error.get("err_code"))
    return answer
