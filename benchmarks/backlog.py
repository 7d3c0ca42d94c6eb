"""A full fleet of 10,000 GPUs with 10,000 and then 100,000 jobs queued."""

import asyncio
import itertools
import random
import time

from benchmarks import fleet
from benchmarks.driver import driving
from benchmarks.figures import Figure, breakdown, percentile, scaled
from benchmarks.meters import SERVERS, resident_bytes

WHOLE_NODE_JOBS = 750


async def measure(folder, scale):
    short, long = scaled(10_000, scale, least=500), scaled(100_000, scale, least=1000)
    samples = scaled(300, min(scale, 1), least=20)
    async with driving(fleet.system(folder / "fabric")) as driver:
        whole_nodes = await fill(driver)
        queued = await driver.submit(fleet.mixed_jobs(short, fleet.FOREVER))
        await driver.settled()
        when_short = await _freed_to_placed(driver, whole_nodes[:samples], seed=2)
        yield _latency(f"capacity freed to next job placed, {short:,} queued", when_short, under=None)

        before = resident_bytes(driver.system)
        queued += await driver.submit(fleet.mixed_jobs(long - short, fleet.FOREVER, seed=3))
        await driver.settled()
        await _ask_why(driver, queued[-1:])  # answered once the gateway has caught up
        when_long = await _freed_to_placed(driver, whole_nodes[-samples:], seed=4)
        yield _latency(f"capacity freed to next job placed, {long:,} queued", when_long)
        ratio = percentile(when_long, 99) / percentile(when_short, 99)
        yield Figure("the second over the first", ratio, "times", under=2)

        # Jobs keep starting meanwhile, so that no answer can come from a cache that is never disturbed.
        asked, timings = random.Random(5).sample(queued, 3 * samples), []
        for batch, running in enumerate(whole_nodes[samples : samples + samples // 10]):
            await asyncio.to_thread(driver.system.client.cancel, running)
            timings += await _ask_why(driver, asked[30 * batch : 30 * (batch + 1)])
        yield _latency(f"why through the API, {long:,} queued", timings)

        each = {
            name: (now - before[name]) / (long - short) for name, now in resident_bytes(driver.system).items()
        }
        largest = max(size for name, size in each.items() if name not in SERVERS)
        yield Figure(
            "memory for each queued job, largest service",
            largest,
            "bytes",
            under=4096,
            detail=breakdown(each),
        )


def _latency(name: str, timings_ms: list[float], under: float | None = 100) -> Figure:
    detail = f"median {percentile(timings_ms, 50):.1f}, longest {max(timings_ms):.1f}, of {len(timings_ms)}"
    return Figure(f"{name}, p99", percentile(timings_ms, 99), "ms", under=under, detail=detail)


async def fill(driver) -> list[str]:
    """Hold every GPU, and give the jobs that hold a whole node each."""
    teams = itertools.cycle(fleet.TEAMS)

    def jobs(count, gpus):
        return (fleet.job(gpus, fleet.FOREVER, f"{2 + n % 23}h", team=next(teams)) for n in range(count))

    whole_nodes = await driver.submit(jobs(WHOLE_NODE_JOBS, fleet.GPUS_PER_NODE))
    await driver.settled()
    await driver.submit(jobs((fleet.NODES - WHOLE_NODE_JOBS) * fleet.GPUS_PER_NODE, 1))
    await driver.settled()
    return whole_nodes


async def _freed_to_placed(driver, running: list[str], seed: int) -> list[float]:
    """End one job at a time, and time the log from its `run.exited` to the next `run.placed`."""
    exited, placed, timings = [], [], []

    def noting(wanted, moments):
        return lambda kind, _: moments.append(time.monotonic()) if kind == wanted else None

    async with (
        driver.hearing("executor", noting("run.exited", exited)),
        driver.hearing("placement", noting("run.placed", placed)),
    ):
        for number, job in enumerate(running):
            exited.clear()
            placed.clear()
            await asyncio.to_thread(driver.system.client.cancel, job)
            await driver.until(lambda: exited and placed and placed[-1] > exited[0])
            timings.append(1000 * (min(moment for moment in placed if moment > exited[0]) - exited[0]))
            await driver.settled(quiet_s=0.05)
            # As many join the queue as have left it.
            await driver.submit(fleet.mixed_jobs(len(placed), fleet.FOREVER, seed=1000 * seed + number))
            await driver.settled(quiet_s=0.05)
    return timings


async def _ask_why(driver, jobs: list[str]) -> list[float]:
    def ask(job):
        began = time.monotonic()
        driver.system.client.why(job)
        return 1000 * (time.monotonic() - began)

    return await asyncio.to_thread(lambda: [ask(job) for job in jobs])
