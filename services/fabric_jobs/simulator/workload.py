"""A workload from tables, and its simulation."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from fabric_jobs.placement.fences import taken_as_fenced
from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.simulator.faults import Fault, Outages
from fabric_jobs.simulator.figures import Schedule
from fabric_jobs.simulator.recorder import Recorder
from fabric_jobs.simulator.system import Simulation
from fabric_jobs.simulator.tables import EstimateRow, JobRow, NodeRow
from fabric_schemas.claim import Claim, Topology
from fabric_schemas.config import Config
from fabric_schemas.config.pools import Pool
from fabric_schemas.config.teams import Team
from fabric_schemas.node import Device, Node
from fabric_schemas.spec import JobSpec

Progress = Callable[[int], object]
"""Told how many jobs have ended."""


def simulate(
    config: Config,
    nodes: Sequence[NodeRow] | None,
    jobs: Sequence[JobRow],
    *,
    estimates: list[EstimateRow] | None = None,
    faults: Callable[[Collection[str]], Sequence[Fault]] | None = None,
    progress: Progress = lambda _: None,
) -> Schedule:
    """Without `nodes`, the fleet is what the file declares. `estimates` is filled as jobs arrive.

    `faults` is given the names of the nodes.
    """
    teams = _identifiers(job.team for job in jobs)
    config, fleet = _fleet(config, nodes)
    config = config.model_copy(update={"teams": dict.fromkeys(teams.values(), Team()) | config.teams})
    arrivals = {f"j{index}": job for index, job in enumerate(sorted(jobs, key=lambda job: job.submit_ms))}

    start_ms = min((job.submit_ms for job in jobs), default=0)
    simulation = Simulation(start_ms, may_grow=any(pool.grow for pool in config.pools))
    recorder = Recorder(simulation.state, {key: (job.name, job.team) for key, job in arrivals.items()})
    simulation.observers.append(recorder.observe)
    simulation.open(config, fleet if nodes is None else ())
    for node in fleet if nodes is not None else ():
        for event in taken_as_fenced(node):
            simulation.write(event)
    outages = faults and Outages(simulation, faults({node.name for node in fleet}))
    claims: dict[tuple[object, ...], Claim] = {}
    for submit_ms, together in groupby(arrivals.items(), key=lambda pair: pair[1].submit_ms):
        batch = dict(together)
        for key, job in batch.items():
            arrival = (
                key,
                teams[job.team],
                _spec(job, config, claims),
                Behaviour(job.runtime_ms, job.checkpoint_ms, exit_code=job.exit_code),
                job.submitter,
                job.title,
            )
            simulation.at(submit_ms, partial(simulation.check_in, *arrival))
        simulation.run_until(submit_ms)
        if estimates is not None:
            estimates += _estimates(simulation, batch)
        progress(recorder.ended)
    simulation.run()
    return replace(recorder.finish(simulation.now_ms), faults=outages.figures() if outages else None)


def _estimates(simulation: Simulation, arrived: Mapping[str, JobRow]) -> Iterator[EstimateRow]:
    """What the gateway would be told, as each job arrives."""
    now_ms, jobs = simulation.now_ms, list(filter(None, map(simulation.state.jobs.get, arrived)))
    yield from (EstimateRow(arrived[job.id].name, now_ms, now_ms, now_ms) for job in jobs if job.runs)
    logged = simulation.state.history.open
    for job in jobs:
        if job.id in logged:
            told = logged[job.id].told
            yield EstimateRow(arrived[job.id].name, told.low_ms, told.likely_ms, told.high_ms)
    if others := [job for job in jobs if not job.runs and job.id not in logged]:
        for job, _, asked in simulation.advisor.prospects(others, now_ms):
            if asked:
                yield EstimateRow(arrived[job.id].name, asked.low, asked.likely, asked.high)


def unlisted_teams(config: Config, jobs: Sequence[JobRow]) -> list[str]:
    return [name for name, team in _identifiers(job.team for job in jobs).items() if team not in config.teams]


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    """A name for each that an operator's file could use. Letter case makes no difference."""
    taken: dict[str, str] = {}
    found: dict[str, str] = {}
    for name in dict.fromkeys(names):
        plain = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-_")[:50] or "unnamed"
        clashes = taken.setdefault(plain, name.lower()) != name.lower()
        found[name] = f"{plain}-{len(found)}" if clashes else plain
    return found


def _fleet(config: Config, rows: Sequence[NodeRow] | None) -> tuple[Config, list[Node]]:
    """A row joins the fixed pool that has its GPU model, or else a pool named after the model."""
    if rows is None:
        return config, [node for pool in config.pools for node in pool.declared_nodes(config.topology)]
    fixed = [pool for pool in reversed(config.pools) if not pool.grow]
    pools = _identifiers(row.gpu_model or "cpu" for row in rows)
    declared = {
        pool.machine.gpu.model.lower(): pool.name for pool in fixed if pool.machine and pool.machine.gpu
    }
    nodes = [
        Node(
            name=row.name,
            pool=declared.get(row.gpu_model.lower()) or pools[row.gpu_model or "cpu"],
            cpu_milli=row.cpu_milli,
            memory_bytes=row.memory_bytes,
            gpus=(Device(model=row.gpu_model),) * row.gpus,
        )
        for row in rows
    ]
    known = {pool.name for pool in config.pools}
    added = [Pool(name=name) for name in dict.fromkeys(node.pool for node in nodes) if name not in known]
    return config.model_copy(update={"pools": (*config.pools, *added)}), nodes


def _spec(job: JobRow, config: Config, claims: dict[tuple[object, ...], Claim]) -> JobSpec:
    shape = job.cpu_milli, job.memory_bytes, job.gpu_milli, job.gpu_models
    if shape not in claims:
        claims[shape] = Claim(
            cpu_milli=job.cpu_milli,
            memory_bytes=job.memory_bytes,
            gpu_milli=job.gpu_milli,
            gpu_models=job.gpu_models,
        )
    return JobSpec(
        command=(),
        claim=claims[shape],
        replicas=job.replicas,
        pools=job.pools,
        topology=Topology(one_per_node=True) if job.one_per_node and job.replicas > 1 else None,
        timeout_ms=job.timeout_ms,
        priority=job.priority or config.defaults.priority or "normal",
        deadline_ms=job.deadline_ms,
        max_wait_ms=job.max_wait_ms,
        preemptible=job.checkpoint_ms is not None,
        checkpoint_interval_ms=job.checkpoint_ms,
        retries=(config.defaults.retries or 0) if job.retries is None else job.retries,
    )
