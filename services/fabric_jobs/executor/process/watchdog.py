"""Tells when a job that has asked for it is stuck."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from fabric_jobs.executor.process.output import Output

HEARTBEAT_FILE = "FABRIC_HEARTBEAT_FILE"
HEARTBEAT_SECONDS = "FABRIC_HEARTBEAT_SECONDS"


class Watchdog:
    def __init__(self, output: Output, heartbeat: Path, patience_s: float) -> None:
        self._output, self._heartbeat, self._patience_s = output, heartbeat, patience_s
        self._touched_ns, self._beat_s = 0, time.monotonic()

    @classmethod
    def of(cls, env: Mapping[str, str], output: Output) -> Self | None:
        """Only the first replica has one. The others often print nothing, and a hung gang stops as one."""
        if env.get("FABRIC_REPLICA") != "0" or HEARTBEAT_SECONDS not in env:
            return None
        return cls(output, Path(env[HEARTBEAT_FILE]), float(env[HEARTBEAT_SECONDS]))

    def has_run_out(self) -> bool:
        # A change counts from when it is seen, since the file's own time is by a clock that can be set.
        with suppress(OSError):
            if (touched_ns := self._heartbeat.stat().st_mtime_ns) != self._touched_ns:
                self._touched_ns, self._beat_s = touched_ns, time.monotonic()
        return time.monotonic() - max(self._beat_s, self._output.last_heard_s) > self._patience_s
