"""What facts teach about run times and start estimates."""

from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.policy import Estimated


def note_estimate(state: Tables, event: Estimated, entry: Entry) -> None:
    state.history.open.setdefault(event.job, (event, entry.time_ms))


def time_supply(state: Tables, event: jobs.Admitted, entry: Entry) -> None:
    history = state.history
    if not event.room:
        history.supply_asked_ms[event.job] = entry.time_ms
    elif (asked_ms := history.supply_asked_ms.pop(event.job, None)) is not None:
        history.supply_waits_ms.append(max(0, entry.time_ms - asked_ms))


def score_estimate(state: Tables, event: runs.Placed, entry: Entry) -> None:
    if told := state.history.open.pop(event.job, None):
        state.history.add_start(*told, entry.time_ms)


def learn_length(state: Tables, event: runs.Exited, entry: Entry) -> None:
    job = state.jobs[event.job]
    if job.run.stop is None and event.ending != "lost":
        state.history.add_run(job.spec.timeout_ms, job.run.held_ms(entry.time_ms))


def forget(state: Tables, event: JobEvent, _: Entry) -> None:
    state.history.open.pop(event.job, None)
    state.history.supply_asked_ms.pop(event.job, None)
