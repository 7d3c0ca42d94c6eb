"""Looking at jobs. `{job}` is an id, or the start of one."""

from typing import Annotated

from fastapi import APIRouter, Query

from fabric_jobs.gateway import explaining
from fabric_jobs.gateway.deps import Anyone, Limit, Live, NamedJob, Position, Team, Wait, When, read_moment
from fabric_jobs.gateway.errors import answering_for
from fabric_jobs.gateway.groups import LatestAttempts
from fabric_jobs.gateway.present import timeline_view
from fabric_jobs.gateway.selecting import criteria_of
from fabric_schemas.api.jobs import IntervalView, JobPage, JobView, Why
from fabric_schemas.api.selection import JobFilter, PhaseFilter, Term

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.get("/jobs")
async def jobs(
    gateway: Live,
    caller: Anyone,
    team: Team = None,
    phase: PhaseFilter | None = None,
    sweep: str | None = None,
    name: Annotated[Term | None, Query(description="In a pattern, `*` and `?` are wild.")] = None,
    label: Annotated[tuple[Term, ...], Query(max_length=16, description="`KEY` or `KEY=PATTERN`.")] = (),
    user: Annotated[Term | None, Query(description="Who submitted it.")] = None,
    mine: bool = False,
    node: Annotated[Term | None, Query(description="A pattern for a node of any of its runs.")] = None,
    since: Annotated[Term | None, Query(description="Of its submission: RFC 3339, a date or an age.")] = None,
    until: Term | None = None,
    cursor: Position = 0,
    limit: Limit = 100,
) -> JobPage:
    """A page of jobs, newest first. Jobs that arrive meanwhile shift no page."""
    asked = JobFilter(name=name, label=label, user=user, mine=mine, node=node, since=since, until=until)
    criteria = criteria_of(asked, gateway, caller)
    sweep = sweep and await gateway.find(sweep)
    found = await gateway.view.newest(
        team=team, phase=phase, sweep=sweep, before=cursor, limit=limit + 1, criteria=criteria
    )
    page = found[:limit]
    return JobPage(
        items=tuple(gateway.show_among_others(job, caller) for job in page),
        next=page[-1].sequence if len(found) > limit else None,
    )


@router.get("/jobs/{job}")
async def job(
    job: NamedJob,
    gateway: Live,
    caller: Anyone,
    wait: Wait = 0,
    seen: Annotated[int | None, Query(description="Wait for a revision above this, not for the end.")] = None,
) -> JobView:
    """A job. With `wait`, the answer is held back until it has ended, or has changed since `seen`."""
    for left_s in gateway.patience(wait):
        if job.phase.is_final or (seen is not None and len(job.applied) > seen):
            break
        await gateway.changed(job.id, left_s)
    # A job that has succeeded is replaced only along with an earlier job that failed.
    may_be_repaired = job.phase.is_final and (job.phase != "succeeded" or job.spec.may_follow_failure)
    latest = (await LatestAttempts(gateway).of(job.id))[0].id if may_be_repaired else job.id
    with answering_for(job):
        view = gateway.show(job, caller)
        return view if latest == job.id else view.model_copy(update={"repaired_as": latest})


@router.get("/jobs/{job}/why")
async def why(job: NamedJob, gateway: Live, caller: Anyone, at: When = None) -> Why:
    """What a job waits for and what would end the wait. With `at`, what it waited for then."""
    with answering_for(job):
        if at is None:
            return await explaining.why_now(gateway, job, caller)
        return await explaining.why_then(gateway, job, caller, read_moment("at", at, gateway.now_ms()))


@router.get("/jobs/{job}/timeline")
async def timeline(job: NamedJob, caller: Anyone) -> list[IntervalView]:
    """The intervals of a job's life, without gap or overlap."""
    with answering_for(job):
        return timeline_view(job, caller)
