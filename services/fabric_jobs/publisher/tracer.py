"""Exports every job's trace as the log unfolds.

Each instance notes spans from its checkpoint on, and the leader sends them and keeps its place in the store.
So a restart or a takeover leaves no hole. A span may be sent twice, always with the same id.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import NamedTuple

from prometheus_client import Counter

from fabric_jobs.publisher.open_waits import OpenWaits
from fabric_jobs.runtime.job_faults import passed_over
from fabric_jobs.runtime.service import Service
from fabric_jobs.state.intervals import IntervalWatch, was_closed
from fabric_jobs.storage import StorageError, open_store
from fabric_jobs.traces import spans
from fabric_jobs.traces.export import Exporter, ExportError, by_service
from fabric_jobs.traces.spans import Span
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.runs import Exited, Started, StopRequested

FAILURES = Counter("fabric_trace_export_failures", "Attempts to send spans that failed.")

POSITION_KEY = "traces/position"
SHOWN_KEY = "traces/waits-shown"
_MOST_NOTED = 100_000
_BATCH = 500
_SETTLE_S = 1.0
_LONGEST_PAUSE_S = 30.0

_Maker = Callable[[], Iterable[Span]]


class _Noted(NamedTuple):
    sequence: int
    job: str
    make: _Maker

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
        self._waits: OpenWaits | None = None  # only while it leads
        self._shown_by_predecessor_ms = 0

    def observe(self, entry: Entry) -> None:
        if isinstance(entry.event, JobEvent):
            makers = [*self._about_the_timeline(entry), *self._about_the_run(entry)]
            self._noted.extend(_Noted(entry.sequence, entry.event.job, make) for make in makers)

    def _about_the_timeline(self, entry: Entry) -> Iterator[_Maker]:
        if (change := self._watch.change(entry)) is None:
            return
        job, before = change
        if was_closed(job, before):
            index, shown_ms = len(job.intervals) - 2, self._waits.shown_ms if self._waits else 0
            yield lambda: spans.closed(job, index, max(shown_ms, self._shown_by_predecessor_ms))
        elif before is not None:
            return
        if job.phase.is_final:
            yield lambda: spans.ending(job)
        elif self._waits:
            self._waits.follow(job)

    def _about_the_run(self, entry: Entry) -> Iterator[_Maker]:
        event, jobs = entry.event, self._service.state.jobs
        if not isinstance(event, Started | Exited | StopRequested):
            return
        job = jobs[event.job]
        run = job.run
        if isinstance(event, Started):
            yield lambda: [spans.run_start(job, run)]
        elif isinstance(event, Exited):
            yield lambda: spans.of_run(job, run)
        elif winner := jobs.get(event.displaced_by or ""):
            yield lambda: spans.preemption(job, run, winner)

    async def keep_sending(self) -> None:
        service = self._service
        sent = await self._load(POSITION_KEY, most=service.state.sequence)
        self._shown_by_predecessor_ms = await self._load(SHOWN_KEY, most=service.now_ms())
        self._waits = OpenWaits(service.state.jobs, self._shown_by_predecessor_ms)
        try:
            while True:
                settled, settled_ms = service.state.sequence, service.now_ms()
                await asyncio.sleep(_SETTLE_S)
                while self._noted and self._noted[0].sequence <= settled:
                    batch = self._take(settled)
                    await self._send(noted for noted in batch if noted.sequence > sent)
                    if batch[-1].sequence > sent:
                        sent = batch[-1].sequence
                        await self._save(POSITION_KEY, sent)
                await self._show_waits(self._waits, settled_ms)
        finally:
            self._waits = None

    async def _show_waits(self, waits: OpenWaits, through_ms: int) -> None:
        # Or an instance that is behind would lengthen waits that have ended.
        await self._service.confirm_lease()
        after_ms = waits.shown_ms
        due = [
            _Noted(0, job.id, partial(spans.pieces, job, index, after_ms, through_ms))
            for job, index in waits.advance(through_ms)
        ]
        for first in range(0, len(due), _BATCH):
            await self._send(due[first : first + _BATCH])
        if due:
            await self._save(SHOWN_KEY, through_ms)

    def _take(self, through: int) -> list[_Noted]:
        """A batch that ends between two entries of the log."""
        noted = self._noted
        batch = [noted.popleft()]
        while noted and noted[0].sequence <= (through if len(batch) < _BATCH else batch[-1].sequence):
            batch.append(noted.popleft())
        return batch

    async def _send(self, noted: Iterable[_Noted]) -> None:
        made = (span for each in noted for span in each.spans())
        batches = by_service(filter(self._exporter.is_sampled, made))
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

    async def _load(self, key: str, most: int) -> int:
        with contextlib.suppress(StorageError, ValueError):
            place = int(await asyncio.to_thread(self._store.read, key))
            # A place past the end is in some other log.
            return place if place <= most else 0
        return 0

    async def _save(self, key: str, place: int) -> None:
        with contextlib.suppress(StorageError):
            await asyncio.to_thread(self._store.write, key, b"%d" % place)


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
