"""A service's process, from its settings to a clean shutdown."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import structlog
import uvloop

from fabric_jobs import calls
from fabric_jobs.runtime import checkpoints, instances
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.collector import open_collector
from fabric_jobs.runtime.health import serve_health
from fabric_jobs.runtime.instances import InstanceQuestion
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import Settings, StartError, read_settings
from fabric_jobs.runtime.tasks import first_of, innermost
from fabric_jobs.runtime.telemetry import ACTIVE, CAUGHT_UP, RULES_AHEAD, configure_logging
from fabric_jobs.state.projections import PROJECTIONS, Projection
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.model import ServiceName

Work = Callable[[Service], Awaitable[None]]

_BEHIND_THE_GATEWAY = 12
_CALLERS = ("preflight", "provisioner", "executor", "publisher")

log = structlog.get_logger()


def run_service(
    name: ServiceName,
    work: Work,
    settings: type[Settings] = Settings,
    *,
    leased: bool = True,
    prepare: Work | None = None,
    projection: Projection | None = None,
) -> None:
    """Run `work` once the state has caught up and, if `leased`, only while this instance leads.

    `prepare` comes first: it sees the state as the checkpoint had it, before any entry is folded.
    """
    # The state is many small objects that live long and form no cycles, so collect far less often.
    gc.set_threshold(50_000, 20, 100)
    if name != "gateway":
        # Where they share cores, taking a request and answering `why` come before working through the queue.
        os.nice(_BEHIND_THE_GATEWAY)
    status = 0
    try:
        chosen = read_settings(settings)
        configure_logging(name, chosen.log_level)
        with _tracing_calls(name):
            serving = serve(name, work, chosen, leased=leased, prepare=prepare, projection=projection)
            uvloop.run(_until_signalled(serving))
    except* StartError as group:
        print(f"fabric-{name}: {innermost(group)}", file=sys.stderr)
        status = 2
    except* Exception:
        log.exception("crashed")
        status = 1
    # Not in the handlers: before Python 3.11.4 they would wrap the exit in a group, and print that.
    sys.exit(status)


def _tracing_calls(name: ServiceName) -> contextlib.AbstractContextManager[None]:
    try:
        collector = open_collector() if name in _CALLERS else None
    except StartError as error:
        log.warning("calls_not_traced", error=str(error))
        collector = None
    if collector is None:
        return contextlib.nullcontext()
    from fabric_jobs.runtime.call_spans import CallSpans  # slow to load

    return calls.listening(CallSpans(name, collector).send)


async def serve(
    name: ServiceName,
    work: Work,
    settings: Settings,
    *,
    leased: bool = True,
    prepare: Work | None = None,
    projection: Projection | None = None,
) -> None:
    service: Service | None = None
    active = ACTIVE.labels(name)
    has_caught_up = False

    def why_not_ready() -> str | None:
        if service is None:
            return "not connected to the log"
        if stuck := service.follower.stuck:
            return f"{stuck}. Upgrade this service."
        if service.lease.is_current:
            return None
        if obstacle := service.candidate.obstacle:
            return f"{obstacle}. Upgrade this service."
        # With the log full or the arbiter moving, a gateway that has every verdict can still answer.
        serves_on = not leased and has_caught_up and service.follower.reader.is_at_end
        return None if serves_on else "not caught up with the log"

    async def act(service: Service) -> None:
        with active.track_inprogress():
            await work(service)

    async def live(service: Service) -> None:
        nonlocal has_caught_up
        await _caught_up(service)
        has_caught_up = True
        await (service.lease.lead_whenever_free(partial(act, service)) if leased else act(service))

    CAUGHT_UP.set_function(lambda: why_not_ready() is None)
    RULES_AHEAD.set_function(lambda: NEWEST_RULES - service.state.rules_version if service else 0)
    async with contextlib.AsyncExitStack() as stack:
        if settings.health_port:
            health = await serve_health(settings.health_host, settings.health_port, why_not_ready)
            stack.callback(health.close)
        service = await stack.enter_async_context(_following(name, settings, prepare, projection))
        await first_of(live(service), service.follower.halted.wait())
        if service.follower.stuck:
            # A restart would change nothing. It stays, to say why.
            await asyncio.Future()


@contextlib.asynccontextmanager
async def connected(
    name: ServiceName, settings: Settings, prepare: Work | None = None, projection: Projection | None = None
) -> AsyncIterator[Service]:
    """A service that has caught up with the log, and keeps up until the block ends."""
    async with _following(name, settings, prepare, projection) as service:
        await _caught_up(service)
        yield service


async def _caught_up(service: Service) -> None:
    await service.confirm_lease()
    log.info("caught_up", sequence=service.state.sequence)


@contextlib.asynccontextmanager
async def _following(
    name: ServiceName, settings: Settings, prepare: Work | None, projection: Projection | None
) -> AsyncIterator[Service]:
    async with contextlib.aclosing(await Bus.connect(settings, name)) as bus:
        while True:
            try:
                await bus.create_streams(settings.nats_replicas)
                loaded = await checkpoints.load(bus, settings, projection or PROJECTIONS[name])
                break
            except LogUnavailable as error:
                log.warning("waiting_for_jetstream", error=str(error))
                await asyncio.sleep(0.25)
        service = Service(name, settings, bus, loaded)
        if prepare:
            await prepare(service)
        describing = service.answering(
            instances.QUESTION, InstanceQuestion, partial(instances.describe, service)
        )
        async with describing, asyncio.TaskGroup() as group:
            chores = [
                group.create_task(service.keep_in_step()),
                group.create_task(service.checkpointer.keep_saving(settings.snapshot_every)),
            ]
            yield service
            for chore in chores:
                chore.cancel()


async def _until_signalled(work: Awaitable[None]) -> None:
    task = asyncio.ensure_future(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await task
    log.info("stopped")
