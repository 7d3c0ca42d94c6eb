"""JSON log lines, and the metrics that every service has."""

import asyncio
import atexit
import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import BinaryIO, cast

import structlog
from prometheus_client import REGISTRY, Counter, Gauge, Histogram
from prometheus_client.registry import Collector
from pydantic_core import to_json
from structlog.typing import EventDict

ACTIVE = Gauge("fabric_active", "Whether this instance does its service's work, or stands by.", ["component"])
CAUGHT_UP = Gauge("fabric_caught_up", "Whether this instance had read the whole log a moment ago.")
LAG = Gauge("fabric_log_lag_events", "Events in the log that this instance has yet to fold.")
RULES_AHEAD = Gauge(
    "fabric_rules_ahead", "How far the newest rules that this instance knows are from being in force."
)
WRITTEN = Counter("fabric_events_written", "Events that this instance wrote.", ["type"])
WRITE_FAILURES = Counter("fabric_log_write_failures", "Writes that the log refused or did not confirm.")
SET_ASIDE = Counter("fabric_messages_set_aside", "Messages that could not be read.")
JOB_FAULTS = Counter("fabric_job_faults", "Unexpected errors that were kept to one job.")
DROPPED_LINES = Counter("fabric_log_lines_dropped", "Lines that standard error did not take.")
DECISION_SECONDS = Histogram(
    "fabric_decision_seconds",
    "Time for one pass of the service's rules.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
)


Troubles = dict[str, str]
"""By chore, why it fails for now. `fabctl doctor` shows them."""


@contextmanager
def collecting(collector: Collector) -> Iterator[None]:
    """Serve these metrics until the block ends. Only a leader does, so sums count nothing twice."""
    REGISTRY.register(collector)
    try:
        yield
    finally:
        REGISTRY.unregister(collector)


class _StandardError:
    """The lines of one turn of the event loop share a system call. A full disk is no reason to stop."""

    def __init__(self) -> None:
        self._held: deque[bytes] = deque()
        atexit.register(self._write_held)

    def write(self, line: bytes) -> None:
        self._held.append(line)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self._write_held()
        else:
            if len(self._held) == 1:
                loop.call_soon(self._write_held)

    def flush(self) -> None:
        """structlog asks after each line."""

    def _write_held(self) -> None:
        lines = []
        with suppress(IndexError):
            while True:
                lines.append(self._held.popleft())
        text = b"".join(lines)
        try:
            while text:
                text = text[os.write(2, text) :]
        except OSError:
            DROPPED_LINES.inc(text.count(b"\n"))


def configure_logging(service: str, level: str) -> None:
    def render(_logger: object, method: str, line: EventDict) -> bytes:
        stamp = {"level": "error" if method == "exception" else method, "time": datetime.now(UTC)}
        return to_json({"service": service, **line, **stamp}, fallback=str)

    structlog.configure(
        processors=[structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=structlog.BytesLoggerFactory(cast(BinaryIO, _StandardError())),
        cache_logger_on_first_use=True,
    )
