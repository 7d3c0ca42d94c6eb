"""The tables as plain data, in the form that a checkpoint stores. Jobs are stored beside them, as records.

These names are a format, which the next release must read: add fields with defaults, and rename none.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import TypeAdapter

from fabric_jobs.capacity.ledger import Tenancy
from fabric_jobs.capacity.offers import OfferKey
from fabric_jobs.capacity.supply import Measurement, Supply
from fabric_jobs.state import access
from fabric_jobs.state.effects import machines as machine_effects
from fabric_jobs.state.effects import usage as usage_effects
from fabric_jobs.state.fences import Fences
from fabric_jobs.state.health import Health
from fabric_jobs.state.history import OpenEstimate, Score
from fabric_jobs.state.machines import Demand, Machine, Setback
from fabric_jobs.state.mix import kind_of
from fabric_jobs.state.outcomes import Outcome
from fabric_jobs.state.projections import Scope
from fabric_jobs.state.recent import RecentEndings, RecentIds
from fabric_jobs.state.run_times import Lengths
from fabric_jobs.state.tables import Lease, Tables
from fabric_jobs.state.usage import Holding, Meter, Use
from fabric_schemas.claim import Claim
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.envelope import decode
from fabric_schemas.events.nodes import NodeCordoned
from fabric_schemas.events.policy import Reserved
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.model import ServiceName
from fabric_schemas.node import Node, OutsideUse
from fabric_schemas.records import Job, Stage

_Type = tuple[str, str]
"""A pool, and a type of machine in it."""


class _Report(NamedTuple):
    node: Node
    ready: bool
    outside: OutsideUse | None


@dataclass
class _Queue:
    reservations: list[Reserved]
    typical_claims: tuple[tuple[Claim, float], ...]
    claim_counts: list[tuple[Claim, float]]
    claims_counted: int
    claims_review_at: int
    machines: list[Machine]
    machine_of_node: dict[str, str]
    plans: dict[str, tuple[str, ...]]
    planned_ms: dict[str, int]
    refused: dict[str, OfferKey]
    refusals: list[tuple[OfferKey, Setback]]
    faults: list[tuple[_Type, Setback]]
    measured: list[tuple[_Type, Measurement]]
    ever_requested: int
    busy: dict[str, int]
    run_deadlines: dict[str, dict[str, int]]
    demands: dict[str, Demand]
    outcomes: list[Outcome] = field(default_factory=list)
    resumed_ms: dict[str, int] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    gatherings: dict[str, Setback] = field(default_factory=dict)


@dataclass
class _Policy:
    holdings: list[Holding]
    meters: dict[str, Meter]
    open_estimates: dict[str, OpenEstimate]
    estimate_scores: list[Score]
    supply_asked_ms: dict[str, int]
    supply_waits_ms: list[int]
    estimated_waits: list[float] = field(default_factory=list)
    estimate_stretch: tuple[float, float] = 0, 0
    submitter_meters: dict[str, dict[str, Meter]] = field(default_factory=dict)
    run_lengths: dict[str, Lengths] = field(default_factory=dict)
    runs_timed: dict[str, int] = field(default_factory=dict)


@dataclass
class _Saved:
    sequence: int
    rules_version: int
    rules_known: dict[ServiceName, int]
    config: tuple[int, str] | None
    """The event that applied it, and its sequence."""
    leases: dict[ServiceName, Lease]
    in_stage: list[tuple[Stage, list[str]]]
    resumes: dict[str, str]
    ended: RecentEndings
    fleet_events: RecentIds
    nodes: list[_Report]
    cordons: dict[str, NodeCordoned]
    tenancies: dict[str, tuple[bool, int | None, frozenset[str], bool]]
    fenced: set[str]
    holders: list[str]
    fences: Fences
    queue: _Queue | None
    policy: _Policy | None
    unadmitted: dict[str, UnadmittedUse] = field(default_factory=dict)


_SAVED = TypeAdapter(_Saved)


def save_tables(state: Tables) -> bytes:
    ledger, applied, scope = state.ledger, state.config_entry, state.projection.scope
    saved = _Saved(
        sequence=state.sequence,
        rules_version=state.rules_version,
        rules_known=state.rules_known,
        config=(applied.sequence, applied.encode().decode()) if applied else None,
        leases=state.leases,
        in_stage=[(stage, list(jobs)) for stage, jobs in state.in_stage.items()],
        resumes=state.resumes,
        ended=state.ended,
        fleet_events=state.fleet_events,
        nodes=[_Report(each.node, each.ready, each.outside) for each in ledger.nodes.values()],
        cordons=ledger.cordons,
        tenancies={name: each[:4] for name, each in ledger.tenancies.items()},
        fenced=ledger.fenced,
        holders=list(ledger.holdings),
        fences=state.fences,
        unadmitted=state.unadmitted,
        queue=_save_queue(state) if scope >= Scope.QUEUE else None,
        policy=_save_policy(state) if scope >= Scope.POLICY else None,
    )
    return _SAVED.dump_json(saved, exclude_defaults=True)


def restore_tables(state: Tables, tables: bytes, jobs: list[Job]) -> None:
    """Fill an empty state from one of the same scope or a wider. Raises ValueError or LookupError."""
    saved, ledger, scope = _SAVED.validate_json(tables), state.ledger, state.projection.scope
    state.sequence, state.leases, state.resumes = saved.sequence, saved.leases, saved.resumes
    state.rules_version, state.rules_known = saved.rules_version, saved.rules_known
    state.ended, state.fleet_events, state.fences = saved.ended, saved.fleet_events, saved.fences
    state.config_entry = applied = decode(saved.config[1], saved.config[0]) if saved.config else None
    if applied and isinstance(applied.event, ConfigApplied):
        state.config = applied.event.config
        ledger.configure(state.config.pools, state.config.topology)
        if scope >= Scope.POLICY:
            usage_effects.configure(state, applied.event, applied)
    state.jobs.update((job.id, job) for job in sorted(jobs, key=lambda job: job.sequence))
    for job in jobs:
        if job.accepted:
            job.accepted.model_fields_set.clear()  # as the fold does, to save memory
    for stage, ids in saved.in_stage:
        state.in_stage[stage].update((each, state.jobs[each]) for each in ids)
    state.unadmitted = saved.unadmitted
    ledger.cordons, ledger.fenced = saved.cordons, saved.fenced
    ledger.tenancies = {name: Tenancy(*each) for name, each in saved.tenancies.items()}
    for report in saved.nodes:
        ledger.report(*report)
    for job in map(state.jobs.__getitem__, saved.holders):
        ledger.hold(job.id, job.spec.claim, job.slots)
    if scope >= Scope.QUEUE and saved.queue:
        _restore_queue(state, saved.queue)
    if scope >= Scope.POLICY and saved.policy:
        _restore_policy(state, saved.policy)


def _save_queue(state: Tables) -> _Queue:
    mix, machines = state.mix, state.machines
    return _Queue(
        reservations=list(state.reservations.by_job.values()),
        typical_claims=mix.typical,
        claim_counts=list(mix.counts.values()),
        claims_counted=mix.jobs,
        claims_review_at=mix.review_at,
        machines=list(machines.live.values()),
        machine_of_node={node: machine.name for node, machine in machines.on_nodes.items()},
        plans=machines.plans,
        planned_ms=machines.planned_ms,
        refused=machines.refused,
        refusals=list(machines.refusals.items()),
        faults=list(machines.faults.items()),
        measured=list(machines.measured.items()),
        ever_requested=machines.ever_requested,
        busy=dict(machines.busy),
        run_deadlines=machines.run_deadlines,
        demands=machines.demands,
        health=state.health,
        gatherings=machines.gatherings,
        outcomes=list(machines.outcomes),
        resumed_ms=machines.outcomes.resumed_ms,
    )


def _restore_queue(state: Tables, saved: _Queue) -> None:
    state.health = saved.health
    access.tell_ledger(state, state.config_entry.time_ms if state.config_entry else 0)
    for reservation in saved.reservations:
        state.reservations.add(reservation)
    mix, machines = state.mix, state.machines
    mix.typical, mix.jobs, mix.review_at = saved.typical_claims, saved.claims_counted, saved.claims_review_at
    mix.counts = {kind_of(claim): (claim, count) for claim, count in saved.claim_counts}
    machines.live = live = {machine.name: machine for machine in saved.machines}
    machines.on_nodes = {node: live[name] for node, name in saved.machine_of_node.items() if name in live}
    machines.plans, machines.planned_ms, machines.refused = saved.plans, saved.planned_ms, saved.refused
    machines.refusals, machines.faults = dict(saved.refusals), dict(saved.faults)
    machines.measured, machines.ever_requested = dict(saved.measured), saved.ever_requested
    machines.busy, machines.run_deadlines = Counter(saved.busy), saved.run_deadlines
    machines.supply = Supply(state.config, machines.measured)
    for job, demand in saved.demands.items():
        machines.add_demand(job, demand)
    machines.outcomes.resumed_ms, machines.gatherings = saved.resumed_ms, saved.gatherings
    for outcome in saved.outcomes:
        machines.outcomes.record(outcome)
    for machine in live.values():
        machine_effects.tell_ledger(state, machine)


def _save_policy(state: Tables) -> _Policy:
    history = state.history
    return _Policy(
        holdings=list(state.usage.holdings.values()),
        meters={team: use.read_meter() for team, use in state.usage.teams.items()},
        submitter_meters={
            team: {name: use.read_meter() for name, use in people.items()}
            for team, people in state.usage.submitters.items()
        },
        run_lengths=state.usage.run_times.by_kind,
        runs_timed=state.usage.run_times.running,
        open_estimates=history.open,
        estimated_waits=history.samples.tolist(),
        estimate_stretch=history.stretch,
        estimate_scores=list(history.scores),
        supply_asked_ms=history.supply_asked_ms,
        supply_waits_ms=list(history.supply_waits_ms),
    )


def _restore_policy(state: Tables, saved: _Policy) -> None:
    usage, history = state.usage, state.history
    for team, meter in saved.meters.items():
        usage.teams.setdefault(team, Use()).set_meter(meter)
    for team, meters in saved.submitter_meters.items():
        for name, meter in meters.items():
            usage.submitters.setdefault(team, {}).setdefault(name, Use()).set_meter(meter)
    usage.run_times.by_kind, usage.run_times.running = saved.run_lengths, saved.runs_timed
    for report in state.unadmitted.values():
        usage.count_unadmitted(report)
    for holding in saved.holdings:
        usage.hold(holding)
    history.open = saved.open_estimates
    history.samples.extend(saved.estimated_waits)
    history.stretch = saved.estimate_stretch
    history.scores.extend(saved.estimate_scores)
    history.supply_asked_ms = saved.supply_asked_ms
    history.supply_waits_ms.extend(saved.supply_waits_ms)
