"""The jobs of a sweep or a pipeline, followed and cancelled as one."""

from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Depends, Query, Response

from fabric_jobs.gateway import groups
from fabric_jobs.gateway.access import require_change, require_read
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live, Wait
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.errors import Refusal
from fabric_schemas.api.jobs import SweepView
from fabric_schemas.api.sweeps import SweepTable
from fabric_schemas.events.jobs import CancelRequested
from fabric_schemas.job_ids import latest_attempts
from fabric_schemas.records import Job

router = APIRouter(prefix="/v1/sweeps/{sweep}", tags=["sweeps"])


class _Sweep(NamedTuple):
    id: str
    team: str
    members: list[Found]
    """With every attempt. A live job's record changes in place, so these stay current."""

    def unfinished(self) -> list[Job]:
        return [job for job in self.members if isinstance(job, Job) and not job.phase.is_final]

    async def view(self, gateway: Gateway) -> SweepView:
        # A repair may have come meanwhile.
        latest = latest_attempts(await gateway.view.members(self.id))
        return await groups.sweep_view(gateway, self.id, list(latest.values()))


async def named(sweep: str, gateway: Live, _: Anyone) -> _Sweep:
    # Another replica may have written more of its jobs than this one has read.
    await gateway.catch_up()
    found = await gateway.find(sweep)
    if not (members := await gateway.view.members(found)):
        raise Refusal(404, "not_a_sweep", f"{found} is not a sweep.")
    return _Sweep(found, members[0].team, members)


NamedSweep = Annotated[_Sweep, Depends(named)]


@router.get("")
async def sweep(sweep: NamedSweep, gateway: Live, wait: Wait = 0) -> SweepView:
    """With `wait`, the answer is held back until all of its jobs have ended."""
    for left_s in gateway.patience(wait):
        if not (unfinished := sweep.unfinished()):
            break
        await gateway.changed(unfinished[-1].id, left_s)
    return await sweep.view(gateway)


@router.get("/table", response_model=SweepTable, responses={200: {"content": {"text/csv": {}}}})
async def table(
    sweep: NamedSweep,
    gateway: Live,
    caller: Anyone,
    sort: Annotated[str | None, Query(description="A parameter, a metric or `run_seconds`.")] = None,
    descending: bool = False,
    form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> SweepTable | Response:
    """Each job's parameters, and the numbers in its `metrics.json`."""
    require_read(caller, sweep.team, "results")
    jobs = await gateway.view.jobs([job.id for job in latest_attempts(sweep.members).values()])
    found = groups.table(jobs, caller, gateway.now_ms())
    try:
        found = found.sorted_by(sort, descending=descending) if sort else found
    except ValueError as error:
        raise Refusal(422, "no_such_column", str(error)) from None
    return found if form == "json" else Response(found.to_csv(), media_type="text/csv")


@router.post("/cancel")
async def cancel_sweep(sweep: NamedSweep, gateway: Live, caller: Anyone) -> SweepView:
    require_change(caller, sweep.team, "cancel")
    # The last first, so that no waiting job starts in the room that a running one leaves.
    jobs = [job for job in reversed(sweep.unfinished()) if not job.cancel_requested]
    await gateway.record_all([CancelRequested(job=job.id) for job in jobs], caller)
    return await sweep.view(gateway)
