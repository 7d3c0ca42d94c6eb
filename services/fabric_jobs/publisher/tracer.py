"""Exports every job's trace as the log unfolds.

Each instance notes spans from its checkpoint on, and the leader sends them and keeps its place in the store.
So a restart or a takeover leaves no hole. A span may be sent twice, always with the same id.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from threading import Thread
from typing import NamedTuple

from prometheus_client import Counter

from fabric_jobs.runtime.job_faults import passed_over
from fabric_jobs.runtime.service import Service
from fabric_jobs.state.intervals import IntervalWatch, was_closed
from fabric_jobs.storage import StorageError, open_store
from fabric_jobs.traces import spans
from fabric_jobs.traces.export import Exporter, ExportError, by_service
from fabric_jobs.traces.spans import Span
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.runs import Exited, StopRequested
from fabric_schemas.records import Job

FAILURES = Counter("fabric_trace_export_failures", "Attempts to send spans that failed.")

POSITION_KEY = "traces/position"
_MOST_NOTED = 100_000
_BATCH = 500
_SETTLE_S = 1.0
_LONGEST_PAUSE_S = 30.0


class _Noted(NamedTuple):
    sequence: int
    job: str
    make: Callable[[], Iterable[Span]]

    def spans(self) -> list[Span]:
        with passed_over("publisher", self.job):
            return list(self.make())
        return []


class Tracer:
    def __init__(self, service: Service, exporter: Exporter) -> None:
        self._service = service
        self._exporter = exporter
        self._store = open_store(service.settings.store_location)
        self._watch = IntervalWatch(service.state)
        # With the collector down for long, the oldest spans give way. `fabctl trace --rebuild` has them.
        self._noted: deque[_Noted] = deque(maxlen=_MOST_NOTED)

    def observe(self, entry: Entry) -> None:
        if not isinstance(entry.event, JobEvent):
            return
        makers = []
        if change := self._watch.change(entry):
            job, before = change
            index = len(job.intervals) - 1
            if before is None:
                makers.append(lambda: [spans.submission(job)])
            elif was_closed(job, before):
                makers.append(lambda: [spans.closed(job, index - 1)])
            if before is None or was_closed(job, before) or before.code != job.intervals[index].code:
                code = job.intervals[index].code
                makers.append(lambda: _if_still_open(job, index, code))
        makers += self._about_the_run(entry)
        self._noted.extend(_Noted(entry.sequence, entry.event.job, make) for make in makers)

    def _about_the_run(self, entry: Entry) -> list[Callable[[], list[Span]]]:
        event, jobs = entry.event, self._service.state.jobs
        if not isinstance(event, Exited | StopRequested):
            return []
        job = jobs[event.job]
        run = job.run
        if isinstance(event, Exited):
            return [lambda: list(spans.of_run(job, run))]
        winner = jobs.get(event.displaced_by or "")
        return [lambda: list(spans.preemption(job, run, winner))] if winner else []

    async def keep_sending(self) -> None:
        sent = await self._load_position()
        while True:
            settled = self._service.state.sequence
            await asyncio.sleep(_SETTLE_S)
            while self._noted and self._noted[0].sequence <= settled:
                batch = self._take(settled)
                made = (span for noted in batch if noted.sequence > sent for span in noted.spans())
                await self._send(by_service(filter(self._exporter.is_sampled, made)))
                if batch[-1].sequence > sent:
                    sent = batch[-1].sequence
                    with contextlib.suppress(StorageError):
                        await asyncio.to_thread(self._store.write, POSITION_KEY, b"%d" % sent)

    def _take(self, through: int) -> list[_Noted]:
        """A batch that ends between two entries of the log."""
        noted = self._noted
        batch = [noted.popleft()]
        while noted and noted[0].sequence <= (through if len(batch) < _BATCH else batch[-1].sequence):
            batch.append(noted.popleft())
        return batch

    async def _send(self, batches: list[list[Span]]) -> None:
        pause_s = _SETTLE_S
        while batches:
            await self._service.confirm_lease()
            try:
                await _in_daemon_thread(lambda: self._exporter.send(batches))
            except ExportError as error:
                FAILURES.inc()
                self._service.log.warning("spans_not_sent", error=str(error))
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _load_position(self) -> int:
        with contextlib.suppress(StorageError, ValueError):
            position = int(await asyncio.to_thread(self._store.read, POSITION_KEY))
            # A place past the end is in some other log.
            return position if position <= self._service.state.sequence else 0
        return 0


def _if_still_open(job: Job, index: int, code: str | None) -> list[Span]:
    is_open = len(job.intervals) == index + 1 and job.intervals[index].code == code
    return [spans.opened(job, index)] if is_open else []


async def _in_daemon_thread(work: Callable[[], None]) -> None:
    """Unlike `asyncio.to_thread`, this lets the process exit while a dead collector is being waited for."""
    done: Future[None] = Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                work()
                done.set_result(None)
            except Exception as error:
                done.set_exception(error)

    Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(done)
