"""Cancelling, holding or releasing many jobs at once."""

from fastapi import APIRouter

from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live
from fabric_jobs.gateway.ended import search
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.live import by_submission
from fabric_jobs.gateway.selecting import criteria_of
from fabric_jobs.gateway.view import phase_test
from fabric_schemas.api.access import Caller
from fabric_schemas.api.selection import BulkAction, BulkRequest, BulkResult, Unchanged
from fabric_schemas.events import JobEvent
from fabric_schemas.events.jobs import CancelRequested, Held, Released
from fabric_schemas.job_ids import IdParts
from fabric_schemas.records import Job

router = APIRouter(prefix="/v1/bulk", tags=["actions"])

_EVENTS: dict[BulkAction, type[JobEvent]] = {"cancel": CancelRequested, "hold": Held, "release": Released}
_BATCH = 1000
_is_waiting = phase_test("waiting")


@router.post("/{action}")
async def bulk(action: BulkAction, asked: BulkRequest, gateway: Live, caller: Anyone) -> BulkResult:
    """An id that is unknown, or not the caller's to change, refuses the whole request."""
    chosen = await _chosen(gateway, asked, caller, action)
    # Cancels and holds reach the waiting jobs first, so that none starts in the room that another leaves.
    own = sorted(
        (job for job in chosen if caller.may_change(job.team)),
        key=by_submission if action == "release" else lambda job: (not _is_waiting(job), -job.sequence),
    )
    changed, unchanged = list[str](), list[Unchanged]()
    for start in range(0, len(own), _BATCH):
        batch = own[start : start + _BATCH]
        due = [job.id for job in batch if _obstacle(action, job) is None]
        if not asked.dry_run:
            took_effect = await gateway.record_all([_EVENTS[action](job=job) for job in due], caller)
            due = [job for job, did in zip(due, took_effect, strict=True) if did]
        changed += due
        done = set(due)
        unchanged += (_obstacle(action, job) or _overtaken(job) for job in batch if job.id not in done)
    return BulkResult(changed=tuple(changed), unchanged=tuple(unchanged), forbidden=len(chosen) - len(own))


async def _chosen(gateway: Gateway, asked: BulkRequest, caller: Caller, action: BulkAction) -> list[Job]:
    criteria, team = criteria_of(asked, gateway, caller), asked.team and asked.team.lower()
    if not (asked.ids or criteria or team or asked.phase or asked.sweep):
        detail = (
            f"Say which jobs to {action}: give ids or a filter. `phase: live` is all that you may change."
        )
        raise Refusal(422, "invalid", detail)
    await gateway.catch_up()  # another replica may have written more jobs than this one has read
    sweep, in_phase = asked.sweep and await gateway.find(asked.sweep), phase_test(asked.phase)
    if asked.ids:
        jobs = await _named(gateway, asked.ids, caller, action)
    else:
        jobs = [job for job in gateway.state.jobs.values() if not job.phase.is_final]
    return [
        job
        for job in jobs
        if team in (None, job.team) and in_phase(job)
        if not sweep or IdParts.of(job.id).is_within(IdParts.of(sweep))
        if criteria is None or criteria.are_met(job)
    ]


async def _named(gateway: Gateway, ids: tuple[str, ...], caller: Caller, action: BulkAction) -> list[Job]:
    named: dict[str, Found] = {}
    for start in dict.fromkeys(ids):
        whole = await gateway.find(start)
        found = list((await gateway.view.locate([whole])).values()) or await gateway.view.members(whole)
        for job in found or [await gateway.job(whole)]:
            require_change(caller, job.team, action)
            named[job.id] = job
    return await search.records(gateway.filing.files, list(named.values()))


def _obstacle(action: BulkAction, job: Job) -> Unchanged | None:
    if job.phase.is_final:
        return Unchanged(id=job.id, code="ended", message=f"it has ended as {job.phase}")
    if action == "cancel" and job.cancel_requested:
        return Unchanged(id=job.id, code="already", message="it is being cancelled already")
    if action == "release" and not job.hold:
        return Unchanged(id=job.id, code="already", message="it is not held")
    if action == "hold" and job.hold:
        return Unchanged(id=job.id, code="already", message="it is held already")
    if action == "hold" and not _is_waiting(job):
        return Unchanged(id=job.id, code="not_waiting", message="it no longer waits")
    return None


def _overtaken(job: Job) -> Unchanged:
    return Unchanged(id=job.id, code="already", message="something else changed it first")
