"""A sweep's jobs, followed and cancelled as one."""

from collections import Counter
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends

from fabric_jobs.gateway.access import require_change
from fabric_jobs.gateway.deps import Anyone, Live, Wait
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.submitting import overall_phase
from fabric_schemas.api.jobs import SweepView
from fabric_schemas.events.jobs import CancelRequested
from fabric_schemas.records import Job

router = APIRouter(prefix="/v1/sweeps/{sweep}", tags=["sweeps"])


class _Sweep(NamedTuple):
    id: str
    team: str
    members: list[Found]
    """A live job's record changes in place, so these stay current."""

    def unfinished(self) -> list[Job]:
        return [job for job in self.members if isinstance(job, Job) and not job.phase.is_final]

    def view(self) -> SweepView:
        phases = [job.phase for job in self.members]
        return SweepView(id=self.id, team=self.team, phase=overall_phase(phases), counts=Counter(phases))


async def _named(sweep: str, gateway: Live, _: Anyone) -> _Sweep:
    # Another replica may have written more of its jobs than this one has read.
    await gateway.catch_up()
    found = await gateway.find(sweep)
    if not (members := await gateway.view.members(found)):
        raise Refusal(404, "not_a_sweep", f"{found} is not a sweep.")
    return _Sweep(found, members[0].team, members)


NamedSweep = Annotated[_Sweep, Depends(_named)]


@router.get("")
async def sweep(sweep: NamedSweep, gateway: Live, wait: Wait = 0) -> SweepView:
    """With `wait`, the answer is held back until all of its jobs have ended."""
    for left_s in gateway.patience(wait):
        if not (unfinished := sweep.unfinished()):
            break
        await gateway.changed(unfinished[-1].id, left_s)
    return sweep.view()


@router.post("/cancel")
async def cancel_sweep(sweep: NamedSweep, gateway: Live, caller: Anyone) -> SweepView:
    require_change(caller, sweep.team, "cancel")
    # The last first, so that no waiting job starts in the room that a running one leaves.
    jobs = [job for job in reversed(sweep.unfinished()) if not job.cancel_requested]
    await gateway.record_all([CancelRequested(job=job.id) for job in jobs], caller)
    return sweep.view()
