"""Samples of a replica's use, in a space that does not grow with the run."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from fabric_jobs.executor.process import usage

SAMPLE_INTERVAL_S = 2.0
MOST_POINTS = 240
MOST_SAMPLE_BYTES = 64 * 1024
USE_FILE = "use"
"""Beside the replica's log."""


class Track:
    """Load, in thousandths of a core or a GPU, and memory. When it is full, its points merge in pairs."""

    def __init__(self) -> None:
        self._points: list[list[int]] = []  # of each: its end, its length, load times length, and most memory
        self._samples_in_point, self._room_in_last = 1, 0
        self._latest = self._peak = (0, 0)

    def add(
        self, at_ms: int, length_ms: int, load_milli: int, memory_bytes: int, spike_bytes: int = 0
    ) -> None:
        """`spike_bytes` is memory that is known to have been used between two samples."""
        self._latest = load_milli, memory_bytes
        self._peak = max(self._peak[0], load_milli), max(self._peak[1], memory_bytes, spike_bytes)
        point = [at_ms, length_ms, load_milli * length_ms, memory_bytes]
        if self._room_in_last:
            self._points[-1] = _merged(self._points[-1], point)
            self._room_in_last -= 1
            return
        if len(self._points) == MOST_POINTS:
            self._points = list(map(_merged, self._points[::2], self._points[1::2]))
            self._samples_in_point *= 2
        self._points.append(point)
        self._room_in_last = self._samples_in_point - 1

    def record(self) -> dict[str, Any]:
        """In the form of `fabric_schemas.use.Track`."""
        points = [(at, length, work // max(1, length), memory) for at, length, work, memory in self._points]
        return {"points": points, "latest": self._latest, "peak": self._peak}


def _merged(first: list[int], second: list[int]) -> list[int]:
    return [second[0], first[1] + second[1], first[2] + second[2], max(first[3], second[3])]


class Sampler:
    """Keeps one replica's track in a file, which outlives a supervisor that the kernel kills."""

    def __init__(self, log: str) -> None:
        self._file, self._track = Path(log).with_name(USE_FILE), Track()
        self._then_s, self._cpu_s, self._longest = time.monotonic(), 0.0, 0

    def sample(self, processes: list[psutil.Process]) -> None:
        now_s, cpu_s = time.monotonic(), usage.cpu_seconds(processes)
        length_s = max(now_s - self._then_s, 0.001)
        self._track.add(
            time.time_ns() // 1_000_000,
            round(length_s * 1000),
            # The total falls when the supervisor reaps an orphan.
            round(max(0, cpu_s - self._cpu_s) / length_s * 1000),
            usage.memory_bytes(processes, limit_bytes=0),
            usage.high_water_bytes(processes),
        )
        self._then_s, self._cpu_s = now_s, cpu_s
        # In place, since a file system may wait for the disk when one file replaces another.
        content = json.dumps(self._track.record()).encode().ljust(self._longest)
        self._longest = len(content)
        with suppress(OSError):
            descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o644)
            try:
                os.write(descriptor, content)
            finally:
                os.close(descriptor)
