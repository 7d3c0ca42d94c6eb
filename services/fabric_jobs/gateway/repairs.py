"""Running again what failed, with all that came after it; and running a whole sweep or pipeline again.

A job that has ended stays so. Its repair is a new job, whose id follows from the old one's. So a repair that
is sent twice is made once, and one that was cut short is completed by the next.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any

from fabric_jobs.gateway import submitting
from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.groups import LatestAttempts, not_needed, overall_phase
from fabric_jobs.gateway.history import request_of
from fabric_jobs.gateway.submitting import Draft
from fabric_jobs.storage import StorageError
from fabric_jobs.storage.source_uses import claim
from fabric_jobs.storage.sources import archive_name
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import Submission
from fabric_schemas.events.jobs import CancelRequested, Submitted
from fabric_schemas.files.job import JobFile, earlier_jobs_in, validate_job
from fabric_schemas.job_ids import IdParts
from fabric_schemas.records import Job, Phase, Stage
from fabric_schemas.workload import REQUEST_KEY

Change = Callable[[Job, dict[str, Any]], JobFile]
"""From a job and its request to what is submitted in its place."""

_PAGE = 500


def unchanged(_: Job, request: dict[str, Any]) -> JobFile:
    return validate_job(request | {"deadline": None})


async def repair(gateway: Gateway, name: str, caller: Caller, change: Change = unchanged) -> Submission:
    """`change` is for those that failed in a run of their own. A cancelled job must be named by itself."""
    attempts, request = LatestAttempts(gateway), IdParts.of(name).request
    named = await attempts.of(name)
    team = named[0].team
    require_change(caller, team, "rerun")
    own = await gateway.view.jobs([job.id for job in (await attempts.of_request(request)).values()])
    scope, spared = {job.id for job in named}, not_needed(own)
    outcomes = ("failed", "rejected", "cancelled") if len(named) == 1 else ("failed", "rejected")
    broken = {job.id: job for job in own if job.id in scope - spared and job.outcome in outcomes}

    every_attempt = await gateway.view.of_request(request)
    others = [job for job in own if job.outcome != "cancelled" or job.id in spared]
    if broken or len(every_attempt) > len(own):
        others += await _stranded(gateway, team, request, since=every_attempt[0].sequence)
    again = _with_followers(broken, others, {IdParts.of(job.id).original: job.id for job in own})

    new_ids = {IdParts.of(job.id).original: str(IdParts.of(job.id).repair) for job in again}
    events = [
        await _submitted(
            gateway,
            job,
            caller,
            new_ids,
            attempts,
            change if job.id in broken and _is_at_fault(job) else unchanged,
        )
        for job in again
    ]
    await _claim_sources(gateway, again)
    draft = submitting.charged(gateway, Draft(name, team, [event.job for event in events], events, {}))
    created = any(await gateway.record_all(events, caller)) if events else False
    # Only now, so that a crash loses no job. The last first, so that none starts on another's end.
    latest = {job.id for job in own}
    replaced = [*(job for job in every_attempt if job.id not in latest), *again]
    if waiting := [job for job in reversed(replaced) if _still_waits(job)]:
        await gateway.record_all([CancelRequested(job=job.id) for job in waiting], caller)
    if events:
        return draft.receipt(gateway.view, created=created)
    return Submission(id=name, phase=overall_phase([job.phase for job in named]), team=team, created=False)


async def rerun_group(
    gateway: Gateway, name: str, caller: Caller, key: str | None, change: Change = unchanged
) -> Submission:
    attempts = LatestAttempts(gateway)
    jobs = await gateway.view.jobs([job.id for job in await attempts.of(name)])
    team = jobs[0].team
    require_change(caller, team, "rerun")
    request, originals = submitting.new_id(team, key), [IdParts.of(job.id).original for job in jobs]
    new_ids = {each: str(each._replace(request=request)) for each in originals}
    if (
        key
        and (earlier := await submitting.sent_before(gateway, team, key))
        and len(earlier.jobs) >= len(jobs)
    ):
        return earlier
    events = [await _submitted(gateway, job, caller, new_ids, attempts, change) for job in jobs]
    draft = Draft(str(IdParts.of(name)._replace(request=request)), team, list(new_ids.values()), events, {})
    await _claim_sources(gateway, jobs)
    draft = await submitting.less_what_was_sent(gateway, draft)
    return await submitting.submit(gateway, submitting.charged(gateway, draft), caller)


async def request_again(gateway: Gateway, job: Job) -> dict[str, Any]:
    if REQUEST_KEY in (request := await request_of(gateway, job)):
        raise Refusal(409, "is_a_workload", f"{job.id} is a Kubernetes workload. Create that again instead.")
    return request


async def claim_source(gateway: Gateway, job: Job) -> None:
    if not (source := job.accepted and job.accepted.source):
        return
    name = archive_name(job.team, source.digest)
    with suppress(StorageError):  # preflight waits for a store that is down
        if not await asyncio.to_thread(claim, gateway.store, name, gateway.now_ms()):
            fix = f"with `ref: {source.commit}`" if source.commit else "from its folder"
            cause = f"The source of {job.id} is no longer stored (see `retention.sources`)"
            raise Refusal(410, "source_gone", f"{cause}. Submit the job again, {fix}.")


async def _claim_sources(gateway: Gateway, jobs: list[Job]) -> None:
    for job in {job.accepted and job.accepted.source: job for job in jobs}.values():
        await claim_source(gateway, job)


def _is_at_fault(job: Job) -> bool:
    return bool(job.runs) or not _follows(job)


def _follows(job: Job) -> list[str]:
    return list(job.spec.after) if job.accepted else earlier_jobs_in(job.request or {})


def _still_waits(job: Found) -> bool:
    return isinstance(job, Job) and job.outcome is None and not (job.runs or job.cancel_requested)


async def _stranded(gateway: Gateway, team: str, request: str, *, since: int) -> list[Job]:
    """The team's jobs of other requests that follow some job, have never run and have no repair."""
    found = [
        job for stage in (Stage.CHECKING, Stage.QUEUED) for job in gateway.state.in_stage[stage].values()
    ]
    found = [job for job in found if job.team == team and _follows(job)]
    for phase in (Phase.FAILED, Phase.REJECTED):
        found += [job async for job in _ended_since(gateway, team, phase, since) if _follows(job)]
    by_repair = {
        str(parts.repair): job
        for job in found
        if not job.runs and (parts := IdParts.of(job.id)).request != request
    }
    repaired = await gateway.view.locate(list(by_repair))
    return [job for repair_id, job in by_repair.items() if repair_id not in repaired]


async def _ended_since(gateway: Gateway, team: str, phase: Phase, since: int) -> AsyncIterator[Job]:
    before = None
    while before is None or before > since:
        page = await gateway.view.newest(team=team, phase=phase, sweep=None, before=before, limit=_PAGE)
        for job in page:
            yield job
        before = page[-1].sequence if len(page) == _PAGE else since


def _with_followers(broken: Mapping[str, Job], others: list[Job], latest: Mapping[IdParts, str]) -> list[Job]:
    """With each job that follows one of them, or an attempt that was replaced. Earlier jobs come first."""
    jobs = {
        IdParts.of(job.id).original: job
        for job in sorted([*broken.values(), *others], key=lambda job: job.sequence)
    }
    parts = {each: IdParts.of(each).original for job in jobs.values() for each in _follows(job)}
    order = TopologicalSorter(
        {original: [parts[each] for each in _follows(job)] for original, job in jobs.items()}
    )
    again: dict[IdParts, Job] = {}
    for original in order.static_order():
        if (job := jobs.get(original)) is None:
            continue
        is_stale = any(
            parts[each] in again or latest.get(parts[each], each) != each for each in _follows(job)
        )
        if job.id in broken or is_stale:
            again[original] = job
    return list(again.values())


async def _submitted(
    gateway: Gateway,
    job: Job,
    caller: Caller,
    new_ids: Mapping[IdParts, str],
    attempts: LatestAttempts,
    change: Change,
) -> Submitted:
    file = change(job, await request_again(gateway, job))
    renamed = {}
    for each in file.earlier:
        known = await attempts.of(each)
        renamed[each] = [new_ids.get(IdParts.of(each).original) or (known[0].id if known else each)]
    new_id = new_ids[IdParts.of(job.id).original]
    return Submitted(
        job=new_id,
        team=job.team,
        name=file.name or job.name,
        request=submitting.requests_for(gateway, file.following(renamed), job.team)[0],
        group=job.group and str(IdParts.of(new_id).original._replace(member=None)),
        group_size=job.group_size,
        by_tenant=job.by_tenant or not caller.is_operator,
        rerun_of=job.id if job.accepted else None,
    )
