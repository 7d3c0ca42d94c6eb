"""A service's process, from its settings to a clean shutdown."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable

import structlog
import uvloop

from fabric_jobs.runtime import snapshots
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.health import serve_health
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import Settings, StartError, read_settings
from fabric_jobs.runtime.telemetry import ACTIVE, CAUGHT_UP, configure_logging
from fabric_jobs.state import State
from fabric_schemas.model import ServiceName

Work = Callable[[Service], Awaitable[None]]

_BEHIND_THE_GATEWAY = 12

log = structlog.get_logger()


def run_service(
    name: ServiceName,
    work: Work,
    settings: type[Settings] = Settings,
    *,
    leased: bool = True,
    prepare: Work | None = None,
) -> None:
    """Run `work` once the state has caught up and, if `leased`, only while this instance leads.

    `prepare` comes first: it sees the state as the snapshot had it, before any entry is folded.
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
        uvloop.run(_until_signalled(serve(name, work, chosen, leased=leased, prepare=prepare)))
    except* StartError as group:
        print(f"fabric-{name}: {_first(group)}", file=sys.stderr)
        status = 2
    except* Exception:
        log.exception("crashed")
        status = 1
    # Not in the handlers: before Python 3.11.4 they would wrap the exit in a group, and print that.
    sys.exit(status)


async def serve(
    name: ServiceName, work: Work, settings: Settings, *, leased: bool = True, prepare: Work | None = None
) -> None:
    service: Service | None = None
    active = ACTIVE.labels(name)

    def is_ready() -> bool:
        return bool(service and service.lease.is_current)

    async def act() -> None:
        with active.track_inprogress():
            await work(ready)

    CAUGHT_UP.set_function(is_ready)
    async with contextlib.AsyncExitStack() as stack:
        if settings.health_port:
            health = await serve_health(settings.health_host, settings.health_port, is_ready)
            stack.callback(health.close)
        ready = service = await stack.enter_async_context(connected(name, settings, prepare))
        await (ready.lease.lead_whenever_free(act) if leased else act())


@contextlib.asynccontextmanager
async def connected(
    name: ServiceName, settings: Settings, prepare: Work | None = None
) -> AsyncIterator[Service]:
    """A service that has caught up with the log, and keeps up until the block ends."""
    snapshot = settings.state / "snapshots" / f"{name}.pickle"
    async with contextlib.aclosing(await Bus.connect(settings, name)) as bus:
        while True:
            try:
                await bus.create_streams(settings.nats_replicas)
                service = Service(name, settings, bus, await snapshots.load(snapshot, bus) or State.of(name))
                break
            except LogUnavailable as error:
                log.warning("waiting_for_jetstream", error=str(error))
                await asyncio.sleep(0.25)
        if prepare:
            await prepare(service)
        async with asyncio.TaskGroup() as group:
            chores = [
                group.create_task(service.keep_in_step()),
                group.create_task(
                    snapshots.keep_saving(snapshot, bus, service.state, settings.snapshot_every)
                ),
            ]
            await service.confirm_lease()
            log.info("caught_up", sequence=service.state.sequence)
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


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
