"""The faults. Each is a context manager: it strikes on entry and is mended on exit."""

import asyncio
import resource
from contextlib import contextmanager, suppress

import nats
import psutil

from tests.chaos.verdict import flush_redis
from tests.support.waiting import wait_until

HEADROOM_BYTES = 256 * 1024


@contextmanager
def killed(part):
    part.kill()
    yield
    part.start()


@contextmanager
def paused(part):
    part.pause()
    yield
    if part.alive():
        part.resume()


@contextmanager
def redis_flushed(system):
    flush_redis(system)
    yield


@contextmanager
def storage_cut_off(proxy):
    proxy.fault = lambda method, path: "cut"
    yield
    proxy.heal()


@contextmanager
def disk_full(part):
    """No file that the process writes can grow, its log among them."""
    process = psutil.Process(part.pid)
    before = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    yield
    with suppress(psutil.NoSuchProcess):
        # What it started meanwhile has inherited the limit.
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                each.rlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def log_full(system):
    wait_until(lambda: asyncio.run(_limit_log(system, full=True)), "the log to take a limit", 120)
    yield
    wait_until(lambda: asyncio.run(_limit_log(system, full=False)), "the log to drop its limit", 120)


async def _limit_log(system, full):
    with suppress(nats.errors.Error, TimeoutError):
        async with await nats.connect(system.nats_url().split(",")) as connection:
            stream = connection.jetstream()
            info = await stream.stream_info("FABRIC")
            # NATS drops the oldest events to meet a limit below the stream's size, so there is room for the
            # writes that are made before the services notice.
            limit = info.state.bytes + HEADROOM_BYTES if full else -1
            return await stream.update_stream(info.config.evolve(max_bytes=limit))
    return None
