"""When a machine is ready, and when it is given back."""

from collections import Counter
from functools import cached_property

from fabric_jobs.provisioner.agenda import Verdict, earliest
from fabric_jobs.state import State
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.purchases import holds_work, is_promised
from fabric_schemas.events.machines import MachineInterrupted, MachineReady, MachineReleasing, MachineRetiring
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.health import MachineQuarantined
from fabric_schemas.reasons.provisioner import MachineFaulty, MachineIdle, MachineReclaimed, MachineUnneeded
from fabric_schemas.units import MINUTE_MS, SECOND_MS

LOOK_AGAIN_MS = MINUTE_MS
"""For what can end without an event about the machine, such as a place that the policy has reserved."""


class Upkeep:
    """One round of verdicts."""

    def __init__(self, state: State, now_ms: int) -> None:
        self._state, self._now_ms = state, now_ms

    def judge(self, name: str) -> Verdict:
        machine = self._state.machines.live.get(name)
        if machine is None or machine.releasing:
            return Verdict()
        if machine.interrupted_ms is not None:
            return self._evacuate(machine)
        if machine.ends_ms is not None and machine.ends_ms <= self._now_ms:
            return Verdict([MachineInterrupted(machine=name)])
        if machine.retiring:
            return self._release(machine, machine.retiring)
        if machine.node and self._is_faulty(machine.node) and not is_promised(self._state, machine):
            return Verdict([MachineRetiring(machine=name, reason=MachineQuarantined(node=machine.node))])
        if machine.is_usable and machine.ready_ms is None and machine.node:
            return Verdict([MachineReady(machine=name, node=machine.node)])
        health = self._await_node(machine)
        use = Verdict() if health.events else self._await_idleness(machine)
        return Verdict(health.events or use.events, earliest(health.again_ms, use.again_ms, machine.ends_ms))

    def _is_faulty(self, node: str) -> bool:
        """Even on one team's word, since another machine takes its place."""
        record = self._state.health.by_node.get(node)
        return record is not None and record.is_blamed

    def _evacuate(self, machine: Machine) -> Verdict:
        reason = MachineReclaimed(machine=machine.name, capacity=machine.order.capacity)
        jobs = (self._state.jobs[job] for job in machine.runs)
        stops = [
            StopRequested(job=job.id, run=job.run.number, reason=reason) for job in jobs if not job.run.stop
        ]
        return Verdict(stops) if stops else self._release(machine, reason)

    def _await_node(self, machine: Machine) -> Verdict:
        since_ms, timeout_ms = machine.unusable_since_ms, self._state.config.cloud.join_timeout_ms
        if since_ms is None:
            return Verdict()
        if self._now_ms < since_ms + timeout_ms:
            return Verdict(again_ms=since_ms + timeout_ms)
        node = self._state.ledger.nodes.get(machine.node or "")
        if machine.ready_ms is not None:
            fault = "its node failed and did not recover"
        elif node is None:
            fault = "it did not join"
        else:
            fault = "it did not show its GPUs" if node.ready else "its node did not become ready"
        return self._release(machine, MachineFaulty(fault=fault, waited_ms=timeout_ms))

    def _await_idleness(self, machine: Machine) -> Verdict:
        state, pool = self._state, machine.order.pool
        if machine.kept_for or machine.runs:
            return Verdict()
        growth = state.machines.supply.growth.get(pool)
        reason: Reason
        if growth is None or machine.launched_ms is None:
            # The next batch may still want it.
            due_ms = machine.used_ms + 2 * state.config.cloud.batch_ms + SECOND_MS
            reason = MachineUnneeded(
                detail="no job needs it any more" if growth else "its pool no longer grows"
            )
        else:
            due_ms, reason = machine.used_ms + growth.idle_ms, MachineIdle(idle_ms=growth.idle_ms)
        if self._now_ms < due_ms:
            return Verdict(again_ms=due_ms)
        if is_promised(state, machine):
            return Verdict(again_ms=self._now_ms + LOOK_AGAIN_MS)
        if growth and self._staying[pool] <= growth.min_machines:
            return Verdict()
        verdict = self._release(machine, reason)
        self._staying[pool] -= len(verdict.events)
        return verdict

    def _release(self, machine: Machine, reason: Reason) -> Verdict:
        if machine.runs:
            return Verdict()
        if holds_work(self._state, machine):
            return Verdict(again_ms=self._now_ms + LOOK_AGAIN_MS)
        return Verdict([MachineReleasing(machine=machine.name, reason=reason)])

    @cached_property
    def _staying(self) -> Counter[str]:
        return self._state.machines.staying().copy()
