"""What became of an earlier job that a request names."""

from fabric_jobs.preflight.outcomes import Unavailable
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.runtime.service import Service, Unanswered
from fabric_schemas import subjects
from fabric_schemas.events.jobs import Accepted, Outcome, PublicationAbandoned, Published
from fabric_schemas.questions import EndedJob, EndedJobAnswer, EndedJobQuestion


async def ended_job(service: Service, team: str, job: str) -> EndedJob | None:
    """None if the team has no such job, or it has not ended."""
    state = service.state
    outcome = state.outcome(job)
    if record := state.jobs.get(job):
        found = EndedJob.of(record)
    elif outcome or state.ended.forgotten:
        found = await _from_gateway(service, team, job, outcome)
    else:
        found = None
    return found if found and found.team == team else None


async def _from_gateway(service: Service, team: str, job: str, outcome: Outcome | None) -> EndedJob | None:
    question = EndedJobQuestion(job=job, sequence=service.state.sequence)
    try:
        return (await service.ask("gateway", "ended_job", question, EndedJobAnswer)).job
    except Unanswered as error:
        if outcome is None:
            raise Unavailable(
                f"only a gateway later than 0.1.0 can look for an old job, and {error}"
            ) from error
    try:
        return await _from_log(service, team, job, outcome)
    except LogUnavailable as error:
        raise Unavailable(str(error)) from error


async def _from_log(service: Service, team: str, job: str, outcome: Outcome) -> EndedJob | None:
    """For a gateway of 0.1.0, which does not answer. Another team's job has nothing on these subjects."""
    found = EndedJob(team=team, outcome=outcome)
    async for entry in service.read_newest(subjects.job_events(team, job, "preflight")):
        if isinstance(entry.event, Accepted):
            found = found.model_copy(update={"spec": entry.event.spec})
            break
    else:
        return None
    async for entry in service.read_newest(subjects.job_events(team, job, "publisher")):
        if isinstance(entry.event, Published | PublicationAbandoned):
            return found.model_copy(update={"checkpoint": entry.event.checkpoint})
    return found
