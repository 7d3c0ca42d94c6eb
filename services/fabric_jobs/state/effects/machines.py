"""What facts about machines, and those about nodes and jobs that bear on them, do to `Machines`."""

from fabric_jobs.capacity.node_state import NodeState, Tenancy
from fabric_jobs.capacity.supply import Measurement, Supply
from fabric_jobs.state.machines import Machine, Machines, Setback
from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.control import ConfigApplied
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
)
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.reasons.provisioner import MachineFaulty
from fabric_schemas.records import Job, Stage


def configure(state: Tables, event: ConfigApplied, entry: Entry) -> None:
    machines = state.machines
    machines.supply = Supply(event.config, machines.measured)
    machines.touch(entry, machines.live.values(), state.in_stage[Stage.NEEDS_MACHINES])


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
    _drop_plan(state, event.job, entry)
    if event.machines:
        machines.plans[event.job], machines.planned_ms[event.job] = event.machines, since_ms
    for machine in chosen:
        machine.kept_for[event.job] = None
        _tell_ledger(state, machine)
    machines.touch(entry, chosen, [event.job])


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
    before = machines.refusals.get(machine.key)
    until_ms = entry.time_ms + state.config.cloud.stock_out_memory_ms
    machines.refusals[machine.key] = Setback(
        event.cause, event.detail, before.times + 1 if before else 1, until_ms
    )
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
    _tell_ledger(state, machine)


def _tell_ledger(state: Tables, machine: Machine) -> None:
    if machine.node in state.ledger.nodes:
        closed = machine.is_leaving or machine.name not in state.machines.live
        tenancy = Tenancy(
            machine.order.capacity == "spot", machine.ends_ms, frozenset(machine.kept_for), closed
        )
        state.ledger.set_tenancy(machine.node, tenancy)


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
    _tell_ledger(state, machine)
    if event.ready and sum(gpu.healthy for gpu in node.gpus) >= machine.order.type.gpus:
        if machine.ready_ms is None and not machine.is_usable:
            _measure(state, machine, state.ledger.nodes[node.name])
        machine.unusable_since_ms = None
    elif machine.is_usable:
        machine.unusable_since_ms = entry.time_ms
    machines.touch(entry, [machine])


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
        if machine.is_usable:
            machine.unusable_since_ms = entry.time_ms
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


def _stop_waiting(state: Tables, job: str, entry: Entry) -> None:
    machines = state.machines
    _drop_plan(state, job, entry)
    machines.refused.pop(job, None)
    if machines.drop_demand(job):
        machines.touch(entry, jobs=[job])


def _drop_plan(state: Tables, job: str, entry: Entry) -> None:
    machines = state.machines
    machines.planned_ms.pop(job, None)
    for name in dict.fromkeys(machines.plans.pop(job, ())):
        machine = machines.live[name]
        del machine.kept_for[job]
        _tell_ledger(state, machine)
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
        machines.touch(entry, [machine])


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
