"""The publisher: makes each finished job's results durable, and writes every job's last event."""

import asyncio
from contextlib import closing, suppress
from functools import partial
from typing import cast

from fabric_jobs import calls
from fabric_jobs.publisher.archiver import keep_archiving
from fabric_jobs.publisher.progress import Progress, Progresses
from fabric_jobs.publisher.publication import FinishedRun, NotStagedError, Publication, omissions, publish
from fabric_jobs.publisher.reported_metrics import Reported, read_metrics
from fabric_jobs.publisher.retention import keep_checkpoint
from fabric_jobs.publisher.settings import PublisherSettings
from fabric_jobs.publisher.sweeper import Sweeper
from fabric_jobs.publisher.tracer import Tracer
from fabric_jobs.publisher.webhooks.courier import Courier
from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.bulkheads import FABRIC_ITSELF, Bulkheads, Shares
from fabric_jobs.runtime.collector import names_a_collector
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_jobs.state.projections import TRACES
from fabric_jobs.storage import Refused, StorageError, open_store
from fabric_jobs.storage.layout import job_prefix
from fabric_jobs.storage.locations import host_of, is_under
from fabric_jobs.storage.results import open_results, results_folder
from fabric_jobs.traces.export import Exporter
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.jobs import (
    CancelRequested,
    Ended,
    KeptCheckpoint,
    PublicationAbandoned,
    Published,
    Waiting,
)
from fabric_schemas.manifest import MANIFEST_NAME, Manifest
from fabric_schemas.reasons.faults import AwaitingHost, InternalError
from fabric_schemas.reasons.publisher import OutputsInTransit, PublicationFailing, PublicationGivenUp
from fabric_schemas.records import Job, Phase, Stage
from fabric_schemas.units import MINUTE_MS, SECOND_MS

SHARES = Shares(team_on_host=16, team=32, host=32)
FIRST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 15.0
LONGEST_PAUSE_IN_TRANSIT_S = 2.0
OMISSIONS_NAMED = 5
SILENCE_S = 2.0
"""After this long without an answer, a job says which host it waits for."""
PATIENCE_AFTER_CANCEL_MS = 10 * MINUTE_MS
"""A job that was cancelled while it ran cannot be cancelled again, so its publication must end by itself."""
PATIENCE_WITH_OUTSIDE_HOST_MS = 5 * SECOND_MS
"""The same, when what is in the way is not Fabric's own."""

_Obstacle = OutputsInTransit | PublicationFailing | AwaitingHost | InternalError


class Publisher:
    def __init__(self, service: Service, courier: Courier | None = None) -> None:
        self._service, self._courier = service, courier
        self._staging = open_store(service.settings.store_location)
        self._bulkheads = Bulkheads(SHARES)
        self._sweeper = Sweeper(service, self._staging, self._bulkheads)
        self._progresses = Progresses()
        self._tasks = asyncio.TaskGroup()
        self._wakers: dict[str, asyncio.Event] = {}  # one for each job in hand

    async def run(self) -> None:
        with closing(self._bulkheads):
            async with self._tasks:
                with self._service.observing(self._observe):
                    for stage in (Stage.DONE, Stage.PUBLISHING):
                        for job in self._service.state.in_stage[stage].values():
                            self._take(job)
                    await self._sweeper.keep_sweeping()

    def _observe(self, entry: Entry) -> None:
        event = entry.event
        job = self._service.state.jobs.get(event.job) if isinstance(event, JobEvent) else None
        if job is None or job.stage not in (Stage.PUBLISHING, Stage.DONE):
            return
        if job.id not in self._wakers:
            self._take(job)
        elif isinstance(event, CancelRequested):
            self._wakers[job.id].set()

    def _take(self, job: Job) -> None:
        self._wakers[job.id] = asyncio.Event()
        with calls.on_behalf_of(job):
            self._tasks.create_task(self._see_through(job))

    async def _see_through(self, job: Job) -> None:
        while True:
            try:
                await self._publish(job)
                await self._sweeper.clear_published(job)
                await self._end(job)
                break
            except Exception as error:
                fault = job_faults.suspension("publisher", job, error, self._service.now_ms())
                await self._service.record(Waiting(job=job.id, reason=fault))
                await self._pause(job, LONGEST_PAUSE_S)
        del self._wakers[job.id]

    async def _publish(self, job: Job) -> None:
        pause_s = FIRST_PAUSE_S
        while job.stage is Stage.PUBLISHING:
            await self._service.confirm_lease()
            result = self._suspension(job) or await self._attempt(job)
            if isinstance(result, Published):
                await self._service.record(result)
            elif self._should_give_up(job, result):
                await self._service.record(await self._abandoned(job, result))
            else:
                await self._explain(job, result)
                await self._pause(job, pause_s)
                in_transit = isinstance(result, OutputsInTransit)
                pause_s = min(2 * pause_s, LONGEST_PAUSE_IN_TRANSIT_S if in_transit else LONGEST_PAUSE_S)

    async def _end(self, job: Job) -> None:
        if job.outcome:
            if self._courier:
                await self._courier.keep(job)
            manifest = job.publication.manifest if job.publication else None
            await self._service.record(
                Ended(job=job.id, outcome=job.outcome, reason=job.outcome_reason, manifest=manifest)
            )

    def _suspension(self, job: Job) -> InternalError | None:
        is_suspended = self._service.now_ms() < job_faults.suspended_until_ms(job, "publisher")
        return job_faults.last_fault(job, "publisher") if is_suspended else None

    async def _attempt(self, job: Job) -> Published | _Obstacle:
        location = results_folder(self._staging, job)
        progress = self._progresses.begin(job.team, host_of(location))
        work = asyncio.create_task(self._copy(job, location, progress))
        waker = self._wakers[job.id]
        work.add_done_callback(lambda _: waker.set())
        try:
            while not work.done():
                is_explained = isinstance(job.reason, AwaitingHost) and not job.cancel_requested
                await self._pause(job, LONGEST_PAUSE_S if is_explained else SILENCE_S / 2)
                # A store that fails slowly must not have the two reasons take turns in the log.
                is_news = job.cancel_requested or not isinstance(job.reason, PublicationFailing)
                if is_news and not work.done() and progress.silent_s >= _silence_s(job):
                    silence = AwaitingHost(
                        service="publisher", host=progress.host, purpose="publish its results"
                    )
                    await self._explain(job, silence)
                    if not work.done() and self._should_give_up(job, silence):
                        return silence
        finally:
            progress.is_abandoned = True
            work.cancel()
        return work.result()

    async def _copy(self, job: Job, location: str, progress: Progress) -> Published | _Obstacle:
        publication = _publication(job)

        def copy() -> tuple[Manifest, Reported]:
            results = open_results(location, by_tenant=job.by_tenant)
            manifest = publish(publication, self._staging, results, progress.calling)
            return manifest, read_metrics(manifest, results)

        try:
            with progress.aside(self._staging):
                checkpoint = await self._keep_checkpoint(job)
            manifest, reported = await self._bulkheads.run(job.team, host_of(location), copy)
        except NotStagedError as error:
            _, run, replica = error.replica
            return OutputsInTransit(run=run, replica=replica, node=job.runs[run - 1].slots[replica].node)
        except StorageError as error:
            # The folder and not the file, or each retry that got further would be a new reason.
            folder = location if error.location.startswith(location) else error.location
            return PublicationFailing(
                location=folder, detail=error.detail, needs_fix=isinstance(error, Refused)
            )
        missing = omissions(manifest)
        return Published(
            job=job.id,
            manifest=open_store(location).url(MANIFEST_NAME),
            files=len(manifest.files),
            size_bytes=sum(file.size_bytes for file in manifest.files),
            skipped_count=len(missing),
            skipped=tuple(missing[:OMISSIONS_NAMED]),
            metrics=reported.numbers,
            metrics_problem=reported.problem,
            checkpoint=checkpoint,
        )

    async def _keep_checkpoint(self, job: Job) -> KeptCheckpoint | None:
        keep_ms = self._service.state.config.retention.checkpoints_ms
        if job.outcome == "succeeded" or not keep_ms:
            return None
        ended_ms = next(each.start_ms for each in job.intervals if each.phase is Phase.PUBLISHING)
        keep = partial(keep_checkpoint, self._staging, job, ended_ms + keep_ms)
        return await self._bulkheads.run(FABRIC_ITSELF, FABRIC_ITSELF, keep)

    def _should_give_up(self, job: Job, obstacle: _Obstacle) -> bool:
        if job.outcome != "cancelled":
            return job.cancel_requested and job.reason is not None and job.reason.code == obstacle.code
        is_brief = isinstance(obstacle, InternalError) or self._is_outside(obstacle)
        patience_ms = PATIENCE_WITH_OUTSIDE_HOST_MS if is_brief else PATIENCE_AFTER_CANCEL_MS
        return self._service.now_ms() - (job.run.ended_ms or 0) > patience_ms

    def _is_outside(self, obstacle: _Obstacle) -> bool:
        if isinstance(obstacle, AwaitingHost):
            return obstacle.host != host_of(self._staging.root)
        return isinstance(obstacle, PublicationFailing) and not is_under(
            obstacle.location, self._staging.root
        )

    async def _abandoned(self, job: Job, obstacle: _Obstacle) -> PublicationAbandoned:
        detail = obstacle.detail if isinstance(obstacle, PublicationFailing) else obstacle.message
        reason = PublicationGivenUp(detail=detail, kept_at=self._staging.url(job_prefix(job.id)))
        checkpoint = None
        with job_faults.passed_over("publisher", job.id), suppress(StorageError, TimeoutError):
            async with asyncio.timeout(LONGEST_PAUSE_S):
                checkpoint = await self._keep_checkpoint(job)
        return PublicationAbandoned(job=job.id, reason=reason, checkpoint=checkpoint)

    async def _explain(self, job: Job, obstacle: _Obstacle) -> None:
        if obstacle != job.reason:
            await self._service.record(Waiting(job=job.id, reason=obstacle))

    async def _pause(self, job: Job, seconds: float) -> None:
        """A cancel ends it early, and so does the end of an attempt."""
        await wait_for(self._wakers[job.id], seconds)
        self._wakers[job.id].clear()


def _silence_s(job: Job) -> float:
    """A job that was cancelled while it ran still wants what it made, so a slow write gets longer."""
    return PATIENCE_WITH_OUTSIDE_HOST_MS / SECOND_MS if job.outcome == "cancelled" else SILENCE_S


def _publication(job: Job) -> Publication:
    runs = []
    for run in job.runs:
        completed = job.outcome == "succeeded" and run is job.run
        promised = completed or bool(run.exit and run.exit.staging)
        left_nothing = bool(run.exit and run.exit.left_nothing)
        runs.append(FinishedRun(run.number, run.started_ms is not None, completed, promised, left_nothing))
    return Publication(job.id, job.team, job.submitted_ms, job.spec.size, tuple(runs))


class PublisherProcess:
    """The publisher also makes the record durable: it archives the log, exports traces and sends webhooks."""

    _tracer: Tracer | None = None

    async def prepare(self, service: Service) -> None:
        if exporter := Exporter.from_environment():
            self._tracer = Tracer(service, exporter)
            service.observe(self._tracer.observe)

    async def lead(self, service: Service) -> None:
        settings = cast(PublisherSettings, service.settings)
        async with asyncio.TaskGroup() as duties:
            courier = Courier(service, duties, settings.webhook_timeout)
            duties.create_task(courier.run())
            duties.create_task(Publisher(service, courier).run())
            duties.create_task(keep_archiving(service, settings.archive_after))
            if self._tracer:
                duties.create_task(self._tracer.keep_sending())


def main() -> None:
    process = PublisherProcess()
    projection = TRACES if names_a_collector() else None
    run_service("publisher", process.lead, PublisherSettings, prepare=process.prepare, projection=projection)
