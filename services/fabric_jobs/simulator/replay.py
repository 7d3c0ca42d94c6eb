"""A real log, run again under another operator's file: the same jobs, people and outages, decided afresh."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from fabric_jobs.placement.fences import taken_as_fenced
from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.simulator.figures import Schedule
from fabric_jobs.simulator.recorder import Recorder
from fabric_jobs.simulator.system import Simulation
from fabric_jobs.state import State
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_schemas.config import Config
from fabric_schemas.config.pools import Pool
from fabric_schemas.events import Entry, Event, jobs, nodes
from fabric_schemas.events.envelope import UnreadableEventError, decode
from fabric_schemas.events.machines import MACHINE_LABEL
from fabric_schemas.reasons.executor import TimedOut
from fabric_schemas.records import Job, Run

_BY_PEOPLE = (jobs.CancelRequested, jobs.Held, jobs.Released, jobs.Reprioritised)
_ABOUT_KNOWN_NODES = (nodes.NodeRemoved, nodes.NodeCordoned, nodes.NodeUncordoned)
_ABOUT_NODES = (nodes.NodeReported, *_ABOUT_KNOWN_NODES)


class LogError(ValueError):
    """The log cannot be replayed. The message names the cause and the fix."""


def read_log(lines: Iterable[str | bytes], source: str) -> Iterator[Entry]:
    """CloudEvents, one a line, as `fabctl events --json` prints them."""
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (entry := decode(line, number)):
                yield entry
        except UnreadableEventError as error:
            raise LogError(f"{source}, line {number}: {error}") from None


@dataclass(slots=True)
class Past:
    """What happened, and the part of it that no other policy would have changed."""

    config: Config
    schedule: Schedule
    start_ms: int
    end_ms: int
    jobs: dict[str, Job]
    causes: list[Entry]
    fenced: set[str]


def past_of(entries: Iterable[Entry]) -> Past:
    state, accepted, causes = State(), {}, []
    names: dict[str, tuple[str, str]] = {}
    recorder = Recorder(state, names)
    start_ms, end_ms = None, 0
    for entry in entries:
        event = entry.event
        if not state.apply(entry):
            continue
        start_ms, end_ms = entry.time_ms if start_ms is None else start_ms, max(end_ms, entry.time_ms)
        if isinstance(event, jobs.Submitted) and event.team != PROBE_TEAM:
            names[event.job] = event.job, event.team
        elif isinstance(event, jobs.Accepted) and event.job in names:
            accepted[event.job] = state.jobs[event.job]
            causes.append(entry)
        elif isinstance(event, _BY_PEOPLE + _ABOUT_NODES):
            causes.append(entry)
        recorder.observe(entry)
    fenced = {name for name, node in state.ledger.nodes.items() if node.fenced}
    if start_ms is None or state.config_entry is None:
        raise LogError(
            "the log holds no operator's file: take all of it with `fabctl events`, as an operator"
        )
    schedule = recorder.finish(end_ms)
    # A job that preflight refused has no spec to replay, so it is left out of both sides.
    schedule = replace(schedule, jobs=[job for job in schedule.jobs if job.name in accepted])
    return Past(state.config, schedule, start_ms, end_ms, accepted, causes, fenced)


def replay(past: Past, config: Config, progress: Callable[[int], object] = lambda _: None) -> Schedule:
    simulation = Simulation(past.start_ms)
    recorder = Recorder(simulation.state, {job.id: (job.id, job.team) for job in past.jobs.values()})
    simulation.observers.append(recorder.observe)
    before = {pool.name: pool for pool in past.config.pools}
    redeclared = [pool for pool in config.pools if _is_redeclared(pool, before.get(pool.name))]
    simulation.open(config, (node for pool in redeclared for node in pool.declared_nodes(config.topology)))
    dropped = {pool.name for pool in redeclared} | (before.keys() - {pool.name for pool in config.pools})
    replayed_nodes: set[str] = set()

    def happen(entry: Entry) -> None:
        event = entry.event
        if isinstance(event, jobs.Accepted):
            job = past.jobs[event.job]
            simulation.check_in(
                job.id, job.team, job.spec, _behaviour(job, past.end_ms), job.submitter, job.name
            )
            return
        events: list[Event] = [event]
        if isinstance(event, nodes.NodeReported):
            if event.node.pool in dropped or MACHINE_LABEL in event.node.labels:
                return
            replayed_nodes.add(event.node.name)
            events += taken_as_fenced(event.node)[1:] if event.node.name in past.fenced else ()
        elif isinstance(event, _ABOUT_KNOWN_NODES) and event.name not in replayed_nodes:
            return
        for each in events:
            simulation.write(each, actor=entry.actor)

    for entry in past.causes:
        simulation.at(entry.time_ms, partial(happen, entry))
        simulation.run_until(entry.time_ms)
        progress(recorder.ended)
    simulation.run()
    return recorder.finish(simulation.now_ms)


def _is_redeclared(pool: Pool, before: Pool | None) -> bool:
    """Its nodes come from the new file, and not from the log."""
    return before is None or (pool.nodes, pool.machine, bool(pool.grow)) != (
        before.nodes,
        before.machine,
        bool(before.grow),
    )


def _behaviour(job: Job, end_ms: int) -> Behaviour:
    """From its last run. One that never ended by itself is taken to need its whole timeout."""
    spec, checkpoint_ms = job.spec, job.spec.checkpoint_interval_ms
    started = [run for run in job.runs if run.started_ms is not None]
    if not started:
        return Behaviour(spec.timeout_ms, checkpoint_ms)
    last = started[-1]
    behaviour = Behaviour(spec.timeout_ms, checkpoint_ms, pull_ms=(last.started_ms or 0) - last.placed_ms)
    if last.exit and isinstance(last.exit.reason, TimedOut):
        behaviour.work_ms += 1
    elif last.exit and last.exit.ending in ("completed", "failed"):
        behaviour.work_ms = _ran_ms(last, end_ms)
        if last.exit.ending == "failed":
            behaviour.exit_code = last.exit.exit_code or 1
        elif checkpoint_ms:
            behaviour.work_ms += (
                sum(_ran_ms(run, end_ms) // checkpoint_ms for run in started[:-1]) * checkpoint_ms
            )
    return behaviour


def _ran_ms(run: Run, end_ms: int) -> int:
    return max(0, (run.ended_ms or end_ms) - (run.started_ms or 0))
