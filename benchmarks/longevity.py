"""Memory over 200,000 finished jobs, and starts on the log that they leave."""

import asyncio
import math
import time

import nats
import redis

from benchmarks import fleet
from benchmarks.driver import driving
from benchmarks.figures import Figure, breakdown, scaled
from benchmarks.meters import SERVERS, resident_bytes
from fabric_jobs.runtime.settings import Settings
from fabric_jobs.storage.folder import remove_tree
from fabric_schemas.units import format_bytes

WARM_UP_SHARE = 0.25
RESTARTS = 5
STRETCHES = 12


async def measure(folder, scale):
    jobs = scaled(200_000, scale, least=100)
    warm_up = round(jobs * WARM_UP_SHARE)
    async with driving(fleet.system(folder / "fabric")) as driver:
        await driver.run(fleet.mixed_jobs(warm_up))
        await driver.settled()
        before = resident_bytes(driver.system)
        cached = []
        for number in range(STRETCHES):
            await driver.run(fleet.mixed_jobs(math.ceil((jobs - warm_up) / STRETCHES), seed=100 + number))
            cached.append(_redis_bytes(driver.system))
        await driver.settled()
        after = resident_bytes(driver.system)
        each = {name: (after[name] - before[name]) / (jobs - warm_up) for name in after}
        growth = max(100 * (after[name] / before[name] - 1) for name in after if name not in SERVERS)
        name = f"most that a service grew from {warm_up:,} to {jobs:,} finished jobs"
        yield Figure(name, growth, "%", under=10, detail=f"bytes for each job: {breakdown(each)}")

        # Redis is trimmed in steps, so peaks are compared: of the second quarter of the jobs, and the last.
        early, late = max(cached[: STRETCHES // 3]), max(cached[-STRETCHES // 3 :])
        name = f"Redis's growth from {jobs // 2:,} to {jobs:,} finished jobs"
        yield Figure(
            name, 100 * (late / early - 1), "%", under=5, detail=", ".join(map(format_bytes, cached))
        )

        ready_s = {name: await _start_on_empty_disk(driver, name) for name in driver.system.instances}
        name = f"ready on an empty disk after {jobs:,} finished jobs, slowest"
        yield Figure(name, max(ready_s.values()), "s", under=5, detail=breakdown(ready_s))

        # A restart reads all that came after the last checkpoint, so these are spread between two of them.
        events, timings = (await driver.log()).last_seq, []
        jobs_between = Settings().snapshot_every * jobs / events / RESTARTS
        for number in range(RESTARTS):
            timings.append(await _restart(driver))
            await driver.settled()
            await driver.run(fleet.mixed_jobs(round(jobs_between * min(scale, 1)), seed=3 + number))
        name = f"kill -9 of all services to a job placed, {events:,} events, slowest"
        yield Figure(name, max(timings), "s", under=10, detail=", ".join(f"{each:.1f}" for each in timings))


def _redis_bytes(system) -> int:
    with redis.Redis.from_url(system.redis.url) as cache:
        return cache.info("memory")["used_memory"]


async def _start_on_empty_disk(driver, name: str) -> float:
    service = driver.system.part(name)
    service.kill()
    remove_tree(service.folder)
    service.folder.mkdir()
    began = time.monotonic()
    await asyncio.to_thread(service.start)
    seconds = time.monotonic() - began
    await driver.settled()
    return seconds


async def _restart(driver) -> float:
    placed = []
    services = [driver.system.part(name) for name in driver.system.instances]
    async with driver.hearing(
        "placement", lambda kind, _: kind == "run.placed" and placed.append(time.monotonic())
    ):
        for service in services:
            service.kill()
        began = time.monotonic()
        for service in services:
            service.start(wait=False)
        request = driver.request(fleet.job(1, team=fleet.TEAMS[0]))
        while True:
            try:
                await driver.client.request(*request, timeout=60)
                break
            except nats.errors.NoRespondersError:
                await asyncio.sleep(0.05)
        await driver.until(lambda: placed)
    return placed[0] - began
