"""Real processes under Fabric and under Slurm, one after the other, with the same slots."""

import asyncio
import time
from functools import partial

from benchmarks.driver import driving
from benchmarks.figures import Figure, scaled
from benchmarks.meters import CpuMeter, processes
from benchmarks.slurm import SCHEDULING, Slurm, SlurmUnavailableError
from benchmarks.start import CONFIG, SLOTS, Stopwatch, job
from tests.support.system import System

WITH_RESULTS = 'echo done; echo weights > "$FABRIC_OUTPUT_DIR/model"'


async def measure(folder, scale):
    jobs, samples = scaled(2000, scale), scaled(20, scale, least=5)
    watch = Stopwatch(folder)
    async with driving(System(folder / "fabric", CONFIG)) as driver:
        start_ms = await watch.median_ms(lambda: driver.submit([job("sh", "-c", watch.command)]), samples)
        yield Figure("Fabric, submit to process start, median", start_ms, "ms", under=50)
        await driver.settled()
        meter = CpuMeter(processes(driver.system))
        rate = jobs / await driver.run([job("true")] * jobs, backlog=jobs)
        yield Figure(f"Fabric, {jobs:,} `true` jobs", rate, "a second")
        yield meter.per(jobs, "job, without its supervisor")
        seconds = await driver.run([job("sh", "-c", WITH_RESULTS)] * jobs, backlog=jobs)
        yield Figure("Fabric, as many that each publish a log and a file", jobs / seconds, "a second")

    rates, starts_ms = [], []
    try:
        for number, (tuning, scheduling) in enumerate(SCHEDULING.items()):
            with Slurm(folder / f"slurm-{number}", SLOTS, scheduling) as slurm:
                # The sample's delays make it ten times slower, and its rate shows as well in a short run.
                count, starts = (jobs, samples) if number else (max(1, jobs // 10), 1)
                for how, as_array in (("an sbatch each", False), ("one array", True)):
                    began = time.monotonic()
                    slurm.run("true", count, as_array=as_array)
                    rates.append(count / (time.monotonic() - began))
                    yield Figure(f"{slurm.version}, {tuning}, {count:,}, {how}", rates[-1], "a second")
                submit = partial(asyncio.to_thread, slurm.submit, watch.command)
                starts_ms.append(await watch.median_ms(submit, starts))
                yield Figure(f"{slurm.version}, {tuning}, submit to start", starts_ms[-1], "ms")
    except SlurmUnavailableError as error:
        print(f"  Slurm cannot run here: {error}. The baseline is then bare nats-py, in `lifecycles`.")
        return
    yield Figure("Fabric's rate over Slurm's best", rate / max(rates), "times", at_least=2)
    yield Figure("Fabric's time to start over Slurm's best", start_ms / min(starts_ms), "times", under=1)
