"""Version 1: the rules of 0.1.0, which are in force until the log names another version."""

from fabric_jobs.capacity.audit import stack_of
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.purchases import holds_work, is_promised
from fabric_jobs.state.rulebooks.rulebook import Rulebook
from fabric_jobs.state.rulebooks.v1_room import are_free
from fabric_jobs.state.tables import Tables
from fabric_schemas import lifecycle
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events import Entry, JobEvent, control, fences, jobs, machines, nodes, policy, runs
from fabric_schemas.node import Node
from fabric_schemas.reasons.provisioner import MachineFaulty
from fabric_schemas.records import Stage


def _is_new_job(state: Tables, event: jobs.Submitted, _: Entry) -> bool:
    return event.job not in state.jobs and not state.ended.outcome(event.job)


def is_legal(state: Tables, event: JobEvent, entry: Entry) -> bool:
    job = state.jobs.get(event.job)
    return job is not None and lifecycle.is_legal(job, entry)


def _has_its_slots(state: Tables, event: jobs.Admitted | runs.Placed, entry: Entry) -> bool:
    slots = event.room if type(event) is jobs.Admitted else event.slots  # type: ignore[union-attr]
    return is_legal(state, event, entry) and are_free(
        state.ledger, event.job, state.jobs[event.job].spec.claim, slots
    )


def _follows_config_in_force(state: Tables, event: control.ConfigApplied, _: Entry) -> bool:
    return event.replaces in (None, state.config_entry.sequence if state.config_entry else 0)


def _may_lead(state: Tables, event: control.LeaseAcquired, entry: Entry) -> bool:
    lease = state.leases.get(entry.service)
    return event.rules >= state.rules_version and not (lease and event.epoch <= lease.epoch)


def _every_leader_knows(state: Tables, event: control.UpgradeFinished, _: Entry) -> bool:
    return state.rules_version < event.rules <= min(state.rules_known.values(), default=event.rules)


def _changes_cordon(state: Tables, event: nodes.NodeCordoned, _: Entry) -> bool:
    return event.name in state.ledger.nodes and state.ledger.cordons.get(event.name) != event


def _runs_stack(state: Tables, event: fences.FenceProbeStarted | fences.FenceProbed) -> bool:
    """The node may have gone or been upgraded since the event was decided."""
    node = state.ledger.nodes.get(event.node)
    return node is not None and stack_of(node.node) == event.stack


def _may_start_probe(state: Tables, event: fences.FenceProbeStarted, _: Entry) -> bool:
    fence = state.fences.by_node.get(event.node)
    return _runs_stack(state, event) and not (fence and fence.probe)


def _ends_running_probe(state: Tables, event: fences.FenceProbed, _: Entry) -> bool:
    fence = state.fences.by_node.get(event.node)
    is_running = bool(fence and fence.probe and fence.probe.under in event.jobs)
    return _runs_stack(state, event) and (is_running or event.verdict == "assumed")


def _has_evidence(state: Tables, event: fences.FenceLapsed, _: Entry) -> bool:
    fence = state.fences.by_node.get(event.node)
    return fence is not None and fence.verified_ms is not None


def _may_assign(state: Tables, event: machines.MachinesAssigned, _: Entry) -> bool:
    chosen = map(state.machines.live.get, event.machines)
    return event.job in state.in_stage[Stage.NEEDS_MACHINES] and all(m and not m.is_leaving for m in chosen)


def _machine(state: Tables, event: machines.MachineEvent) -> Machine | None:
    return state.machines.live.get(event.machine)


def _is_unanswered(state: Tables, event: machines.MachineEvent, _: Entry) -> bool:
    return (machine := _machine(state, event)) is not None and machine.launched_ms is None


def _has_not_joined(state: Tables, event: machines.MachineReady, _: Entry) -> bool:
    return (machine := _machine(state, event)) is not None and machine.ready_ms is None


def _may_get_notice(state: Tables, event: machines.MachineInterrupted, _: Entry) -> bool:
    return (machine := _machine(state, event)) is not None and machine.may_get_notice


def _may_retire(state: Tables, event: machines.MachineRetiring, _: Entry) -> bool:
    machine = _machine(state, event)
    return machine is not None and not (machine.is_leaving or is_promised(state, machine))


def _may_release(state: Tables, event: machines.MachineReleasing, _: Entry) -> bool:
    machine = _machine(state, event)
    if machine is None or machine.releasing or holds_work(state, machine):
        return False
    return isinstance(event.reason, MachineFaulty) or machine.is_leaving or not is_promised(state, machine)


def _price(state: Tables, event: runs.Placed) -> int:
    """A replica pays for its part of a node's GPUs, or without any for its larger part of CPU or memory."""
    if not state.machines.on_nodes and not any(pool.usd_per_hour for pool in state.config.pools):
        return 0
    claim, metered_milli, total = state.jobs[event.job].spec.claim, event.metered_milli, 0.0
    for slot in event.slots:
        node = state.ledger.nodes[slot.node].node
        if slot.devices:
            part = metered_milli / len(event.slots) / (len(node.gpus) * WHOLE_GPU)
        else:
            part = max(claim.cpu_milli / (node.cpu_milli or 1), claim.memory_bytes / (node.memory_bytes or 1))
        total += part * _hourly_price_micro(state, node)
    return round(total)


def _hourly_price_micro(state: Tables, node: Node) -> float:
    if machine := state.machines.on_node(node.name):
        return machine.order.usd_micro_per_hour
    return next((pool.usd_per_hour or 0 for pool in state.config.pools if pool.name == node.pool), 0) * 10**6


_OF_THE_LIFECYCLE = (
    *(jobs.Accepted, jobs.Rejected, jobs.Waiting, jobs.Noted, jobs.Blocked, jobs.Withdrawn, jobs.Abandoned),
    *(jobs.CancelRequested, jobs.Held, jobs.Released, jobs.Reprioritised),
    *(policy.Reserved, policy.Unreserved, policy.Estimated),
    *(runs.Pulling, runs.Preparing, runs.Started, runs.ActivityChanged, runs.StopRequested, runs.Exited),
    *(jobs.Published, jobs.PublicationAbandoned, jobs.Ended),
)

RULEBOOK = Rulebook(
    guards={
        **dict.fromkeys(_OF_THE_LIFECYCLE, is_legal),
        jobs.Submitted: _is_new_job,
        jobs.Admitted: _has_its_slots,
        runs.Placed: _has_its_slots,
        control.ConfigApplied: _follows_config_in_force,
        control.LeaseAcquired: _may_lead,
        control.UpgradeFinished: _every_leader_knows,
        nodes.NodeReported: lambda *_: True,
        nodes.NodeRemoved: lambda state, event, _: event.name in state.ledger.nodes,
        nodes.NodeCordoned: _changes_cordon,
        nodes.NodeUncordoned: lambda state, event, _: event.name in state.ledger.cordons,
        fences.FenceProbeStarted: _may_start_probe,
        fences.FenceProbed: _ends_running_probe,
        fences.FenceLapsed: _has_evidence,
        machines.MachineRequested: lambda state, event, _: event.machine not in state.machines.live,
        machines.MachinesAssigned: _may_assign,
        machines.MachineLaunched: _is_unanswered,
        machines.MachineRefused: _is_unanswered,
        machines.MachineReady: _has_not_joined,
        machines.MachineInterrupted: _may_get_notice,
        machines.MachineRetiring: _may_retire,
        machines.MachineReleasing: _may_release,
        machines.MachineReleased: lambda state, event, _: event.machine in state.machines.live,
    },
    fate=lambda _, job, event, now_ms: lifecycle.fate_of(job, event, now_ms),
    price=_price,
)
