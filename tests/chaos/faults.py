"""The faults. Each is a context manager: it strikes on entry and is mended on exit."""

import asyncio
import json
import resource
from contextlib import contextmanager, suppress

import nats
import psutil

from tests.chaos.verdict import flush_redis
from tests.support.releases import FIRST_RELEASE, THIS_RELEASE, released
from tests.support.waiting import wait_until

HEADROOM_BYTES = 16 * 2**20
"""Inside the margin at which services take a replicated log as full, and more than any burst."""


@contextmanager
def killed(part, wait=True):
    part.kill()
    yield
    part.start(wait=wait)


@contextmanager
def paused(part):
    part.pause()
    yield
    if part.alive():
        part.resume()


@contextmanager
def swapped(part):
    """It comes back as the other release, and stays so."""
    part.stop()
    yield
    part.use(released(FIRST_RELEASE) if part.release == THIS_RELEASE else THIS_RELEASE).start()


def arbiter_host(system):
    """The instance that wrote the last verdicts, if it runs. It has logged their term."""
    if (last := asyncio.run(_last_verdicts(system))) is None:
        return None
    term = json.loads(last.data)["data"]["term"]
    replicas = system.instances[last.subject.rpartition(".")[2]]
    return next((each for each in replicas if each.alive() and term in each.log()), None)


async def _last_verdicts(system):
    with suppress(nats.errors.Error, TimeoutError):
        async with await nats.connect(system.nats_url().split(",")) as connection:
            return await connection.jetstream().get_last_msg("FABRIC", "fabric.events._.verdicts.*")
    return None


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
            # A write that NATS itself refuses can leave its copies numbered differently (nats-server 7608),
            # so there is room for those that are made before the services notice.
            limit = info.state.bytes + HEADROOM_BYTES if full else -1
            return await stream.update_stream(info.config.evolve(max_bytes=limit))
    return None
