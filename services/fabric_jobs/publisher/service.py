"""The publisher: makes each finished job's results durable, and writes every job's last event."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar, cast

from fabric_jobs.publisher.archiver import keep_archiving
from fabric_jobs.publisher.publication import FinishedRun, NotStagedError, Publication, omissions, publish
from fabric_jobs.publisher.retention import expired, keep_checkpoint
from fabric_jobs.publisher.settings import PublisherSettings
from fabric_jobs.publisher.tracer import Tracer
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service, Unanswered
from fabric_jobs.state.projections import TRACES
from fabric_jobs.state.resuming import resumed_jobs
from fabric_jobs.storage import Refused, StorageError, open_store
from fabric_jobs.storage.layout import JOBS, checkpoint_prefix, job_prefix, results_prefix
from fabric_jobs.traces.export import Exporter, names_a_collector
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.jobs import (
    CancelRequested,
    Ended,
    KeptCheckpoint,
    Outcome,
    PublicationAbandoned,
    Published,
    Waiting,
)
from fabric_schemas.manifest import MANIFEST_NAME
from fabric_schemas.questions import EndedJobAnswer, EndedJobQuestion
from fabric_schemas.reasons.publisher import OutputsInTransit, PublicationFailing, PublicationGivenUp
from fabric_schemas.records import Job, Phase, Stage
from fabric_schemas.units import MINUTE_MS

JOBS_AT_ONCE = 16
FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 15.0
LONGEST_PAUSE_IN_TRANSIT_S = 2.0
SWEEP_INTERVAL_S = 3600
OMISSIONS_NAMED = 5
PATIENCE_AFTER_CANCEL_MS = 10 * MINUTE_MS
"""A job that was cancelled while it ran cannot be cancelled again, so its publication must end by itself."""

_Result = TypeVar("_Result")
_Obstacle = OutputsInTransit | PublicationFailing


class Publisher:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._staging = open_store(service.settings.store_location)
        self._threads = ThreadPoolExecutor(JOBS_AT_ONCE)
        self._deposed = threading.Event()
        self._tasks = asyncio.TaskGroup()
        self._cancels: dict[str, asyncio.Event] = {}  # one for each job in hand

    async def run(self) -> None:
        try:
            async with self._tasks:
                with self._service.observing(self._observe):
                    for stage in (Stage.DONE, Stage.PUBLISHING):
                        for job in self._service.state.in_stage[stage].values():
                            self._take(job)
                    while True:
                        await self._sweep()
                        await asyncio.sleep(SWEEP_INTERVAL_S)
        finally:
            self._deposed.set()
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _observe(self, entry: Entry) -> None:
        event = entry.event
        job = self._service.state.jobs.get(event.job) if isinstance(event, JobEvent) else None
        if job is None or job.stage not in (Stage.PUBLISHING, Stage.DONE):
            return
        if job.id not in self._cancels:
            self._take(job)
        elif isinstance(event, CancelRequested):
            self._cancels[job.id].set()

    def _take(self, job: Job) -> None:
        self._cancels[job.id] = asyncio.Event()
        self._tasks.create_task(self._see_through(job))

    async def _see_through(self, job: Job) -> None:
        pause_s = FIRST_PAUSE_S
        while job.stage is Stage.PUBLISHING:
            await self._service.confirm_lease()
            result = await self._attempt(job)
            if isinstance(result, Published):
                await self._service.record(result)
            elif self._should_give_up(job, result):
                await self._service.record(await self._abandoned(job, result))
            else:
                await self._explain(job, result)
                await self._pause(job, pause_s)
                in_transit = isinstance(result, OutputsInTransit)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_IN_TRANSIT_S if in_transit else LONGEST_PAUSE_S)
        if job.publication and not all(run.exit and run.exit.left_nothing for run in job.runs):
            await self._clear(job_prefix(job.id))
            if not job.checkpoint:
                await self._clear(checkpoint_prefix(job.id))
        if job.outcome:
            manifest = job.publication.manifest if job.publication else None
            await self._service.record(
                Ended(job=job.id, outcome=job.outcome, reason=job.outcome_reason, manifest=manifest)
            )
        del self._cancels[job.id]

    async def _attempt(self, job: Job) -> Published | _Obstacle:
        location = job.spec.outputs or self._staging.url(results_prefix(job.id))
        try:
            results = open_store(location)
            checkpoint = await self._keep_checkpoint(job)
            manifest = await self._in_thread(
                partial(publish, _publication(job), self._staging, results, self._check_leading)
            )
        except NotStagedError as error:
            _, run, replica = error.replica
            return OutputsInTransit(run=run, replica=replica, node=job.runs[run - 1].slots[replica].node)
        except StorageError as error:
            # The folder and not the file, or each retry that got further would be a new reason.
            folder = location if error.location.startswith(location) else error.location
            return PublicationFailing(
                location=folder, detail=error.detail, needs_fix=isinstance(error, Refused)
            )
        except Exception as error:
            self._service.log.exception("publication_crashed", job=job.id)
            return PublicationFailing(location=location, detail=type(error).__name__, needs_fix=True)
        missing = omissions(manifest)
        return Published(
            job=job.id,
            manifest=results.url(MANIFEST_NAME),
            files=len(manifest.files),
            size_bytes=sum(file.size_bytes for file in manifest.files),
            skipped_count=len(missing),
            skipped=tuple(missing[:OMISSIONS_NAMED]),
            checkpoint=checkpoint,
        )

    async def _keep_checkpoint(self, job: Job) -> KeptCheckpoint | None:
        keep_ms = self._service.state.config.retention.checkpoints_ms
        if job.outcome == "succeeded" or not keep_ms:
            return None
        ended_ms = next(each.start_ms for each in job.intervals if each.phase is Phase.PUBLISHING)
        return await self._in_thread(partial(keep_checkpoint, self._staging, job, ended_ms + keep_ms))

    def _should_give_up(self, job: Job, obstacle: _Obstacle) -> bool:
        if job.outcome == "cancelled":
            return self._service.now_ms() - (job.run.ended_ms or 0) > PATIENCE_AFTER_CANCEL_MS
        return job.cancel_requested and job.reason is not None and job.reason.code == obstacle.code

    async def _abandoned(self, job: Job, obstacle: _Obstacle) -> PublicationAbandoned:
        detail = obstacle.detail if isinstance(obstacle, PublicationFailing) else obstacle.message
        reason = PublicationGivenUp(detail=detail, kept_at=self._staging.url(job_prefix(job.id)))
        checkpoint = None
        with suppress(StorageError):
            checkpoint = await self._keep_checkpoint(job)
        return PublicationAbandoned(job=job.id, reason=reason, checkpoint=checkpoint)

    async def _explain(self, job: Job, obstacle: _Obstacle) -> None:
        if obstacle != job.reason:
            await self._service.record(Waiting(job=job.id, reason=obstacle))

    async def _pause(self, job: Job, seconds: float) -> None:
        cancel = self._cancels[job.id]
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await cancel.wait()
        cancel.clear()

    async def _sweep(self) -> None:
        """Clear what an outage or a late upload left behind. A cancelled job's files may be its only copy."""
        with suppress(StorageError):
            staged = await self._in_thread(lambda: {key.split("/")[1] for key, _ in self._staging.walk(JOBS)})
            for job, outcome in (await self._outcomes(staged)).items():
                if outcome in ("succeeded", "failed"):
                    await self._clear(job_prefix(job))
            unkept = await self._in_thread(partial(expired, self._staging, self._service.now_ms()))
            for job in (await self._outcomes(unkept)).keys() - resumed_jobs(self._service.state):
                await self._clear(checkpoint_prefix(job))

    async def _outcomes(self, jobs: Iterable[str]) -> dict[str, Outcome]:
        """Of those that have ended. A job that nobody knows is left alone: the log may yet be restored."""
        state, outcomes, unknown = self._service.state, {}, []
        for job in jobs:
            if outcome := state.ended.outcome(job):
                outcomes[job] = outcome
            elif job not in state.jobs:
                unknown.append(job)
        try:
            for job in unknown:
                question = EndedJobQuestion(job=job, sequence=state.sequence)
                if ended := (await self._service.ask("gateway", "ended_job", question, EndedJobAnswer)).job:
                    outcomes[job] = ended.outcome
        except Unanswered as error:
            self._service.log.warning("old_jobs_not_swept", error=str(error))
        return outcomes

    async def _clear(self, prefix: str) -> None:
        try:
            await self._in_thread(partial(self._staging.delete_tree, prefix))
        except StorageError as error:
            self._service.log.warning("staging_not_cleared", prefix=prefix, error=str(error))

    async def _in_thread(self, work: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def _check_leading(self) -> None:
        if self._deposed.is_set():
            raise RuntimeError("this publisher no longer leads")


def _publication(job: Job) -> Publication:
    runs = []
    for run in job.runs:
        completed = job.outcome == "succeeded" and run is job.run
        promised = completed or bool(run.exit and run.exit.staging)
        left_nothing = bool(run.exit and run.exit.left_nothing)
        runs.append(FinishedRun(run.number, run.started_ms is not None, completed, promised, left_nothing))
    return Publication(job.id, job.team, job.submitted_ms, job.spec.replicas, tuple(runs))


class PublisherProcess:
    """The publisher also makes the record durable: it archives the log and exports traces."""

    _tracer: Tracer | None = None

    async def prepare(self, service: Service) -> None:
        if exporter := Exporter.from_environment():
            self._tracer = Tracer(service, exporter)
            service.observe(self._tracer.observe)

    async def lead(self, service: Service) -> None:
        settings = cast(PublisherSettings, service.settings)
        async with asyncio.TaskGroup() as duties:
            duties.create_task(Publisher(service).run())
            duties.create_task(keep_archiving(service, settings.archive_after))
            if self._tracer:
                duties.create_task(self._tracer.keep_sending())


def main() -> None:
    process = PublisherProcess()
    projection = TRACES if names_a_collector() else None
    run_service("publisher", process.lead, PublisherSettings, prepare=process.prepare, projection=projection)
