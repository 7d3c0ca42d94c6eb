"""Making calls, blocking or async. Only the waiting differs; what to send and when to retry is shared."""

import asyncio
import functools
import itertools
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import httpx

from fabric_jobs.client.calls import Call, Feed
from fabric_jobs.client.discovery import find
from fabric_jobs.client.errors import RefusedError, UnreachableError

P = ParamSpec("P")
T = TypeVar("T")

_LONGEST_PAUSE_S = 2.0
# A wait may last for days, so it outlives a restart of the gateway.
_FOLLOWING_RETRIES = 30


class _Connection:
    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        state_dir: Path | None = None,
        ca_file: Path | None = None,
        timeout_s: float = 30,
        retries: int = 3,
    ) -> None:
        """Connect to `url`, or else as FABRIC_URL, FABRIC_TOKEN, FABRIC_CA_FILE and FABRIC_STATE say."""
        self.address = address = find(url, token, state_dir)
        self._retries = retries
        self._has_answered = False
        self._options: dict[str, Any] = {
            "base_url": address.url,
            "headers": {"Authorization": f"Bearer {address.token}".encode()} if address.token else {},
            "timeout": timeout_s,
            # Loading certificates takes longer than a local call, so it is left to those who need them.
            "verify": _trust(ca_file)
            if address.url.startswith("https")
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            "trust_env": address.state_dir is None,
        }

    def _pause_after(
        self, error: httpx.TransportError | RefusedError, call: Call[Any], attempt: int
    ) -> float:
        """How long to wait before trying again. Raises if that is no use, or could do harm."""
        retries = (
            _FOLLOWING_RETRIES if call.takes_s and self._has_answered and self._retries else self._retries
        )
        may_retry = attempt < retries and (call.may_repeat or isinstance(error, httpx.ConnectError))
        pause_s = min(0.1 * 2.0**attempt, _LONGEST_PAUSE_S)
        if isinstance(error, RefusedError):
            if may_retry and error.status in (429, 503) and error.code != "queue_full":
                return pause_s
            raise error
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            advice = "If its certificate is from a private authority, set FABRIC_CA_FILE."
        elif may_retry:
            return pause_s
        else:
            advice = "Is `fabctl up` still running?" if self.address.state_dir else "Check FABRIC_URL."
        cause = str(error) or type(error).__name__
        raise UnreachableError(f"Cannot reach Fabric at {self.address.url} ({cause}). {advice}") from error


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    chosen = ca_file or os.environ.get("FABRIC_CA_FILE") or None
    try:
        return ssl.create_default_context(cafile=chosen)
    except OSError as error:
        raise UnreachableError(f"{chosen} cannot be used as a certificate authority: {error}") from None


class Blocking(_Connection):
    @functools.cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(**self._options)

    def send(self, call: Call[T]) -> T:
        if call.prepare:
            call = replace(call, body=call.prepare(self))
        while True:
            try:
                answer = self._send_with_retries(call)
            except RefusedError as error:
                call = call.instead(error)
                continue
            if (following := call.after(answer)) is None:
                return answer
            call = following

    def carry_out(self, procedure: "Callable[[Blocking], T]") -> T:
        return procedure(self)

    def follow(self, feed: Feed[T]) -> Iterator[T]:
        call: Call[Any] | None = feed.first
        while call:
            items, call = feed.turn(self.send(call))
            yield from items

    def stream(self, call: Call[bytes]) -> Iterator[bytes]:
        """An answer of any size, as it arrives. It is asked for once."""
        try:
            with closing(self._http.send(call.request(self._http), stream=True)) as response:
                if not response.is_success:
                    response.read()
                    call.read(response)
                yield from response.iter_bytes()
        except httpx.TransportError as error:
            raise UnreachableError(
                f"A transfer from {self.address.url} broke off ({error}). Try again."
            ) from error

    def _send_with_retries(self, call: Call[T]) -> T:
        attempts = itertools.count()
        while True:
            try:
                answer = call.read(self._http.send(call.request(self._http)))
            except (httpx.TransportError, RefusedError) as error:
                time.sleep(self._pause_after(error, call, next(attempts)))
            else:
                self._has_answered = True
                return answer

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Async(_Connection):
    _twin: type[Blocking] = Blocking

    @functools.cached_property
    def _http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self._options)

    async def send(self, call: Call[T]) -> T:
        if call.prepare:
            call = replace(call, body=await self.carry_out(call.prepare))
        while True:
            try:
                answer = await self._send_with_retries(call)
            except RefusedError as error:
                call = call.instead(error)
                continue
            if (following := call.after(answer)) is None:
                return answer
            call = following

    async def carry_out(self, procedure: Callable[[Blocking], T]) -> T:
        """Work on files blocks, so it gets a thread and a blocking client."""
        twin = self._twin(self.address.url, self.address.token, retries=self._retries)
        twin.address, twin._options = self.address, self._options
        with twin:
            return await asyncio.to_thread(procedure, twin)

    async def follow(self, feed: Feed[T]) -> AsyncIterator[T]:
        call: Call[Any] | None = feed.first
        while call:
            items, call = feed.turn(await self.send(call))
            for item in items:
                yield item

    async def _send_with_retries(self, call: Call[T]) -> T:
        attempts = itertools.count()
        while True:
            try:
                answer = call.read(await self._http.send(call.request(self._http)))
            except (httpx.TransportError, RefusedError) as error:
                await asyncio.sleep(self._pause_after(error, call, next(attempts)))
            else:
                self._has_answered = True
                return answer

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class Endpoint(Generic[P, T]):
    """Turns the description of a call into a method that blocks on one client and is async on the other."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Call[T]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: Blocking, owner: object) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Async, owner: object) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: object) -> Any:
        return _bind(self._describe, client, "send")


class FeedEndpoint(Generic[P, T]):
    """The same for a feed, which becomes an iterator or an async iterator."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Feed[T]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: Blocking, owner: object) -> Callable[P, Iterator[T]]: ...
    @overload
    def __get__(self, client: Async, owner: object) -> Callable[P, AsyncIterator[T]]: ...
    def __get__(self, client: Any, owner: object) -> Any:
        return _bind(self._describe, client, "follow")


class FileEndpoint(Generic[P, T]):
    """The same for a procedure that makes several calls and works on files."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Callable[[Blocking], T]]) -> None:
        self._describe = describe

    @overload
    def __get__(self, client: Blocking, owner: object) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: Async, owner: object) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: object) -> Any:
        return _bind(self._describe, client, "carry_out")


def _bind(describe: Callable[..., Any], client: Any, carrier: str) -> Callable[..., Any]:
    @functools.wraps(describe)
    def method(*args: Any, **kwargs: Any) -> Any:
        return getattr(client, carrier)(describe(client, *args, **kwargs))

    return method
