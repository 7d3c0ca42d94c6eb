"""Samples real GPUs while runs hold them. With no such run, nothing is sampled."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fabric_jobs.executor.activity import ActivityMeter
from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.local import gpus
from fabric_jobs.executor.local.orders import gpu_ids

SAMPLE_INTERVAL_S = 10.0


class Telemetry:
    def __init__(self) -> None:
        self._watched: dict[Assignment, tuple[list[str], ActivityMeter]] = {}
        self._has_work = asyncio.Event()

    @contextmanager
    def watching(self, assignment: Assignment) -> Iterator[None]:
        real = [index for index, node in enumerate(assignment.nodes) if node and not node.stand_in]
        if uuids := [uuid for replica in real for uuid in gpu_ids(assignment, replica)]:
            self._watched[assignment] = uuids, ActivityMeter()
            self._has_work.set()
        try:
            yield
        finally:
            self._watched.pop(assignment, None)

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            await asyncio.sleep(SAMPLE_INTERVAL_S)
            try:
                samples = await asyncio.to_thread(gpus.sample)
            except gpus.DriverError:
                samples = {}
            for assignment, (uuids, meter) in self._watched.items():
                if activity := meter.add([samples.get(uuid) for uuid in uuids]):
                    assignment.measured(activity)
                for replica in range(assignment.spec.size):
                    cards = [samples.get(uuid) for uuid in gpu_ids(assignment, replica)]
                    assignment.sampled(replica, cards, time.time_ns() // 1_000_000)
            if not self._watched:
                self._has_work.clear()
