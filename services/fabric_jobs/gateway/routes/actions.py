"""Changing a job. The log settles each race, and asking twice does no harm."""

from fastapi import APIRouter

from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live, NamedJob
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.policy.permissions import never_allowed
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import JobView, PriorityChange
from fabric_schemas.events import JobEvent
from fabric_schemas.events.jobs import CancelRequested, Held, Released, Reprioritised
from fabric_schemas.records import Job

router = APIRouter(prefix="/v1/jobs/{job}", tags=["actions"])


@router.post("/cancel")
async def cancel(job: NamedJob, gateway: Live, caller: Anyone) -> JobView:
    """A waiting job ends at once, and a run after its grace period. One that has ended stays as it is."""
    require_change(caller, job.team, "cancel")
    if not job.cancel_requested:
        await _ask(gateway, job, CancelRequested(job=job.id), caller)
    return gateway.show(job, caller)


@router.post("/hold")
async def hold(job: NamedJob, gateway: Live, caller: Anyone) -> JobView:
    """Keep a waiting job from starting until it is released."""
    require_change(caller, job.team, "hold")
    await _ask(gateway, job, Held(job=job.id), caller)
    if not job.hold or job.phase.is_final:
        raise _too_late(job, "be held")
    return gateway.show(job, caller)


@router.post("/release")
async def release(job: NamedJob, gateway: Live, caller: Anyone) -> JobView:
    """End a hold."""
    require_change(caller, job.team, "release")
    await _ask(gateway, job, Released(job=job.id), caller)
    return gateway.show(job, caller)


@router.put("/priority")
async def set_priority(job: NamedJob, change: PriorityChange, gateway: Live, caller: Anyone) -> JobView:
    """Move a waiting job to another of its team's priority classes."""
    require_change(caller, job.team, "change the priority of")
    priority = change.priority.strip().lower()
    if job.accepted is None:
        raise Refusal(409, "not_waiting", f"Preflight has not accepted {job.id}, so it has no priority yet.")
    wanted = job.spec.model_copy(update={"priority": priority})
    if problems := never_allowed(gateway.state.config, job.team, wanted, job.submitter):
        raise Refusal(422, "priority_not_allowed", "; ".join(problem.message for problem in problems))
    await _ask(gateway, job, Reprioritised(job=job.id, priority=priority), caller)
    if job.priority != priority:
        raise _too_late(job, "change its priority")
    return gateway.show(job, caller)


async def _ask(gateway: Gateway, job: Job, event: JobEvent, caller: Caller) -> None:
    if not job.phase.is_final:
        await gateway.record(event, caller)


def _too_late(job: Job, to: str) -> Refusal:
    return Refusal(409, "not_waiting", f"Only a waiting job can {to}, and {job.id} is {job.phase}.")
