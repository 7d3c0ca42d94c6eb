"""What a run uses: from the executor while it has the run, and from the store afterwards."""

from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query

from fabric_jobs.gateway.access import require_read
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live, NamedJob
from fabric_jobs.gateway.entering import require_replica
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.sizing import advice_for, use_view
from fabric_jobs.storage import Missing
from fabric_jobs.storage.layout import use_record
from fabric_schemas.api.use import RunUse
from fabric_schemas.records import Job, Run
from fabric_schemas.use import ReplicaUse, RunRecord, UseQuestion

router = APIRouter(prefix="/v1", tags=["inside"])

_EXECUTOR_PATIENCE_S = 20


@router.get("/jobs/{job}/use")
async def use(
    job: NamedJob,
    gateway: Live,
    caller: Anyone,
    run: Annotated[int | None, Query(ge=1, description="The latest, by default.")] = None,
    replica: Annotated[int, Query(ge=0)] = 0,
) -> RunUse:
    """A replica's CPU, memory and GPUs against what it asked for, and at the end advice for next time."""
    require_read(caller, job.team, "use")
    require_replica(job, replica, "top pod")
    if not job.runs:
        raise Refusal(409, "no_run", f"{job.id} has had no run: its phase is {job.phase}.")
    if run and run > len(job.runs):
        raise Refusal(404, "no_such_run", f"{job.id} has no run {run}: it has had {len(job.runs)}.")
    which = job.runs[(run or 0) - 1]
    if which.exit is None:
        question = UseQuestion(job=job.id, run=which.number, replica=replica)
        so_far = await gateway.service.ask("executor", "use", question, ReplicaUse, _EXECUTOR_PATIENCE_S)
        if which.exit is None:
            return use_view(job.spec, which, replica, so_far)
    kept = await _kept(gateway, job, which)
    view = use_view(job.spec, which, replica, kept[replica] if replica < len(kept) else ReplicaUse())
    return view.model_copy(update={"advice": advice_for(job.spec, which, kept)})


async def _kept(gateway: Gateway, job: Job, run: Run) -> tuple[ReplicaUse, ...]:
    with suppress(Missing):
        read = partial(gateway.store.read, use_record(job.id, run.number, run.placed_ms))
        return RunRecord.model_validate_json(
            await gateway.in_thread(job.team, gateway.store.root, read)
        ).replicas
    return ()
