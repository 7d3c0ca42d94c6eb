"""What facts about runs and nodes do to each node's health, and so to who may start there."""

from dataclasses import replace

from fabric_jobs.state.access import tell_ledger
from fabric_jobs.state.evidence import EVIDENCE_LASTS_MS
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.health import Failure, GangFailure, Health, NodeHealth, SweepTally
from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.health import PROVEN, NodeCheckStarted, NodeCleared, NodeQuarantined, SparesChosen
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.runs import Exited
from fabric_schemas.failures import may_be_the_nodes, where_it_began
from fabric_schemas.records import Job
from fabric_schemas.units import DAY_MS

STRIKES_LAST_MS = 30 * DAY_MS
_FAILURES_KEPT = 256
"""For a node. Those that it ate beyond these get no retry back."""
_SWEEPS_KEPT = 256
_GANG_FAILURES_KEPT = 32
_RUNS_LOOKED_BACK = 8


def weigh_exit(state: Tables, event: Exited, _: Entry) -> None:
    job, health = state.jobs[event.job], state.health
    if name := health.checked_node.get(job.id):
        health.by_node[name].check_exit = event
    elif job.team == PROBE_TEAM or state.rules_version < 2:
        return
    elif event.ending == "completed":
        if health.by_node or health.gang_failures:
            _weigh_success(health, job)
    elif may_be_the_nodes(job.spec, job.run, event):
        _weigh_failure(health, job, event)


def _weigh_success(health: Health, job: Job) -> None:
    nodes = job.run.nodes
    _note_result_elsewhere(health, job, succeeded=True)
    for name in health.by_node.keys() & nodes:
        record, used = health.by_node[name], set(_devices_on(job, name))
        # One bad card does not keep the others from working. A blamed node's evidence has retries to return.
        if not record.is_blamed:
            record.failures = [each for each in record.failures if not _is_refuted(each, used)]
        if record == NodeHealth():
            del health.by_node[name]
    for gang in health.gang_failures:
        gang.candidates -= set(nodes)
    if tally := health.sweeps.get(job.group or ""):
        tally.succeeded[nodes[0]] += 1


def _is_refuted(failure: Failure, working_devices: set[int]) -> bool:
    return not failure.devices or not working_devices.isdisjoint(failure.devices)


def _weigh_failure(health: Health, job: Job, event: Exited) -> None:
    run, now_ms = job.run, job.updated_ms
    lasted_ms = now_ms - (run.started_ms or now_ms)
    failure = Failure(job.id, run.number, job.team, job.group, now_ms, lasted_ms, run.nodes)
    if _note_result_elsewhere(health, job, succeeded=False):
        failure.elsewhere = "failed"
    if began := where_it_began(run, event):
        _count_against(health, began, replace(failure, devices=_devices_on(job, began)))
        if job.group:
            health.sweeps[job.group] = tally = health.sweeps.pop(job.group, None) or SweepTally()
            tally.failed[began] += 1
            if len(health.sweeps) > _SWEEPS_KEPT:
                del health.sweeps[next(iter(health.sweeps))]
    if len(run.nodes) > 1 and failure.elsewhere == "untried":
        _find_common_node(health, GangFailure(failure, set(run.nodes)))


def _find_common_node(health: Health, latest: GangFailure) -> None:
    """When one node fails, so do all of a gang's replicas, and the first to say so may be any of them."""
    since_ms = latest.failure.at_ms - EVIDENCE_LASTS_MS
    recent = [each for each in health.gang_failures if each.failure.at_ms > since_ms][-_GANG_FAILURES_KEPT:]
    health.gang_failures, common, alike = [*recent, latest], set(latest.candidates), [latest]
    for earlier in reversed(recent):
        if common & earlier.candidates and earlier.failure.elsewhere != "failed":
            common &= earlier.candidates
            alike.append(earlier)
    if len(common) == 1:
        (name,) = common
        counted = {(each.job, each.run) for each in health.of(name).failures}
        for each in reversed(alike):
            if (each.failure.job, each.failure.run) not in counted:
                _count_against(health, name, replace(each.failure))


def _count_against(health: Health, name: str, failure: Failure) -> None:
    record = health.of(name)
    recent = [each for each in record.failures if failure.at_ms - each.at_ms < EVIDENCE_LASTS_MS]
    record.failures = [*recent, failure][-_FAILURES_KEPT:]


def _note_result_elsewhere(health: Health, job: Job, *, succeeded: bool) -> bool:
    """Tell the job's earlier failures how its latest run went. Says whether any was on wholly other nodes."""
    now, is_news = set(job.run.nodes), False
    earlier = {slot.node for run in job.runs[-_RUNS_LOOKED_BACK:-1] for slot in run.slots} - now
    failures = [each for name in earlier & health.by_node.keys() for each in health.by_node[name].failures]
    for failure in (*failures, *(gang.failure for gang in health.gang_failures)):
        if failure.job != job.id or job.runs[failure.run - 1].is_excused:
            continue
        if succeeded:
            failure.elsewhere = "succeeded"
        elif now.isdisjoint(failure.nodes):
            failure.elsewhere, is_news = "failed", True
    return is_news


def _devices_on(job: Job, node: str) -> tuple[int, ...]:
    return tuple(device for slot in job.run.slots if slot.node == node for device in slot.devices)


def quarantine(state: Tables, event: NodeQuarantined, entry: Entry) -> None:
    record = state.health.of(event.name)
    if event.cause in PROVEN:
        record.strikes = strikes_of(record, entry.time_ms) + 1
        record.struck_ms = entry.time_ms
    record.since_ms = record.since_ms if record.quarantine else entry.time_ms
    record.quarantine = event
    _end_check(state.health, record)
    tell_ledger(state, entry.time_ms)


def strikes_of(record: NodeHealth, now_ms: int) -> int:
    return record.strikes if now_ms - record.struck_ms < STRIKES_LAST_MS else 0


def start_check(state: Tables, event: NodeCheckStarted, _: Entry) -> None:
    state.health.of(event.name).check = event.job
    state.health.checked_node[event.job] = event.name


def clear(state: Tables, event: NodeCleared, entry: Entry) -> None:
    record = state.health.of(event.name)
    if record.is_blamed or event.cause == "operator":
        record.failures = []
    if event.cause == "check":
        record.passed_ms = entry.time_ms
    record.quarantine, record.since_ms, record.went_down = None, entry.time_ms + 1, False
    _end_check(state.health, record)
    tell_ledger(state, entry.time_ms)


def _end_check(health: Health, record: NodeHealth) -> None:
    health.checked_node.pop(record.check or "", None)
    record.check = record.check_exit = None


def choose_spares(state: Tables, event: SparesChosen, entry: Entry) -> None:
    state.health.spares = event.names
    tell_ledger(state, entry.time_ms)


def follow_keep(state: Tables, event: JobEvent, entry: Entry) -> None:
    job, kept = state.jobs[event.job], state.health.kept
    if job.keeps and kept.get(job.id) != (nodes := job.keep and job.keep.nodes):
        kept.pop(job.id, None)
        kept.update({job.id: nodes} if nodes else {})
        tell_ledger(state, entry.time_ms)


def note_absence(state: Tables, event: NodeReported, _: Entry) -> None:
    if not event.ready and state.config.health.check:
        state.health.of(event.node.name).went_down = True


def forget_node(state: Tables, event: NodeRemoved, _: Entry) -> None:
    """One that takes its name is other hardware."""
    _end_check(state.health, state.health.by_node.pop(event.name, NodeHealth()))


def review_windows(state: Tables, _: Event, entry: Entry) -> None:
    if state.ledger.access or state.config.maintenance or state.config.reservations:
        tell_ledger(state, entry.time_ms)
