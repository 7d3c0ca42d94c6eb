"""What facts about machines, and those about nodes and jobs that bear on them, do to `Machines`."""

from fabric_jobs.capacity.node_state import NodeState, Tenancy
from fabric_jobs.capacity.supply import Measurement, Supply
from fabric_jobs.state.machines import Machine, Machines
from fabric_jobs.state.outcomes import ask_of
from fabric_jobs.state.rent import RentCheck
from fabric_jobs.state.tables import Tables
from fabric_schemas.config import Config
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.health import NodeQuarantined
from fabric_schemas.events.machines import (
    MACHINE_LABEL,
    MachineInterrupted,
    MachineLaunched,
    MachineReady,
    MachineRefused,
    MachineReleased,
    MachineReleasing,
    MachineRequested,
    MachineRetiring,
    MachinesAssigned,
    PurchasesResumed,
)
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.updates import Extended
from fabric_schemas.node import OutsideUse
from fabric_schemas.reasons.provisioner import MachineFaulty, PurchasesStopped
from fabric_schemas.records import Job, Stage


def configure(state: Tables, event: ConfigApplied, entry: Entry) -> None:
    machines = state.machines
    before, machines.supply = machines.supply, Supply(event.config, machines.measured)
    for pool in before.growth:
        if _settings_of(before.config, pool) != _settings_of(event.config, pool):
            machines.start_afresh(pool, entry.time_ms)
    machines.touch(entry, machines.live.values(), state.in_stage[Stage.NEEDS_MACHINES])


def _settings_of(config: Config, pool: str) -> object:
    """The parts of the operator's file in which a pool's fault could be mended."""
    return (
        [each for each in config.pools if each.name == pool],
        config.cloud,
        config.kubernetes,
        config.topology,
    )


def resume(state: Tables, event: PurchasesResumed, entry: Entry) -> None:
    machines = state.machines
    machines.start_afresh(event.pool, entry.time_ms)
    machines.measured = {key: each for key, each in machines.measured.items() if key[0] != event.pool}
    machines.supply = Supply(state.config, machines.measured)
    machines.touch(entry, jobs=state.in_stage[Stage.NEEDS_MACHINES])


def request(state: Tables, event: MachineRequested, entry: Entry) -> None:
    machines = state.machines
    machine = machines.live[event.machine] = Machine(event, entry.time_ms, entry.time_ms)
    machines.ever_requested += 1
    machines.touch(entry, [machine])


def assign(state: Tables, event: MachinesAssigned, entry: Entry) -> None:
    machines = state.machines
    chosen = [machines.live[name] for name in event.machines]
    tops_up = not set(event.machines).isdisjoint(machines.plans.get(event.job, ()))
    since_ms = machines.planned_ms[event.job] if tops_up else entry.time_ms
    if not event.machines:
        _note_given_up(state, state.jobs[event.job], entry)
    _drop_plan(state, event.job, entry)
    if event.machines:
        machines.plans[event.job], machines.planned_ms[event.job] = event.machines, since_ms
    for machine in chosen:
        machine.kept_for[event.job] = None
        tell_ledger(state, machine)
    machines.touch(entry, chosen, [event.job])


def _note_given_up(state: Tables, job: Job, entry: Entry) -> None:
    machines = state.machines
    due_ms = machines.admission_due_ms(job.id, job.spec.replicas)
    gathered_ms = entry.time_ms - machines.planned_ms.get(job.id, entry.time_ms)
    if due_ms is None and gathered_ms >= state.config.cloud.gather_timeout_ms:
        machines.note_failed_gathering(job.id, entry.time_ms)
    elif due_ms is not None and due_ms <= entry.time_ms:
        for name in dict.fromkeys(machines.plans[job.id]):
            if outcome := machines.outcomes.of(machines.live[name].key, name):
                machines.outcomes.record(
                    outcome._replace(turned_away=(*outcome.turned_away, ask_of(job.spec)))
                )


def launch(state: Tables, event: MachineLaunched, entry: Entry) -> None:
    machine = state.machines.live[event.machine]
    _mark_launched(state.machines, machine, entry)


def _mark_launched(machines: Machines, machine: Machine, entry: Entry) -> None:
    machine.launched_ms = machine.unusable_since_ms = entry.time_ms
    machines.refusals.pop(machine.key, None)
    machines.touch(entry, [machine])


def refuse(state: Tables, event: MachineRefused, entry: Entry) -> None:
    machines = state.machines
    machine = machines.live[event.machine]
    machines.note_refusal(machine, event.cause, event.detail, entry.time_ms)
    machines.refused.update(dict.fromkeys(machine.kept_for, machine.key))
    _close(state, machine, entry)
    del machines.live[machine.name]


def become_ready(state: Tables, event: MachineReady, entry: Entry) -> None:
    machine = state.machines.live[event.machine]
    machine.ready_ms = machine.used_ms = entry.time_ms
    if not machine.order.jobs:
        state.machines.faults.pop((machine.order.pool, machine.order.type.name), None)
    state.machines.touch(entry, [machine])


def interrupt(state: Tables, event: MachineInterrupted, entry: Entry) -> None:
    machine = state.machines.live[event.machine]
    machine.interrupted_ms = entry.time_ms
    if not machine.is_usable:  # its node went before the notice came
        state.machines.outcomes.forget(machine.key, machine.name)
    _close(state, machine, entry)


def retire(state: Tables, event: MachineRetiring, entry: Entry) -> None:
    machine = state.machines.live[event.machine]
    machine.retiring = event.reason
    _close(state, machine, entry)


def begin_release(state: Tables, event: MachineReleasing, entry: Entry) -> None:
    machine = state.machines.live[event.machine]
    if isinstance(event.reason, MachineFaulty):
        state.machines.note_fault(machine, event.reason.message, entry.time_ms)
    machine.releasing = event.reason
    _close(state, machine, entry)


def release(state: Tables, event: MachineReleased, entry: Entry) -> None:
    machines = state.machines
    machine = machines.live.pop(event.machine)
    if machine.launched_ms is not None and machine.ready_ms is None and not machine.is_leaving:
        machines.note_fault(machine, "the cloud took it back before it had joined", entry.time_ms)
    _close(state, machine, entry)
    machines.on_nodes.pop(machine.node or "", None)
    machines.busy[machine.order.pool] -= bool(machine.runs)


def _close(state: Tables, machine: Machine, entry: Entry) -> None:
    """Nothing more is placed on it, and the jobs that counted on it need another."""
    machines = state.machines
    machines.touch(entry, [machine])
    for job in machine.kept_for:
        machines.plans[job] = tuple(name for name in machines.plans[job] if name != machine.name)
    machine.kept_for.clear()
    tell_ledger(state, machine)


def tell_ledger(state: Tables, machine: Machine) -> None:
    if machine.node in state.ledger.nodes:
        closed = machine.is_leaving or machine.name not in state.machines.live
        spot, rent_check = machine.order.capacity == "spot", RentCheck(machine.name, state)
        tenancy = Tenancy(spot, machine.ends_ms, frozenset(machine.kept_for), closed, rent_check)
        state.ledger.set_tenancy(machine.node, tenancy)


def follow_quarantine(state: Tables, event: NodeQuarantined, entry: Entry) -> None:
    if machine := state.machines.on_node(event.name):
        state.machines.touch(entry, [machine])


def follow_node(state: Tables, event: NodeReported, entry: Entry) -> None:
    node, machines = event.node, state.machines
    # The cluster autoscaler's nodes join unmarked, and take no work until their terms are known.
    unmarked = node.pool in machines.supply.growth and state.config.cloud.provider == "provisioning_request"
    if MACHINE_LABEL not in node.labels and not unmarked:
        return
    machine = machines.live.get(node.labels.get(MACHINE_LABEL, ""))
    if machine is None:
        state.ledger.set_tenancy(node.name, Tenancy(closed=True))
        return
    if machine.launched_ms is None:
        _mark_launched(machines, machine, entry)
    machine.node, machines.on_nodes[node.name] = node.name, machine
    tell_ledger(state, machine)
    if event.ready and sum(gpu.healthy for gpu in node.gpus) >= machine.order.type.gpus:
        if machine.ready_ms is None and not machine.is_usable:
            _measure(state, machine, state.ledger.nodes[node.name])
        if not machine.is_usable or _is_new(state, machine, entry):
            _note_joined(machines, machine, state.ledger.nodes[node.name], entry)
        machine.unusable_since_ms = None
    else:
        _break_down(state, machine, entry)
    machines.touch(entry, [machine])


def _is_new(state: Tables, machine: Machine, entry: Entry) -> bool:
    """What happens to it later is its own affair, and says nothing of the machines to come."""
    settled_ms = (machine.ready_ms or entry.time_ms) + state.config.cloud.join_timeout_ms
    return entry.time_ms < settled_ms and not machine.is_leaving


def _note_joined(machines: Machines, machine: Machine, joined: NodeState, entry: Entry) -> None:
    node, outside = joined.node, joined.outside or OutsideUse()
    room = {
        "cpu_milli": node.cpu_milli - outside.cpu_milli,
        "memory_bytes": node.memory_bytes - outside.memory_bytes,
        "scratch_bytes": node.scratch_bytes - outside.scratch_bytes,
    }
    outcome = machines.outcomes.of(machine.key, machine.name) or machine.outcome()
    joined_ms = machine.ready_ms or entry.time_ms
    machines.outcomes.record(
        outcome._replace(node=node.model_copy(update=room), fault="", joined_ms=joined_ms)
    )


def _break_down(state: Tables, machine: Machine, entry: Entry) -> None:
    if machine.is_usable:
        machine.unusable_since_ms = entry.time_ms
        if _is_new(state, machine, entry):
            outcome = machine.outcome("its node failed soon after it had joined")
            state.machines.outcomes.record(outcome._replace(joined_ms=machine.ready_ms or entry.time_ms))


def _measure(state: Tables, machine: Machine, joined: NodeState) -> None:
    """Believe a node that is smaller than its type promised, so that no more are bought in vain."""
    machines, key = state.machines, (machine.order.pool, machine.order.type.name)
    offer, expected = machines.supply.offers.get(machine.key), machines.supply.expected.get(key)
    if offer is None or expected is None or joined.holders:
        return
    sizes = {
        "cpu_milli": min(expected.cpu_milli, joined.free_cpu_milli),
        "memory_bytes": min(expected.memory_bytes, joined.free_memory_bytes),
        "scratch_bytes": min(expected.scratch_bytes, joined.free_scratch_bytes),
        "gpus": tuple(
            gpu.model_copy(update={"memory_bytes": real.memory_bytes or gpu.memory_bytes})
            for gpu, real in zip(expected.gpus, joined.node.gpus, strict=False)
        ),
    }
    if any(getattr(offer.empty.node, name) != size for name, size in sizes.items()):
        machines.measured[key] = Measurement(expected, expected.model_copy(update=sizes))
        machines.supply = Supply(state.config, machines.measured)


def lose_node(state: Tables, event: NodeRemoved, entry: Entry) -> None:
    state.ledger.set_tenancy(event.name, None)
    if machine := state.machines.on_node(event.name):
        _break_down(state, machine, entry)
        state.machines.touch(entry, [machine])


def follow_wait(state: Tables, event: JobEvent, entry: Entry) -> None:
    machines = state.machines
    if not (machines.supply.growth or machines.live or state.in_stage[Stage.NEEDS_MACHINES]):
        return
    job = state.jobs[event.job]
    if job.stage is Stage.NEEDS_MACHINES:
        if isinstance(event, jobs.Admitted):
            machines.count_demand(job.id, job.spec, event.pools, entry.time_ms)
            machines.touch(entry, jobs=[job.id])
    elif job.stage is not Stage.HAS_ROOM:
        _stop_waiting(state, job.id, entry)


def follow_reason(state: Tables, event: jobs.Waiting, entry: Entry) -> None:
    """A job that nothing is bought for must not take up its pool's maximum."""
    if isinstance(event.reason, PurchasesStopped) and state.machines.drop_demand(event.job):
        state.machines.touch(entry, jobs=[event.job])


def _stop_waiting(state: Tables, job: str, entry: Entry) -> None:
    machines = state.machines
    _drop_plan(state, job, entry)
    machines.refused.pop(job, None)
    machines.gatherings.pop(job, None)
    if machines.drop_demand(job):
        machines.touch(entry, jobs=[job])


def _drop_plan(state: Tables, job: str, entry: Entry) -> None:
    machines = state.machines
    machines.planned_ms.pop(job, None)
    for name in dict.fromkeys(machines.plans.pop(job, ())):
        machine = machines.live[name]
        del machine.kept_for[job]
        tell_ledger(state, machine)
        machine.used_ms = max(machine.used_ms, entry.time_ms)
        machines.touch(entry, [machine])


def _machines_of(machines: Machines, job: Job) -> list[Machine]:
    return list(filter(None, map(machines.on_node, job.run.nodes))) if machines.on_nodes and job.runs else []


def follow_start(state: Tables, event: runs.Placed, entry: Entry) -> None:
    machines, job = state.machines, state.jobs[event.job]
    if not (machines.live or machines.supply.growth):
        return
    _stop_waiting(state, job.id, entry)
    for machine in _machines_of(machines, job):
        pool = machine.order.pool
        machines.busy[pool] += not machine.runs
        machine.runs[job.id] = None
        machines.run_deadlines.setdefault(pool, {})[job.id] = entry.time_ms + job.spec.timeout_ms
        machines.faults.pop((pool, machine.order.type.name), None)
        if (outcome := machines.outcomes.of(machine.key, machine.name)) and not outcome.has_run:
            machines.outcomes.record(outcome._replace(has_run=True))
        machines.touch(entry, [machine])


def follow_extension(state: Tables, event: Extended, entry: Entry) -> None:
    machines = state.machines
    for deadlines in machines.run_deadlines.values():
        if event.job in deadlines:
            deadlines[event.job] += event.by_ms
    if used := _machines_of(machines, state.jobs[event.job]):
        machines.touch(entry, used)


def follow_exit(state: Tables, event: runs.Exited, entry: Entry) -> None:
    machines, job = state.machines, state.jobs[event.job]
    for deadlines in machines.run_deadlines.values():
        deadlines.pop(job.id, None)
    for machine in _machines_of(machines, job):
        if machine.runs.pop(job.id, False) is None and not machine.runs:
            machines.busy[machine.order.pool] -= 1
        if event.staging and job.stage is Stage.PUBLISHING:
            machine.results[job.id] = None
        machine.used_ms = entry.time_ms
        machines.touch(entry, [machine])


def follow_results(state: Tables, event: JobEvent, entry: Entry) -> None:
    for machine in _machines_of(state.machines, state.jobs[event.job]):
        if machine.results.pop(event.job, False) is None:
            state.machines.touch(entry, [machine])
