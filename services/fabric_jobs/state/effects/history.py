"""What facts teach about run times and start estimates."""

from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.policy import Estimated


def note_estimate(state: Tables, event: Estimated, entry: Entry) -> None:
    state.history.add_estimate(event, entry.time_ms)


def time_supply(state: Tables, event: jobs.Admitted, entry: Entry) -> None:
    history = state.history
    if not event.room:
        history.supply_asked_ms[event.job] = entry.time_ms
    elif (asked_ms := history.supply_asked_ms.pop(event.job, None)) is not None:
        history.supply_waits_ms.append(max(0, entry.time_ms - asked_ms))


def score_estimate(state: Tables, event: runs.Placed, entry: Entry) -> None:
    if told := state.history.open.pop(event.job, None):
        state.history.add_start(told, entry.time_ms)


def learn_length(state: Tables, event: runs.Exited, _: Entry) -> None:
    job, usage = state.jobs[event.job], state.usage
    is_cut_short = event.ending == "lost" or (job.run.stop and job.run.stop.requeue)
    ran_ms = None if is_cut_short else job.run.held_ms(job.updated_ms)
    usage.run_times.end(job, ran_ms, usage.policy.learnt.runs_remembered)


def forget(state: Tables, event: JobEvent, _: Entry) -> None:
    state.history.open.pop(event.job, None)
    state.history.supply_asked_ms.pop(event.job, None)
