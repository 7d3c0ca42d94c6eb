"""Sweeps and pipelines: their jobs, and how they stand as a whole."""

from collections import Counter
from itertools import groupby

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.present import message_of
from fabric_jobs.state.intervals import code_of
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import StepView, SweepView
from fabric_schemas.api.sweeps import SweepRow, SweepTable
from fabric_schemas.job_ids import IdParts, latest_attempts
from fabric_schemas.reasons.admission import DependencyFailed
from fabric_schemas.reasons.sweeps import NotNeeded
from fabric_schemas.records import Job, Phase

_PRECEDENCE = (*(phase for phase in Phase if phase is not Phase.SUCCEEDED), Phase.SUCCEEDED)


class LatestAttempts:
    """For one answer, which looks each request up once."""

    def __init__(self, gateway: Gateway) -> None:
        self._view = gateway.view
        self._by_request: dict[str, dict[IdParts, Found]] = {}

    async def of_request(self, request: str) -> dict[IdParts, Found]:
        if request not in self._by_request:
            self._by_request[request] = latest_attempts(await self._view.of_request(request))
        return self._by_request[request]

    async def of(self, name: str) -> list[Found]:
        """Of a job, or of each job of a sweep or a pipeline."""
        parts = IdParts.of(name)
        latest = await self.of_request(parts.request)
        if job := latest.get(parts.original):
            return [job]
        return [job for each, job in latest.items() if each.is_within(parts)]


def overall_phase(phases: list[Phase]) -> Phase:
    """A sweep has the phase of its least advanced job, and in the end the worst outcome."""
    return min(phases, key=_PRECEDENCE.index)


def not_needed(jobs: list[Job]) -> set[str]:
    """Those that were to run only after a failure that did not come, and those that followed them."""
    found: set[str] = set()
    for job in jobs:
        reason = job.outcome_reason
        if isinstance(reason, NotNeeded) or (isinstance(reason, DependencyFailed) and reason.job in found):
            found.add(job.id)
    return found


async def sweep_view(gateway: Gateway, name: str, members: list[Found]) -> SweepView:
    def step_of(job: Found) -> str:
        return IdParts.of(job.id).step or ""

    phases, steps, spared = [job.phase for job in members], [], set()
    if not IdParts.of(name).step and step_of(members[0]):
        for step, jobs in groupby(members, step_of):
            own = [job.phase for job in jobs]
            steps.append(
                StepView(name=step, id=f"{name}-{step}", phase=overall_phase(own), counts=Counter(own))
            )
        if all(phase.is_final for phase in phases):
            spared = not_needed(
                await gateway.view.jobs([job.id for job in members if job.phase is not Phase.SUCCEEDED])
            )
    counted = [job.phase for job in members if job.id not in spared] or phases
    return SweepView(
        id=name,
        team=members[0].team,
        phase=overall_phase(counted),
        counts=Counter(phases),
        steps=tuple(steps),
    )


def table(jobs: list[Job], caller: Caller, now_ms: int) -> SweepTable:
    rows = [_row(job, caller, now_ms) for job in jobs]
    params = dict.fromkeys(name for row in rows for name in row.params)
    return SweepTable(
        params=tuple(
            name
            for name in params
            if len(rows) == 1 or any(row.params.get(name) != rows[0].params.get(name) for row in rows)
        ),
        metrics=tuple(dict.fromkeys(name for row in rows for name in row.metrics)),
        rows=tuple(rows),
    )


def _row(job: Job, caller: Caller, now_ms: int) -> SweepRow:
    parts, latest = IdParts.of(job.id), job.intervals[-1]
    started_ms = job.run.started_ms if job.runs else None
    return SweepRow(
        id=job.id,
        step=parts.step,
        attempt=parts.attempt,
        phase=job.phase,
        code=code_of(latest),
        message=message_of(latest, job, caller),
        run_seconds=None if started_ms is None else max(0, (job.run.ended_ms or now_ms) - started_ms) / 1000,
        params=job.spec.params if job.accepted else (job.request or {}).get("params", {}),
        metrics=job.publication.metrics if job.publication else {},
    )
