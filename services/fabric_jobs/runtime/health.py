"""/healthz, /readyz and /metrics, for probes and Prometheus."""

import asyncio
import contextlib
from collections.abc import Callable
from http import HTTPStatus

import h11
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fabric_jobs.runtime.settings import StartError

_PATIENCE_S = 5
_READ_BYTES = 16_384


async def serve_health(host: str, port: int, why_not_ready: Callable[[], str | None]) -> asyncio.Server:
    """Answer from the event loop: a loop that hangs fails its probe, and metrics see a state at rest."""

    def answer(path: bytes) -> tuple[HTTPStatus, bytes]:
        if path == b"/metrics":
            return HTTPStatus.OK, generate_latest()
        if path == b"/readyz" and (why := why_not_ready()) is not None:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{why}\n".encode()
        if path in (b"/healthz", b"/readyz"):
            return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n"

    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            async with asyncio.timeout(_PATIENCE_S):
                writer.write(await _exchange(reader, answer))
                await writer.drain()

    try:
        return await asyncio.start_server(respond, host, port)
    except OSError as error:
        raise StartError(f"cannot listen on {host}:{port} ({error}): change FABRIC_HEALTH_PORT") from None


async def _exchange(
    reader: asyncio.StreamReader, answer: Callable[[bytes], tuple[HTTPStatus, bytes]]
) -> bytes:
    """Read one request, and give the bytes of its response."""
    http = h11.Connection(h11.SERVER)
    try:
        while (request := http.next_event()) is h11.NEED_DATA:
            http.receive_data(await reader.read(_READ_BYTES))
    except h11.RemoteProtocolError as error:
        return _response(http, HTTPStatus(error.error_status_hint), f"{error}\n".encode())
    if not isinstance(request, h11.Request):
        return b""  # A TCP probe connects and leaves.
    status, body = answer(request.target.partition(b"?")[0])
    return _response(http, status, body, head_only=request.method == b"HEAD")


def _response(http: h11.Connection, status: HTTPStatus, body: bytes, *, head_only: bool = False) -> bytes:
    headers = [
        ("Content-Type", CONTENT_TYPE_LATEST),
        ("Content-Length", str(len(body))),
        ("Connection", "close"),
    ]
    head = http.send(h11.Response(status_code=status, reason=status.phrase, headers=headers))
    return head if head_only else head + http.send(h11.Data(body))
