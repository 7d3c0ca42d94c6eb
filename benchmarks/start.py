"""From a request to the first instruction of its process, on an idle system."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from benchmarks import baseline
from benchmarks.driver import driving
from benchmarks.figures import percentile, scaled
from tests.support.system import System

SLOTS = 128
REST_S = 0.5
CONFIG = {"pools": [{"name": "cpu", "nodes": 1, "machine": {"cpu": SLOTS, "memory": "1Ti", "disk": "4Ti"}}]}


def job(*command):
    return {"command": command, "resources": {"cpu": 1, "memory": "1Gi"}, "timeout": "10m"}


class Stopwatch:
    """A job that runs `command` says through a pipe when it started."""

    def __init__(self, folder: Path) -> None:
        self._stamps = folder / "stamps"
        os.mkfifo(self._stamps)
        self.command = f"date +%s%N > {self._stamps}"

    async def median_ms(self, submit: Callable[[], Awaitable[object]], times: int) -> float:
        timings = []
        for _ in range(times):
            await asyncio.sleep(REST_S)
            began_ns = time.time_ns()
            await submit()
            timings.append((int(await asyncio.to_thread(self._stamps.read_text)) - began_ns) / 1e6)
        return percentile(timings, 50)


async def measure(folder, scale):
    watch, samples = Stopwatch(folder), scaled(40, scale, least=5)

    async def median_ms(folder, release):
        async with driving(System(folder, CONFIG, release=release, users_by=release)) as driver:
            return await watch.median_ms(lambda: driver.submit([job("sh", "-c", watch.command)]), samples)

    timings = await baseline.by_turns(folder, 1, median_ms)
    for figure in baseline.compared(
        f"submit to process start, median of {samples}", "ms", *timings, under=50
    ):
        yield figure
