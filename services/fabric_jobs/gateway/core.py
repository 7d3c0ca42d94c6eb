"""What every route and the NATS intake work with."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from redis.asyncio import Redis

from fabric_jobs.gateway.advice import Advice
from fabric_jobs.gateway.ended.cache import SharedCache
from fabric_jobs.gateway.ended.files import Files
from fabric_jobs.gateway.ended.filing import Filing
from fabric_jobs.gateway.errors import Refusal, unavailable
from fabric_jobs.gateway.limits import QueueCaps, TeamRates
from fabric_jobs.gateway.liveness import Liveness
from fabric_jobs.gateway.present import bare_view, job_view
from fabric_jobs.gateway.recent import Recent
from fabric_jobs.gateway.settings import GatewaySettings
from fabric_jobs.gateway.view import View
from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.bulkheads import Bulkheads, Shares
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.state.recent import REMEMBERED_JOBS
from fabric_jobs.storage import Unavailable, open_store
from fabric_jobs.storage.locations import host_of
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import JobView
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.files.errors import printable
from fabric_schemas.questions import EndedJob, EndedJobAnswer, EndedJobQuestion
from fabric_schemas.records import Job

_FOLD_PATIENCE_S = 15
_STALE_AFTER_S = 10
_SHARES = Shares(team_on_host=8, team=16, host=32)
STORE_PATIENCE_S = 20

_Result = TypeVar("_Result")


class Gateway:
    def __init__(self, service: Service, settings: GatewaySettings, redis: Redis) -> None:
        self.service = service
        self.settings = settings
        self.state = service.state
        self.bus = service.bus
        self.now_ms = service.now_ms
        self.store = open_store(settings.store_location)
        self._rates = TeamRates(settings.team_rate, settings.team_burst)
        self.caps = QueueCaps(service.state)
        self._bulkheads = Bulkheads(_SHARES)
        self.redis = redis
        saved = service.keep_in_checkpoint("history", lambda: self.filing.checkpoint())
        if saved is None and service.state.ended.outcomes:
            raise StartError("the checkpoint has no history of jobs: delete state/gateway/ in FABRIC_STORE")
        self.filing: Filing = Filing(Files(self.store, SharedCache(redis)), settings.volume_jobs, saved)
        self.view = View(service.state, self.filing)
        self.recent = Recent(service.state.sequence)
        self.liveness = Liveness(service)
        self.advice = Advice(service)
        self.extending = asyncio.Lock()
        self.is_closing = False
        self._fresh_at_s = time.monotonic()
        self._waiters: dict[str | None, set[asyncio.Future[None]]] = {}

    def observe(self, entry: Entry) -> None:
        self.view.observe(entry)
        self.caps.observe(entry)
        self.recent.add(entry)
        if self._waiters:
            self._wake(None)
            if isinstance(entry.event, JobEvent):
                self._wake(entry.event.job)

    def show(self, job: Job, caller: Caller, *, with_spec: bool = True) -> JobView:
        return job_view(
            job,
            caller,
            self.state.ledger,
            self.now_ms(),
            jaeger_url=self.settings.jaeger_url,
            with_spec=with_spec,
            has_last_event=job.id not in self.state.jobs,
        )

    def show_among_others(self, job: Job, caller: Caller) -> JobView:
        """A job that cannot be shown must not take its page along."""
        try:
            return self.show(job, caller, with_spec=False)
        except Exception as error:
            return bare_view(job, job_faults.report("gateway", job.id, error))

    async def in_thread(
        self,
        team: str,
        location: str,
        call: Callable[[], _Result],
        patience_s: float | None = STORE_PATIENCE_S,
    ) -> _Result:
        """Make a blocking call for a team, on a store that may be its own and may hang."""
        try:
            async with asyncio.timeout(patience_s):
                return await self._bulkheads.run(team, host_of(location), call)
        except TimeoutError:
            raise Unavailable(location, f"{host_of(location)} does not answer") from None

    def spend(self, team: str, jobs: int = 1) -> None:
        """Count requests against a team's rate, or refuse them."""
        # Made-up names share one bucket, so that they neither dodge the limit nor fill the memory.
        self._rates.spend(team if team in self.state.config.teams else "(unknown)", jobs)

    async def changed(self, job: str | None, timeout_s: float) -> None:
        """Wait for an event to take effect on this job, or with None on anything, but no longer than this."""
        woken = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(job, set())
        waiters.add(woken)
        try:
            await asyncio.wait([woken], timeout=timeout_s)
        finally:
            waiters.discard(woken)
            if not waiters and self._waiters.get(job) is waiters:
                del self._waiters[job]

    def patience(self, wait_s: float) -> Iterator[float]:
        """The time that a long poll has left, for as long as it has any."""
        deadline = time.monotonic() + wait_s
        while not self.is_closing and (left_s := deadline - time.monotonic()) > 0:
            yield left_s

    def close(self) -> None:
        """End every long poll, so that its client turns to another replica."""
        self.is_closing = True
        for job in list(self._waiters):
            self._wake(job)

    def _wake(self, job: str | None) -> None:
        for woken in self._waiters.pop(job, ()):
            woken.set_result(None)

    async def record(self, event: Event, caller: Caller) -> bool:
        """Write an event in the caller's name, and once it is folded say whether it took effect."""
        return any(await self.record_all([event], caller))

    async def record_all(self, events: Sequence[Event], caller: Caller) -> list[bool]:
        took_effect: set[int] = set()
        with self.service.observing(lambda entry: took_effect.add(entry.sequence)):
            sequences = await self.service.append(*events, actor=caller.name)
            try:
                async with asyncio.timeout(_FOLD_PATIENCE_S):
                    await self.service.folded(max(sequences, default=0))
            except TimeoutError:
                detail = "The request is in the log, but this gateway is behind. It is safe to send again."
                raise unavailable("gateway_behind", detail) from None
        return [sequence in took_effect for sequence in sequences]

    async def catch_up(self) -> None:
        """Learn what other replicas have acknowledged. With the log down, what we know has to do."""
        with contextlib.suppress(LogUnavailable, TimeoutError):
            async with asyncio.timeout(_FOLD_PATIENCE_S):
                await self.service.folded((await self.bus.extent(1)).last)

    async def catch_up_if_stale(self) -> None:
        """The arbiter forgets old jobs, so a replica that slept through one's life could make it again."""
        if not self.service.lease.is_current:
            if time.monotonic() - self._fresh_at_s < _STALE_AFTER_S:
                return
            await self.catch_up()
            if (await self.bus.extent()).last - self.state.sequence > REMEMBERED_JOBS:
                detail = "This gateway is too far behind to know the request's key. Send it again."
                raise unavailable("gateway_behind", detail)
        self._fresh_at_s = time.monotonic()

    async def find(self, start: str) -> str:
        """The id of a job or sweep, from its start."""
        if not (found := await self.view.resolve(start)):
            await self.catch_up()
            found = await self.view.resolve(start)
        if not found:
            raise _not_found(start)
        return found

    async def job(self, start: str) -> Job:
        """A job, live or ended. Anybody may know of it; `show` it, which hides the rest."""
        found = await self.find(start)
        for job in await self.view.jobs([found]):
            return job
        if members := await self.view.members(found):
            detail = f"{found} is a sweep of {len(members)} jobs. Name one of them, such as {members[0].id}."
            raise Refusal(409, "is_a_sweep", detail)
        raise _not_found(start)

    async def ended_job(self, question: EndedJobQuestion) -> EndedJobAnswer:
        """For the other services, which remember only the latest endings."""
        async with asyncio.timeout(_FOLD_PATIENCE_S):
            await self.service.folded(question.sequence)
        found = await self.view.jobs([question.job])
        return EndedJobAnswer(job=EndedJob.of(found[0]) if found else None)


def _not_found(start: str) -> Refusal:
    return Refusal(
        404, "not_found", f"No job's id starts with '{printable(start)}'. `fabctl list` shows them."
    )
