"""Whole lifecycles on 1,250 nodes of 8 GPUs with 30 teams, on the instant back end."""

from benchmarks import baseline, ceiling, fleet
from benchmarks.driver import driving
from benchmarks.figures import Figure, scaled
from benchmarks.meters import CpuMeter, processes
from tests.support.releases import THIS_RELEASE

ROUNDS = 2


async def measure(folder, scale):
    jobs, cpu, traffic = scaled(20_000, scale), {}, {}

    async def rate(folder, release):
        async with driving(fleet.system(folder, release=release)) as driver:
            before, meter = await driver.log(), CpuMeter(processes(driver.system))
            seconds = await driver.run(fleet.mixed_jobs(jobs))
            await driver.settled()
            cpu[release] = meter.per(jobs, f"lifecycle, {release.name}")
            after, readers = await driver.log(), len(driver.system.instances)
        traffic[release] = after.last_seq - before.last_seq, after.bytes // after.messages, readers
        return jobs / seconds

    rates = await baseline.by_turns(folder, scaled(ROUNDS, min(scale, 1)), rate)
    for figure in (
        *baseline.compared(f"{jobs:,} lifecycles", "a second", *rates, at_least=300),
        baseline.ratio(*rates, at_least=1.5),
        *cpu.values(),
    ):
        yield figure
    events, size_bytes, readers = traffic[THIS_RELEASE]
    seconds = await ceiling.seconds_for(folder / "bare", events, size_bytes, readers)
    detail = f"{events / jobs:.1f} messages a job, of {size_bytes} bytes as stored, to {readers} readers"
    yield Figure("bare nats-py, the same messages", jobs / seconds, "a second", detail=detail)
