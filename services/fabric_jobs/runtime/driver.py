"""The shell around a deciding service's rules."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_jobs.runtime.telemetry import DECISION_SECONDS
from fabric_jobs.state import Rules, State
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.jobs import Blocked, Noted, Waiting, Withdrawn
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons.faults import InternalError
from fabric_schemas.records import Job, Stage

_BATCH = 2000


async def drive(service: Service, build: Callable[[State], Rules]) -> None:
    """Ask the rules whenever the state changes or their time comes, and write what they decide."""
    await _Driver(service, build).run()


class _Driver:
    def __init__(self, service: Service, build: Callable[[State], Rules]) -> None:
        self._service, self._build = service, build
        self._state, self._boundary = service.state, service.state.boundary
        # A job on which placement fails gives its room back, and must not be admitted straight into more.
        self._heeded: tuple[ServiceName, ...] = (
            ("admission", "placement") if service.name == "admission" else (service.name,)
        )
        self._changed = asyncio.Event()
        self._is_stale = False
        self._errors: dict[str, Exception] = {}

    async def run(self) -> None:
        self._boundary.is_armed = True
        while True:
            self._restore_suspensions()
            self._is_stale = False
            self._rules = self._build(self._state)
            self._collect_errors()
            with self._service.observing(self._observe):
                while not self._is_stale:
                    await self._step()
            await self._suspend_failed()

    def _observe(self, entry: Entry) -> None:
        self._changed.set()
        if self._is_stale:
            return
        event = entry.event
        try:
            self._rules.observe(self._state, entry)
        except Exception as error:
            if not isinstance(event, JobEvent):
                raise
            self._boundary.errors[event.job] = error
        self._collect_errors()
        if type(event) is Noted and type(fault := event.reason) is InternalError:
            self._is_stale |= fault.service in self._heeded

    async def _step(self) -> None:
        service = self._service
        await service.confirm_lease()
        self._changed.clear()
        now_ms, resumes_ms = service.now_ms(), min(self._boundary.suspended.values(), default=None)
        self._is_stale |= resumes_ms is not None and resumes_ms <= now_ms
        events = () if self._is_stale else self._decide(now_ms)
        if self._is_stale:
            return
        if events:
            if not await self._write(events, now_ms) and not (self._changed.is_set() or self._is_stale):
                service.log.warning("decisions_ignored", first=repr(events[0]))
                await wait_for(self._changed, 1.0)
            return
        times = [each for each in (self._rules.wake_at(self._state), resumes_ms) if each is not None]
        await wait_for(self._changed, max(1, min(times) - service.now_ms()) / 1000 if times else None)

    def _decide(self, now_ms: int) -> Sequence[Event]:
        try:
            with DECISION_SECONDS.time():
                return self._rules.decide(self._state, now_ms)
        except Exception:
            # After one job's error, the pass may have stumbled over what that left half done.
            if not self._boundary.errors:
                raise
            return ()
        finally:
            self._collect_errors()

    async def _write(self, events: Sequence[Event], now_ms: int) -> bool:
        """Whether any took effect."""
        effects = []
        for start in range(0, len(events), _BATCH):
            try:
                effects += await self._service.record(*events[start : start + _BATCH], time_ms=now_ms)
            except Exception:
                self._blame_unwritable(events[start:])
                if not self._errors:
                    raise
                break
        return any(effects)

    def _blame_unwritable(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, JobEvent):
                self._boundary.attempt(event.job, self._service.check_writable, event)
        self._collect_errors()

    def _collect_errors(self) -> None:
        """At once, since a service's several drivers share the boundary."""
        if errors := self._boundary.errors:
            self._errors |= errors
            errors.clear()
            self._is_stale = True

    async def _suspend_failed(self) -> None:
        service, suspended, events = self._service, self._boundary.suspended, list[Event]()
        errors, self._errors = self._errors, {}
        for job_id, error in errors.items():
            if (job := self._state.jobs.get(job_id)) is None or job_id in suspended:
                job_faults.report(service.name, job_id, error)
                continue
            reason = job_faults.suspension(service.name, job, error, service.now_ms())
            suspended[job_id] = reason.retry_ms or 0
            events += _saying(service.name, job, reason)
        await self._write(events, service.now_ms())

    def _restore_suspensions(self) -> None:
        now_ms, known = self._service.now_ms(), self._boundary.suspended
        self._boundary.suspended = {
            job.id: until_ms
            for job in self._state.jobs.values()
            if (until_ms := max(known.get(job.id, 0), job_faults.suspended_until_ms(job, *self._heeded)))
            > now_ms
        }


def _saying(service: ServiceName, job: Job, reason: InternalError) -> Iterator[Event]:
    """A note outlasts any change of phase. A job that the service holds up also gives back its quota."""
    yield Noted(job=job.id, reason=reason)
    match service, job.stage:
        case "admission", Stage.NEEDS_MACHINES:
            yield Withdrawn(job=job.id, run=job.next_run, reason=reason)
        case "placement", Stage.HAS_ROOM | Stage.NEEDS_MACHINES:
            yield Blocked(job=job.id, run=job.next_run, reason=reason)
        case ("admission", Stage.QUEUED) | ("provisioner", Stage.NEEDS_MACHINES):
            yield Waiting(job=job.id, reason=reason)
