"""What facts do to each team's holdings and meter."""

from fabric_jobs.state.tables import Tables
from fabric_jobs.state.usage import Usage, amounts_for
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.events.updates import Extended
from fabric_schemas.records import Job, Stage


def configure(state: Tables, event: ConfigApplied, entry: Entry) -> None:
    usage = state.usage
    people = (use for team in usage.submitters.values() for use in team.values())
    for use in (*usage.teams.values(), *people):
        use.meter(entry.time_ms, usage.policy.half_life_ms)
    usage.policy = event.config.policy
    usage.overflow_pools = frozenset(pool.name for pool in event.config.pools if pool.on_demand)


def hold(state: Tables, event: jobs.Admitted, _: Entry) -> None:
    if event.room:
        job, usage = state.jobs[event.job], state.usage
        if job.team in usage.submitters and (job.submitter or "") not in usage.submitters[job.team]:
            usage.forget_idle_submitters(job.team, job.updated_ms)
        usage.hold(usage.holding_for(job, event, state.ledger, event.room, job.updated_ms))


def count_unadmitted(state: Tables, event: UnadmittedUse, _: Entry) -> None:
    state.usage.count_unadmitted(event)


def start_meter(state: Tables, event: runs.Placed, _: Entry) -> None:
    job, usage = state.jobs[event.job], state.usage
    held, amounts = usage.holdings[job.id], amounts_for(job.spec, state.ledger, event.slots)
    if amounts != held.amounts:
        usage.hold(held._replace(amounts=amounts))
    usage.move_end(job.id, job.updated_ms + job.spec.timeout_ms)
    _count_running(usage, job, 1)
    usage.run_times.start(job)


def move_end(state: Tables, event: runs.Started | runs.StopRequested, _: Entry) -> None:
    job = state.jobs[event.job]
    stopping_ms = job.run.stop_requested_ms
    ends_ms = (
        job.updated_ms + job.spec.timeout_ms
        if stopping_ms is None
        else stopping_ms + state.config.policy.grace_ms
    )
    state.usage.move_end(job.id, ends_ms)


def extend(state: Tables, event: Extended, _: Entry) -> None:
    held = state.usage.holdings[event.job]
    state.usage.hold(held._replace(ends_ms=held.ends_ms + event.by_ms, timeout_ms=event.timeout_ms))


def release(state: Tables, event: JobEvent, _: Entry) -> None:
    job, usage = state.jobs[event.job], state.usage
    if isinstance(event, runs.Exited):
        _count_running(usage, job, -1)
    if job.stage not in (Stage.HAS_ROOM, Stage.PLACED):
        usage.release(job.id)


def _count_running(usage: Usage, job: Job, sign: int) -> None:
    holding = usage.holdings[job.id]
    for use in usage.uses_of(holding):
        use.meter(job.updated_ms, usage.policy.half_life_ms)
        use.count_running(holding, job.run.metered_gpu_milli, sign)
