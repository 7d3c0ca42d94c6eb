"""The preflight service: a task for each submitted job, until the job is accepted or rejected."""

import asyncio
import heapq
import time
from collections.abc import Callable, Coroutine
from contextlib import closing
from functools import partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import NamedTuple

import httpx
from pydantic import DirectoryPath, Field, FilePath

from fabric_jobs import calls
from fabric_jobs.preflight.adopted import examine_workload
from fabric_jobs.preflight.case import Findings, Request, Tools
from fabric_jobs.preflight.checkup import check_up
from fabric_jobs.preflight.examination import examine
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.forecast import forecast
from fabric_jobs.preflight.logins.teams import team_logins
from fabric_jobs.preflight.lookups import Asker, Lookups
from fabric_jobs.preflight.rechecks import Rechecks, what_if
from fabric_jobs.preflight.registry import Registries
from fabric_jobs.preflight.updates import examine_update
from fabric_jobs.runtime import job_faults, settings
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.jobs import Accepted, Rejected, Submitted, Waiting
from fabric_schemas.findings import CheckupQuestion
from fabric_schemas.problems import CheckAnswer, CheckQuestion, UpdateQuestion, WhatIfQuestion
from fabric_schemas.reasons.preflight import CheckUnavailable, StillChecking
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import MINUTE_MS, SECOND_MS, Duration
from fabric_schemas.workload import REQUEST_KEY

_BATCH = 256
_BATCH_PATIENCE_S = 0.1
_SLOW_S = 2
_FIRST_RETRY_S = 0.25
_LONGEST_RETRY_S = 15
_CHECK_PATIENCE_S = 20


class Settings(settings.Settings):
    check_timeout: Duration = Field(2 * MINUTE_MS, gt=0, validate_default=False)
    """How long one look-up in a store, registry or repository may take before it is tried again."""
    registry_auth_file: FilePath | None = None
    """A Docker `config.json` with logins for private registries."""
    logins: DirectoryPath | None = None
    """A folder for each team that has logins of its own to registries or git hosts."""
    team_secrets: bool = False
    """Whether to read the logins in the teams' namespaces."""
    kubeconfig: FilePath | None = None
    """For that, if not the pod's service account."""
    insecure_registries: str = ""
    """Registries to reach without TLS, with commas between. Those on loopback always are."""


class _Turn(NamedTuple):
    due_s: float
    round: int
    """Teams take turns, so that one's backlog keeps no other waiting."""
    sequence: int
    job: str
    asker: Asker
    failures: int = 0


class Preflight:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._service = tools.service
        self._checking = tools.service.state.in_stage[Stage.CHECKING]
        self._turns: list[_Turn] = []
        self._round = 0
        self._last_rounds: dict[str, int] = {}
        self._woken = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        for job in self._checking.values():
            self._enlist(job)

    def observe(self, entry: Entry) -> None:
        if isinstance(entry.event, Submitted):
            self._enlist(self._checking[entry.event.job])

    async def serve(self) -> None:
        async with self._tasks as group:
            while True:
                self._woken.clear()
                started: list[asyncio.Task[None]] = []
                while self._turns and self._turns[0].due_s <= time.monotonic() and len(started) < _BATCH:
                    turn = heapq.heappop(self._turns)
                    self._round = max(self._round, turn.round)
                    started.append(group.create_task(self._take(turn)))
                if len(started) == _BATCH:
                    # A backlog becomes tasks no faster than they finish, yet slow ones do not stop it.
                    await asyncio.wait(started, timeout=_BATCH_PATIENCE_S)
                    await self._service.outbox.send([])  # and no faster than the log takes their verdicts
                    continue
                await wait_for(self._woken, self._turns[0].due_s - time.monotonic() if self._turns else None)

    async def check(self, question: CheckQuestion) -> CheckAnswer:
        request = Request(
            "check",
            question.team,
            question.request,
            by_tenant=question.by_tenant,
            manifests=question.manifests,
            submitter=question.submitter,
        )
        return await self._answer(partial(examine, self._tools, request))

    async def check_update(self, question: UpdateQuestion) -> CheckAnswer:
        return await self._answer(partial(examine_update, self._tools, question), forecasts=False)

    async def _answer(
        self, lookup: Callable[[Asker], Coroutine[None, None, Findings]], *, forecasts: bool = True
    ) -> CheckAnswer:
        asker = Asker()
        work = asyncio.create_task(lookup(asker))
        try:
            if (await asyncio.wait([work], timeout=_CHECK_PATIENCE_S))[1]:
                return CheckAnswer(unavailable=_still_checking(asker).message)
        finally:
            work.cancel()
        found = work.result()
        if found.spec and forecasts:
            found.notes += forecast(self._service.state, found.spec, found.pools, self._service.now_ms())
        return CheckAnswer(
            problems=tuple(found.problems),
            unavailable=found.unavailable[0].message if found.unavailable else None,
            spec=found.spec,
            notes=tuple(found.notes),
            manifests=found.manifests,
        )

    def _enlist(self, job: Job) -> None:
        # Made-up names share one, so that they neither jump the line nor fill the memory.
        team = job.team if job.team in self._service.state.config.teams else ""
        self._last_rounds[team] = own = max(self._round, self._last_rounds.get(team, 0)) + 1
        self._schedule(_Turn(0, own, job.sequence, job.id, Asker()))

    def _schedule(self, turn: _Turn) -> None:
        heapq.heappush(self._turns, turn)
        self._woken.set()

    async def _take(self, turn: _Turn) -> None:
        if (job := self._checking.get(turn.job)) is None:
            return
        service = self._service
        try:
            if job_faults.suspended_until_ms(job, "preflight") <= service.now_ms():
                with calls.on_behalf_of(job):
                    found = await self._examine(job, turn.asker)
                if job.id in self._checking and (events := _decide(job, found)):
                    await service.record(*events)
        except Exception as error:
            fault = job_faults.suspension("preflight", job, error, service.now_ms())
            await service.record(Waiting(job=job.id, reason=fault))
        if job.id in self._checking:
            turn.asker.failed_s = time.monotonic()
            delay_s = min(_FIRST_RETRY_S * 2 ** min(turn.failures, 16), _LONGEST_RETRY_S)
            self._schedule(turn._replace(due_s=turn.asker.failed_s + delay_s, failures=turn.failures + 1))

    async def _examine(self, job: Job, asker: Asker) -> Findings:
        request = Request(
            job.id,
            job.team,
            job.request or {},
            job.sequence,
            job.rerun_of,
            job.by_tenant,
            submitter=job.submitter,
        )
        if REQUEST_KEY in request.file:
            return examine_workload(self._tools, request)
        timer = asyncio.get_running_loop().call_later(_SLOW_S, self._say_it_is_slow, job, asker)
        try:
            return await examine(self._tools, request, asker)
        finally:
            timer.cancel()

    def _say_it_is_slow(self, job: Job, asker: Asker) -> None:
        if asker.awaiting and job.reason is None and job.id in self._checking:
            self._tasks.create_task(self._service.record(Waiting(job=job.id, reason=_still_checking(asker))))


def _decide(job: Job, found: Findings) -> list[Event]:
    # A job with a certain fault is rejected even though another check has no answer yet.
    if found.problems:
        return [Rejected(job=job.id, problems=tuple(found.problems))]
    if found.spec:
        return [Accepted(job=job.id, spec=found.spec, notes=tuple(found.notes))]
    reason = found.unavailable[0]
    # The wording of one outage varies from try to try, which is not worth an event.
    said = isinstance(job.reason, CheckUnavailable) and job.reason.subject == reason.subject
    return [] if said else [Waiting(job=job.id, reason=reason)]


def _still_checking(asker: Asker) -> StillChecking:
    return StillChecking(subject=min(asker.awaiting, default="the job"))


async def lead(service: Service) -> None:
    own = service.settings if isinstance(service.settings, Settings) else Settings()
    insecure = tuple(host.strip() for host in own.insecure_registries.split(","))
    fleet = Fleet(service.state)
    private = tuple(
        filter(None, (own.state, own.nats_password_file, own.registry_auth_file, own.logins, own.kubeconfig))
    )
    # A cookie that a registry gave one team's login must not go out with another's.
    no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=()))
    async with (
        httpx.AsyncClient(timeout=20, limits=httpx.Limits(max_connections=None), cookies=no_cookies) as http,
        team_logins(own.logins, own.kubeconfig, in_cluster=own.team_secrets) as logins,
    ):
        with closing(Lookups(own.check_timeout / SECOND_MS)) as lookups:
            registries = Registries(http, own.registry_auth_file, insecure)
            tools = Tools(service, lookups, registries, fleet, own.store_location, private, logins)
            preflight = Preflight(tools)
            with service.observing(preflight.observe):
                async with (
                    service.answering("check", CheckQuestion, preflight.check),
                    service.answering("update", UpdateQuestion, preflight.check_update),
                    service.answering("what_if", WhatIfQuestion, partial(what_if, service)),
                    service.answering("checkup", CheckupQuestion, partial(check_up, tools)),
                    asyncio.TaskGroup() as group,
                ):
                    group.create_task(preflight.serve())
                    group.create_task(drive(service, lambda _: Rechecks(fleet)))


def main() -> None:
    run_service("preflight", lead, Settings)
