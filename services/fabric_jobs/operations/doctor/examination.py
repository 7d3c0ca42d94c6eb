"""Find out what can be reached from here, and check all of it."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from pydantic import SecretStr

from fabric_jobs.client import Client, FabricError, RefusedError, UnreachableError
from fabric_jobs.client.calls import Call
from fabric_jobs.operations.doctor.fences import judge_fences
from fabric_schemas.findings import Checkup, Finding, failed, ok, skipped

_CHECKUP_TIMEOUT_S = 70
_INSTALL = "pip install 'fabric-jobs[gateway]'"


def check_gateway() -> list[Finding]:
    try:
        with Client(timeout_s=10, retries=0) as client:
            reached = ok("api", f"{client.address.url} knows you as {client.whoami().name}")
            findings = [reached, *judge_fences(client.fences())]
        return [*findings, *_check_up()]
    except UnreachableError as error:
        return [failed("api", str(error), "Start the gateway, or correct FABRIC_URL or FABRIC_STATE.")]
    except FabricError as error:
        return [failed("api", str(error), "Check FABRIC_TOKEN, and read the gateway's log.")]


def _check_up() -> Sequence[Finding]:
    try:
        with Client(timeout_s=_CHECKUP_TIMEOUT_S, retries=0) as client:
            return client.send(Call("GET", "/v1/checkup", Checkup)).findings
    except RefusedError as error:
        fix = {403: "Use an operator's token.", 404: "Upgrade the gateway."}.get(error.status)
        if fix is None:
            raise
        return [skipped("store", "the store, teams, registry and pools were not checked", fix)]


def check_nats(local_url: str | None, credentials: Path | None) -> list[Finding]:
    if not (local_url or os.environ.get("FABRIC_NATS_URL")):
        fix = "Set FABRIC_NATS_URL, and FABRIC_NATS_PASSWORD_FILE to the operator's password."
        return [skipped("nats", "NATS, the log and the services were not checked", fix)]
    if not (find_spec("nats") and find_spec("redis")):
        return [skipped("nats", "NATS, the log and the services were not checked", _INSTALL)]
    from fabric_jobs.operations.doctor import servers
    from fabric_jobs.operations.nats_config import passwords_in
    from fabric_jobs.runtime.settings import Settings, StartError, read_settings

    try:
        settings = (
            Settings.model_construct(nats_url=SecretStr(local_url)) if local_url else read_settings(Settings)
        )
    except StartError as error:
        return [failed("nats", str(error), "Correct that variable.")]
    return asyncio.run(servers.check_nats(settings, passwords_in(credentials) if credentials else {}))


def check_redis(local_url: str | None) -> list[Finding]:
    if not (url := local_url or os.environ.get("FABRIC_REDIS_URL")):
        return [skipped("redis", "not checked", "Set FABRIC_REDIS_URL as the gateway has it.")]
    if not (find_spec("nats") and find_spec("redis")):
        return [skipped("redis", "not checked", _INSTALL)]
    from fabric_jobs.operations.doctor import servers

    if local_url:
        return [servers.check_redis(url, None, None)]
    password_file = os.environ.get("FABRIC_REDIS_PASSWORD_FILE")
    password = Path(password_file).read_text("utf-8-sig").strip() if password_file else None
    return [servers.check_redis(url, password, os.environ.get("FABRIC_REDIS_CA_FILE"))]


def read_url(file: Path) -> str | None:
    with suppress(OSError):
        return file.read_text().strip()
    return None
