"""What a job is told while its machines are on their way, and when they have taken too long."""

from typing import Any

from fabric_jobs.capacity.offers import OfferKey
from fabric_jobs.provisioner.agenda import Verdict, earliest
from fabric_jobs.state import State
from fabric_jobs.state.lessons import in_words, lacks
from fabric_jobs.state.machines import Machine, Setback
from fabric_jobs.state.outcomes import ask_of
from fabric_jobs.state.purchases import holds_work
from fabric_schemas.events import Event
from fabric_schemas.events.jobs import Waiting
from fabric_schemas.events.machines import MachineReleasing, MachinesAssigned
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons import provisioner as reasons
from fabric_schemas.records import Job, Stage
from fabric_schemas.unmet import Unmet

_REFUSED = (reasons.StockOut, reasons.ProviderRefused)


def machines_of(state: State, job: Job) -> list[Machine]:
    return [state.machines.live[name] for name in dict.fromkeys(state.machines.plans.get(job.id, ()))]


def missing_replicas(state: State, job: Job) -> int:
    return job.spec.replicas - len(state.machines.plans.get(job.id, ()))


def misfit(state: State, machine: Machine, job: Job) -> list[Unmet]:
    """What keeps the job off a machine that has joined."""
    node = state.ledger.nodes.get(machine.node or "")
    return lacks(state, node, ask_of(job.spec)) if node and machine.is_usable else []


def judge_job(state: State, now_ms: int, name: str) -> Verdict:
    job = state.in_stage[Stage.NEEDS_MACHINES].get(name)
    if job is None:
        return Verdict()
    machines, complete = machines_of(state, job), not missing_replicas(state, job)
    if _turned_out_too_small(state, job, machines, now_ms):
        return Verdict([MachinesAssigned(job=job.id, machines=())])
    if misfits := [machine for machine in machines if misfit(state, machine, job)]:
        return _await_misfits(state, job, misfits, now_ms, complete=complete)
    if complete and all(machine.is_usable for machine in machines):
        return _await_admission(state, job, machines, now_ms)
    deadline_ms = _gather_deadline(state, job, machines, complete)
    if deadline_ms is not None and deadline_ms <= now_ms:
        return Verdict(_give_back(state, job, machines))
    reason = _on_its_way(state, job, machines) if complete else _just_refused(state, job, now_ms)
    if reason is None or reason == job.reason:
        return Verdict(again_ms=deadline_ms)
    return Verdict([Waiting(job=job.id, reason=reason)])


def setback_reason(state: State, job: Job, key: OfferKey, setback: Setback, missing: int) -> Reason:
    """`missing` is the number of machines that the job still lacks."""
    about = _about(key, machines_of(state, job), missing) | {"retry_ms": setback.until_ms}
    if setback.cause == "stock_out":
        memory_ms = state.config.cloud.stock_out_memory_ms
        return reasons.StockOut(**about, retry_every_ms=memory_ms, detail=setback.detail)
    if setback.cause is None:
        return reasons.MachinesFailing(**about, failures=setback.times, detail=setback.detail)
    return reasons.ProviderRefused(**about, detail=setback.detail)


def _about(key: OfferKey, machines: list[Machine], missing: int = 0) -> dict[str, Any]:
    ready = sum(machine.is_usable for machine in machines)
    return {
        "type": key.type,
        "capacity": key.capacity,
        "zone": key.zone,
        "needed": len(machines) + missing,
        "ready": ready,
    }


def _just_refused(state: State, job: Job, now_ms: int) -> Reason | None:
    """Until the next batch is planned, which says more."""
    key = state.machines.refused.get(job.id)
    setback = state.machines.setback(key, now_ms) if key else None
    asking = isinstance(
        job.reason, reasons.MachinesRequested | reasons.FallingBack | reasons.QueuedAtProvider
    )
    if key is None or setback is None or not asking:
        return None
    missing = getattr(job.reason, "needed", 1) - len(machines_of(state, job))
    return setback_reason(state, job, key, setback, missing)


def _on_its_way(state: State, job: Job, machines: list[Machine]) -> Reason | None:
    if asked := next((machine for machine in machines if machine.launched_ms is None), None):
        return _unanswered(state, job, asked.key, machines)
    late = [machine for machine in machines if not machine.is_usable]
    if booting := next((machine for machine in late if machine.node is None), None):
        faults = state.machines.faults.get((booting.key.pool, booting.key.type))
        return reasons.MachinesBooting(
            **_about(booting.key, machines), failures=faults.times if faults else 0
        )
    return reasons.AwaitingGpus(
        **_about(late[0].key, machines),
        node=str(late[0].node),
        gpus=late[0].order.type.gpus,
        deadline_ms=(late[0].unusable_since_ms or 0) + state.config.cloud.join_timeout_ms,
    )


def _unanswered(state: State, job: Job, key: OfferKey, machines: list[Machine]) -> Reason | None:
    about, refused = _about(key, machines), state.machines.refused.get(job.id)
    if key.capacity == "flex_start":
        return reasons.QueuedAtProvider(**about)
    if refused == key or key in state.machines.refusals:
        # Another try at what was refused is part of the same wait.
        if isinstance(job.reason, _REFUSED):
            return None
    elif refused:
        kind = reasons.describe_machines(refused.type, 1, refused.capacity, refused.zone).partition(" ")[2]
        return reasons.FallingBack(**about, refused=kind)
    return reasons.MachinesRequested(**about)


def _gather_deadline(state: State, job: Job, machines: list[Machine], complete: bool) -> int | None:
    """From the first launch. A flex-start request may stay queued for as long as nothing is being paid."""
    if complete and all(machine.launched_ms is not None for machine in machines):
        return None
    since_ms = earliest(*(each.launched_ms for each in machines))
    if since_ms is None:
        since_ms = earliest(*(each.requested_ms for each in machines if each.order.capacity != "flex_start"))
    if since_ms is None:
        return None
    return max(since_ms, state.machines.planned_ms[job.id]) + state.config.cloud.gather_timeout_ms


def _give_back(state: State, job: Job, machines: list[Machine]) -> list[Event]:
    reason = reasons.GangIncomplete(job=job.id, waited_ms=state.config.cloud.gather_timeout_ms)
    return [MachinesAssigned(job=job.id, machines=()), *_releases(state, job, machines, reason)]


def _turned_out_too_small(state: State, job: Job, machines: list[Machine], now_ms: int) -> bool:
    supply = state.machines.supply
    joined = {supply.offers[each.key] for each in machines if each.is_usable and each.key in supply.offers}
    return bool(joined) and not joined <= supply.need_of(job.spec, now_ms).per_machine.keys()


def _await_misfits(state: State, job: Job, misfits: list[Machine], now_ms: int, *, complete: bool) -> Verdict:
    """A node's daemons may yet lift a taint, or add a label or a device. After that it is replaced."""
    timeout_ms = state.config.cloud.join_timeout_ms
    first = min(misfits, key=lambda each: each.ready_ms or now_ms)
    deadline_ms, lacking = (first.ready_ms or now_ms) + timeout_ms, tuple(misfit(state, first, job))
    if deadline_ms <= now_ms:
        rest = tuple(name for name in state.machines.plans[job.id] if name != first.name)
        fault = f"job {job.id} found no room on it (it {in_words(lacking)})"
        # One of the pool's minimum would only be bought again, and may serve other jobs.
        unwanted = [first] if first.order.jobs else []
        releases = _releases(state, job, unwanted, reasons.MachineFaulty(fault=fault, waited_ms=timeout_ms))
        return Verdict([MachinesAssigned(job=job.id, machines=rest), *releases])
    reason = reasons.MachineMisfit(
        node=str(first.node), type=first.key.type, unmet=lacking, deadline_ms=deadline_ms
    )
    if complete and reason != job.reason:
        return Verdict([Waiting(job=job.id, reason=reason)])
    return Verdict(again_ms=deadline_ms)


def _await_admission(state: State, job: Job, machines: list[Machine], now_ms: int) -> Verdict:
    """Admission finds the room at once, unless something that no node shows is in the way."""
    due_ms = state.machines.admission_due_ms(job.id, job.spec.replicas)
    if due_ms is None or now_ms < due_ms:
        return Verdict(again_ms=due_ms)
    fault = reasons.MachineFaulty(
        fault="the job that it was bought for found no room on it",
        waited_ms=state.config.cloud.join_timeout_ms,
    )
    return Verdict([MachinesAssigned(job=job.id, machines=()), *_releases(state, job, machines, fault)])


def _releases(state: State, job: Job, machines: list[Machine], reason: Reason) -> list[Event]:
    alone = (each for each in machines if list(each.kept_for) == [job.id] and not holds_work(state, each))
    return [MachineReleasing(machine=each.name, reason=reason) for each in alone]
