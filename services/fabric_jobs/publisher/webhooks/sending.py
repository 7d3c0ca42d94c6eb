"""One attempt to deliver one message."""

import asyncio
from http import HTTPStatus
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import NamedTuple

import httpx

from fabric_jobs.publisher.webhooks.signing import Keyring
from fabric_jobs.runtime.bulkheads import Bulkheads, Shares
from fabric_jobs.runtime.service import Service
from fabric_jobs.storage import StorageError
from fabric_schemas.api.webhooks import Payload
from fabric_schemas.units import format_duration
from fabric_schemas.webhooks import Endpoint, objection_to

_UNBOUNDED = 2**30
_SHARES = Shares(team_on_host=8, team=32, host=_UNBOUNDED, everybody=_UNBOUNDED)
"""Teams have no place in common, not even on one host, so that no hung receiver holds up another team."""


class Failure(NamedTuple):
    error: str
    is_final: bool = False
    retry_after_s: int = 0


class Sender:
    def __init__(self, service: Service, keyring: Keyring, timeout_ms: int) -> None:
        self._service, self._keyring, self._timeout_ms = service, keyring, timeout_ms
        self._places = Bulkheads(_SHARES)
        # It follows no redirect, which could lead to a host that is not allowed.
        self.http = httpx.AsyncClient(
            timeout=None,
            limits=httpx.Limits(max_connections=None),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),
            headers={"Content-Type": "application/json", "User-Agent": "fabric-webhooks"},
        )

    async def send(self, team: str, url: str, payload: Payload) -> Failure | None:
        origin, body = Endpoint.parse(url).origin, payload.model_dump_json().encode()
        async with self._places.turn(team, origin):
            await self._service.confirm_lease()
            config = self._service.state.config
            if team not in config.teams:
                return Failure(f"there is no team {team}", is_final=True)
            # A rejected job may name anything, and the operator may have taken an entry back.
            if objection := objection_to(url, config.allowed.webhooks, team):
                return Failure(objection, is_final=True)
            try:
                headers = await self._keyring.headers(team, origin, payload.id, body)
                # The answer's body is never read, so its size cannot matter.
                async with (
                    asyncio.timeout(self._timeout_ms / 1000),
                    self.http.stream("POST", url, content=body, headers=headers) as answer,
                ):
                    return _failure_in(answer)
            except TimeoutError:
                return Failure(f"it did not answer in {format_duration(self._timeout_ms)}")
            except StorageError as error:
                return Failure(f"it could not be signed: {error.detail}")
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
                return Failure(f"it could not be reached: {str(error)[:200] or type(error).__name__}")


def _failure_in(answer: httpx.Response) -> Failure | None:
    if answer.is_success:
        return None
    status, seconds = answer.status_code, answer.headers.get("Retry-After", "")
    return Failure(
        f"it answered {status}" + ", and redirects are not followed" * answer.is_redirect,
        is_final=status == HTTPStatus.GONE,
        retry_after_s=int(seconds[:9]) if seconds.isdecimal() else 0,
    )
