"""A cloud that exists only in the log: boot times, quotas, stock-outs and interruptions.

It has the shape of any other rules, so the live service and `fabctl simulate` drive the same one.
"""

import random
from collections.abc import Sequence

from fabric_jobs.capacity.offers import ZONE_LABEL
from fabric_jobs.provisioner.agenda import Agenda, Verdict, earliest
from fabric_jobs.state import State
from fabric_jobs.state.machines import Machine
from fabric_schemas.config.cloud import Shortage, matches
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.machines import (
    MACHINE_LABEL,
    MachineInterrupted,
    MachineLaunched,
    MachineRefused,
    MachineReleased,
)
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.units import MINUTE_MS


class SimulatedCloud:
    def __init__(self, state: State) -> None:
        self._agenda = Agenda(state.machines.live)

    def observe(self, state: State, entry: Entry) -> None:
        if touched := state.machines.touched_by(entry):
            self._agenda.add(touched.machines)

    def decide(self, state: State, now_ms: int) -> Sequence[Event]:
        return self._agenda.review(now_ms, _Round(state, now_ms).judge)

    def wake_at(self, state: State) -> int | None:
        return self._agenda.next_ms


class _Round:
    def __init__(self, state: State, now_ms: int) -> None:
        self._state, self._now_ms = state, now_ms
        self._settings = state.config.cloud.simulated
        self._granted: dict[str, Machine] = {}

    def judge(self, name: str) -> Verdict:
        machine = self._state.machines.live.get(name)
        if machine is None or machine.order.provider != "simulated" or name in self._granted:
            return Verdict()
        if machine.releasing:
            return Verdict(self._take_back(machine))
        if machine.interrupted_ms is not None:
            return self._at(machine.interrupted_ms + self._settings.notice_ms, self._take_back(machine))
        if machine.launched_ms is None:
            return self._answer(machine)
        joining = self._join(machine, machine.launched_ms)
        notice = self._give_notice(machine, machine.launched_ms)
        return Verdict(joining.events or notice.events, earliest(joining.again_ms, notice.again_ms))

    def _at(self, time_ms: int, events: Sequence[Event]) -> Verdict:
        return Verdict(events) if time_ms <= self._now_ms else Verdict(again_ms=time_ms)

    def _take_back(self, machine: Machine) -> list[Event]:
        gone = [NodeRemoved(name=machine.node)] if machine.node in self._state.ledger.nodes else []
        return [*gone, MachineReleased(machine=machine.name)]

    def _join(self, machine: Machine, launched_ms: int) -> Verdict:
        order = machine.order
        shape = self._state.machines.supply.expected.get((order.pool, order.type.name))
        if machine.node is not None or shape is None:
            return Verdict()
        labels = (
            shape.labels | {MACHINE_LABEL: machine.name} | ({ZONE_LABEL: order.zone} if order.zone else {})
        )
        node = shape.model_copy(update={"name": machine.name, "labels": labels, "stand_in": True})
        return self._at(launched_ms + self._settings.boot_ms, [NodeReported(node=node)])

    def _give_notice(self, machine: Machine, launched_ms: int) -> Verdict:
        mean_ms = self._settings.spot_life_ms
        if machine.order.capacity != "spot" or mean_ms is None:
            return Verdict()
        life_ms = round(random.Random(f"{self._settings.seed} {machine.name}").expovariate(1 / mean_ms))
        return self._at(launched_ms + life_ms, [MachineInterrupted(machine=machine.name)])

    def _answer(self, machine: Machine) -> Verdict:
        """Flex-start is queued until its whole group can be had. All else is answered machine by machine."""
        queued = machine.order.capacity == "flex_start"
        due_ms = machine.requested_ms + (
            self._settings.flex_start_queue_ms if queued else self._settings.answer_ms
        )
        if self._now_ms < due_ms:
            return Verdict(again_ms=due_ms)
        asked = [machine]
        if queued and machine.order.group:
            asked = [
                each
                for each in self._state.machines.live.values()
                if each.order.group == machine.order.group
                and each.launched_ms is None
                and not each.is_leaving
            ]
        if exceeded := self._exceeded_quota(asked):
            return Verdict([MachineRefused(machine=machine.name, cause="quota", detail=exceeded)])
        if not self._is_sold_out(asked):
            self._granted.update((each.name, each) for each in asked)
            return Verdict([MachineLaunched(machine=each.name) for each in asked])
        if queued:
            return Verdict(again_ms=self._now_ms + MINUTE_MS)
        return Verdict([MachineRefused(machine=machine.name, cause="stock_out")])

    def _running_with(self, asked: list[Machine]) -> list[Machine]:
        launched = (each for each in self._state.machines.live.values() if each.launched_ms is not None)
        return [*launched, *self._granted.values(), *asked]

    def _exceeded_quota(self, asked: list[Machine]) -> str | None:
        order = asked[0].order
        for quota in self._settings.quotas:
            if quota.taken_by(order.type, order.capacity):
                used = sum(
                    quota.taken_by(each.order.type, each.order.capacity) for each in self._running_with(asked)
                )
                if used > quota.limit:
                    return f"quota {quota.name} allows {quota.limit} {quota.unit}, and this would make {used}"
        return None

    def _is_sold_out(self, asked: list[Machine]) -> bool:
        applied = self._state.config_entry
        age_ms = self._now_ms - (applied.time_ms if applied else 0)
        return any(
            sum(_covers(shortage, each) for each in self._running_with(asked)) > shortage.stock
            for shortage in self._settings.shortages
            if _covers(shortage, asked[0])
            and shortage.from_ms <= age_ms
            and (shortage.until_ms is None or age_ms < shortage.until_ms)
        )


def _covers(shortage: Shortage, machine: Machine) -> bool:
    order = machine.order
    return (
        order.capacity in shortage.capacity
        and matches(order.type.name, shortage.types)
        and matches(order.zone, shortage.zones)
    )
