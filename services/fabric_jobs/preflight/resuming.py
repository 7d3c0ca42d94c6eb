"""Whether an earlier job's checkpoint can be resumed."""

from fabric_jobs.preflight.earlier import ended_job
from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.runtime.service import Service
from fabric_schemas.events.jobs import KeptCheckpoint
from fabric_schemas.units import format_time


async def kept_checkpoint(service: Service, team: str, job: str) -> KeptCheckpoint:
    live = service.state.jobs.get(job)
    if live and live.team == team and not live.phase.is_final:
        raise Refused(f"that job is still {live.phase}: `fabctl wait {job}` waits for its end")
    if (ended := await ended_job(service, team, job)) and (kept := ended.checkpoint):
        if kept.until_ms < service.now_ms():
            raise Refused(f"it was kept until {format_time(kept.until_ms)}: leave `resume` out")
        return kept
    raise Refused(f"team {team} has no such job that left one and did not succeed: leave `resume` out")
