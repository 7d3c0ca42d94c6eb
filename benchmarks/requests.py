"""Requests acknowledged over NATS, while every service works on the jobs that they make."""

import time

from benchmarks import baseline, ceiling, fleet
from benchmarks.driver import driving
from benchmarks.figures import Figure, scaled
from benchmarks.meters import CpuMeter, processes

ROUNDS = 3


async def measure(folder, scale):
    jobs, cpu, size_bytes = list(fleet.mixed_jobs(scaled(20_000, scale))), {}, 0

    async def rate(folder, release):
        nonlocal size_bytes
        async with driving(fleet.system(folder, release=release)) as driver:
            meter, began = CpuMeter(processes(driver.system)), time.monotonic()
            await driver.submit(jobs)
            seconds = time.monotonic() - began
            cpu[release] = meter.per(len(jobs), f"request and the work begun, {release.name}")
            size_bytes = len(driver.request(jobs[0])[1])
        return len(jobs) / seconds

    rates = await baseline.by_turns(folder, scaled(ROUNDS, min(scale, 1)), rate)
    for figure in (
        *baseline.compared(f"{len(jobs):,} requests durably acknowledged", "a second", *rates, at_least=3000),
        baseline.ratio(*rates, at_least=1),
        *cpu.values(),
    ):
        yield figure
    seconds = await ceiling.seconds_for(folder / "bare", len(jobs), size_bytes, readers=0)
    yield Figure(f"bare nats-py, as many writes of {size_bytes} bytes", len(jobs) / seconds, "a second")
