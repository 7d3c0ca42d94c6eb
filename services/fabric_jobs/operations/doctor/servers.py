"""The checks that go straight to NATS and Redis."""

import asyncio
import contextlib
import ssl
from collections.abc import Mapping
from importlib.metadata import version
from typing import Literal
from urllib.parse import urlsplit

import redis
import structlog
from nats import errors
from nats.aio.client import Client

from fabric_jobs.operations.doctor import judgements
from fabric_jobs.operations.doctor.instances import judge_instances
from fabric_jobs.operations.nats_config import OPERATOR, SERVICES
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.instances import ask_instances
from fabric_jobs.runtime.lease import ask_leader
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import Settings, StartError
from fabric_schemas import subjects
from fabric_schemas.api.instances import Instance
from fabric_schemas.findings import Finding, failed, ok, or_ok
from fabric_schemas.model import ServiceName

_TIMEOUT_S = 5
_ASKS = 3
# Nothing listens here, and only the operator may publish to it.
_PROBE = "fabric.doctor"
_REGENERATE = (
    "Run `fabctl nats-config`, include its file in the server's configuration, and reload the server."
)


async def check_nats(settings: Settings, passwords: Mapping[str, str]) -> list[Finding]:
    # What goes wrong is reported as findings.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        bus = await Bus.connect(settings, OPERATOR, patient=False)
    except StartError as error:
        return [failed("nats", str(error), "Start NATS, or correct its address and the operator's password.")]
    async with contextlib.aclosing(bus):
        server = bus.client.connected_server_version
        release, servers = (server.major, server.minor, server.patch), len(bus.client.servers)
        findings = judgements.judge_server(release, bus.client.max_payload, servers)
        findings += await _check_permissions(settings, passwords)
        last_sequence = 0
        try:
            log = await bus.api(f"STREAM.INFO.{subjects.STREAM}")
            last_sequence = log["state"]["last_seq"]
            findings += judgements.judge_log(log)
            findings.append(
                judgements.judge_set_aside(await bus.api(f"STREAM.INFO.{subjects.SET_ASIDE_STREAM}"))
            )
        except LogUnavailable as error:
            fix = "Turn JetStream on and keep most NATS servers running. Any service then makes the streams."
            findings.append(failed("log", str(error), fix))
        for found in await asyncio.gather(*(_check_service(bus, name, last_sequence) for name in SERVICES)):
            findings += found
        with contextlib.suppress(LogUnavailable):
            findings += judge_instances(await _instances_at_one_place(bus))
    return findings


async def _instances_at_one_place(bus: Bus) -> list[Instance]:
    first = await ask_instances(bus, view_at_batch=0)
    batches = [each.batch for each in first if each.view]
    if len(set(batches)) <= 1:
        return first
    # The log is moving, so name a batch that all have yet to read.
    newest = max((each.batch for each in await ask_instances(bus)), default=0)
    return await ask_instances(bus, view_at_batch=newest + 3 * (newest - max(batches)) // 2 + 1)


def check_redis(url: str, password: str | None, ca_file: str | None) -> Finding:
    trust = {"ssl_ca_certs": ca_file} if ca_file else {}
    try:
        with redis.Redis.from_url(url, password=password, socket_timeout=_TIMEOUT_S, **trust) as client:
            return judgements.judge_redis(client.info())
    except (redis.RedisError, ValueError, TypeError) as error:
        fix = "Start Redis, or correct FABRIC_REDIS_URL. It is a cache, but `fabctl web` needs it to sign in."
        return failed("redis", str(error), fix)


async def _check_service(bus: Bus, name: ServiceName, last_sequence: int) -> list[Finding]:
    status, asked_ms = None, 0
    for _ in range(_ASKS):
        asked_ms = Service.now_ms()
        with contextlib.suppress(errors.Error):
            status = await ask_leader(bus, name)
            break
    between_ms = (asked_ms, Service.now_ms())
    return judgements.judge_service(
        name, status, last_sequence=last_sequence, between_ms=between_ms, version=version("fabric-jobs")
    )


async def _check_permissions(settings: Settings, passwords: Mapping[str, str]) -> list[Finding]:
    if await _probe(settings, None, None) != "refused":
        return [failed("permissions", "NATS lets anyone in without a password", _REGENERATE)]
    if not passwords:
        return [ok("permissions", "NATS wants a password; give --credentials to try each user's")]
    problems = []
    for user, password in passwords.items():
        outcome = await _probe(settings, user, password)
        if outcome == "refused":
            problems.append(failed("permissions", f"NATS refuses the password of {user}", _REGENERATE))
        elif outcome == "unconfined":
            problems.append(
                failed("permissions", f"{user} may publish outside its own subjects", _REGENERATE)
            )
    return or_ok(problems, "permissions", f"each of {len(passwords)} users can log in and is confined")


async def _probe(
    settings: Settings, user: str | None, password: str | None
) -> Literal["refused", "confined", "unconfined"]:
    """Log in as `user`, and publish where no service or team may."""
    client, denied = Client(), asyncio.Event()

    async def report(error: Exception) -> None:
        if "permissions violation" in str(error).lower():
            denied.set()

    urls = [urlsplit(url.strip()) for url in settings.nats_url.get_secret_value().split(",")]
    try:
        await client.connect(
            [f"{url.scheme}://{url.netloc.rpartition('@')[2]}" for url in urls],
            user=user,
            password=password,
            tls=ssl.create_default_context(cafile=settings.nats_ca_file) if settings.nats_ca_file else None,
            error_cb=report,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
        )
        await client.publish(_PROBE)
        # The server answers in order, but nats-py may send the first ping ahead of the message.
        for _ in range(2):
            await client.flush(_TIMEOUT_S)
    except (errors.Error, OSError):
        return "refused"
    finally:
        with contextlib.suppress(errors.Error, OSError):
            await client.close()
    return "confined" if denied.is_set() else "unconfined"
