"""Memory over 200,000 finished jobs, and a restart on the log that they leave."""

import asyncio
import time

import nats

from benchmarks import fleet
from benchmarks.driver import driving
from benchmarks.figures import Figure, breakdown, scaled
from benchmarks.meters import SERVERS, resident_bytes
from fabric_jobs.runtime.settings import Settings

WARM_UP_SHARE = 0.25
RESTARTS = 5


async def measure(folder, scale):
    jobs = scaled(200_000, scale, least=100)
    warm_up = round(jobs * WARM_UP_SHARE)
    async with driving(fleet.system(folder / "fabric")) as driver:
        await driver.run(fleet.mixed_jobs(warm_up))
        await driver.settled()
        before = resident_bytes(driver.system)
        await driver.run(fleet.mixed_jobs(jobs - warm_up, seed=2))
        await driver.settled()
        after = resident_bytes(driver.system)
        each = {name: (after[name] - before[name]) / (jobs - warm_up) for name in after}
        growth = max(100 * (after[name] / before[name] - 1) for name in after if name not in SERVERS)
        name = f"most that a service grew from {warm_up:,} to {jobs:,} finished jobs"
        yield Figure(name, growth, "%", under=10, detail=f"bytes for each job: {breakdown(each)}")

        # A restart reads all that came after the last snapshot, so these are spread between two snapshots.
        events, timings = (await driver.log()).last_seq, []
        jobs_between = Settings().snapshot_every * jobs / events / RESTARTS
        for number in range(RESTARTS):
            timings.append(await _restart(driver))
            await driver.settled()
            await driver.run(fleet.mixed_jobs(round(jobs_between * min(scale, 1)), seed=3 + number))
        name = f"kill -9 of all services to a job placed, {events:,} events, slowest"
        yield Figure(name, max(timings), "s", under=10, detail=", ".join(f"{each:.1f}" for each in timings))


async def _restart(driver) -> float:
    placed = []
    services = [driver.system.part(name) for name in driver.system.instances]
    async with driver.hearing("placement", lambda kind, _: placed.append(time.monotonic())):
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
