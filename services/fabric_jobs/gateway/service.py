"""The gateway's process. It holds no lease: every replica serves."""

import asyncio
import contextlib
from functools import partial
from typing import Any, cast

from redis.asyncio import Redis

from fabric_jobs.gateway.access import Doorkeeper
from fabric_jobs.gateway.app import build_app
from fabric_jobs.gateway.configuring import apply_at_start
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.entering import Entrance
from fabric_jobs.gateway.gc.collector import Collector
from fabric_jobs.gateway.intake import taking_requests
from fabric_jobs.gateway.listening import listening
from fabric_jobs.gateway.second_chances import giving_second_chances
from fabric_jobs.gateway.settings import GatewaySettings, read_secret
from fabric_jobs.gateway.workloads import answer_for_workload
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import StartError
from fabric_schemas.files.errors import BadFile
from fabric_schemas.model import Model
from fabric_schemas.questions import EndedJobQuestion
from fabric_schemas.workload import WorkloadQuestion

_REDIS_TIMEOUT_S = 5


class GatewayProcess:
    async def prepare(self, service: Service) -> None:
        """The history goes on from where the state stands, so it must see every entry from here on."""
        settings = cast(GatewaySettings, service.settings)
        try:
            self._doorkeeper = Doorkeeper(settings.operator_token(), settings.access_file)
        except BadFile as error:
            raise StartError(f"FABRIC_ACCESS_FILE cannot be used:\n{error}") from None
        self._stack = contextlib.AsyncExitStack()
        redis = _redis(settings)
        self._stack.push_async_callback(redis.aclose)
        self._gateway = Gateway(service, settings, redis)
        self._stack.enter_context(service.observing(self._gateway.observe))
        self._filing = asyncio.create_task(self._gateway.filing.run())
        self._stack.callback(self._filing.cancel)

    async def serve(self, service: Service) -> None:
        gateway = self._gateway
        app = build_app()
        app.state.gateway, app.state.doorkeeper = gateway, self._doorkeeper
        app.state.entrance = Entrance(gateway)
        async with self._stack as stack:
            await apply_at_start(gateway)
            app.state.collector = Collector(gateway)
            await stack.enter_async_context(app.state.collector.running())
            await stack.enter_async_context(service.answering("leader", Model, service.lease.status))
            await stack.enter_async_context(
                service.answering("ended_job", EndedJobQuestion, gateway.ended_job)
            )
            await stack.enter_async_context(
                service.answering("workload", WorkloadQuestion, partial(answer_for_workload, gateway))
            )
            await stack.enter_async_context(giving_second_chances(gateway))
            await stack.enter_async_context(taking_requests(gateway))
            await stack.enter_async_context(listening(app, gateway.settings))
            stack.callback(gateway.close)
            await self._filing


def _redis(settings: GatewaySettings) -> Redis:
    trust: dict[str, Any] = {"ssl_ca_certs": str(settings.redis_ca_file)} if settings.redis_ca_file else {}
    return Redis.from_url(
        settings.redis_url.get_secret_value(),
        password=read_secret(settings.redis_password_file),
        socket_timeout=_REDIS_TIMEOUT_S,
        socket_connect_timeout=_REDIS_TIMEOUT_S,
        **trust,
    )


def main() -> None:
    process = GatewayProcess()
    run_service("gateway", process.serve, GatewaySettings, leased=False, prepare=process.prepare)
