"""Version 2: from here on every service acts on the fields that are marked `Since(2)`."""

from copy import copy
from dataclasses import replace

from fabric_jobs.state.rulebooks import v1, v2_fate, v2_room
from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, health, jobs, machines, runs, updates
from fabric_schemas.events.teams import UnadmittedUse


def _is_first_use_of_key(state: Tables, event: jobs.Submitted, _: Entry) -> bool:
    """A key gives a job its id, or a sweep's jobs theirs. Gateways can race with unlike requests for one."""

    def exists(job: str) -> bool:
        return job in state.jobs or state.ended.outcome(job) is not None

    if exists(event.job) or exists(event.group or f"{event.job}-0"):
        return False
    first = state.jobs.get(f"{event.group}-0") if event.group else None
    return first is None or first.group_size in (0, event.group_size)


def _is_quarantined(state: Tables, event: health.NodeCleared | health.NodeCheckStarted, _: Entry) -> bool:
    record = state.health.by_node.get(event.name)
    return record is not None and record.quarantine is not None


def _may_start_check(state: Tables, event: health.NodeCheckStarted, entry: Entry) -> bool:
    return _is_quarantined(state, event, entry) and state.health.by_node[event.name].check is None


def _price(state: Tables, event: runs.Placed) -> int:
    """Each of unlike replicas pays as a job of its own would."""
    job = state.jobs[event.job]
    if not job.spec.is_unlike:
        return v1.RULEBOOK.price(state, event)
    alone, total = copy(state), 0
    for part in job.spec.parts():
        slots = tuple(slot for slot in event.slots if (slot.claim or job.spec.claim) == part.claim)
        alone.jobs = {job.id: replace(job, accepted=part)}
        total += v1.RULEBOOK.price(alone, runs.Placed(job=job.id, run=event.run, slots=slots))
    return total


RULEBOOK = replace(
    v1.RULEBOOK,
    fate=v2_fate.fate,
    price=_price,
    guards={
        **v1.RULEBOOK.guards,
        **dict.fromkeys((health.RunBlamed, health.RoomKept, health.KeepEnded), v1.is_legal),
        **dict.fromkeys((updates.Updated, updates.Extended), v1.is_legal),
        health.NodeQuarantined: lambda state, event, _: event.name in state.ledger.nodes,
        health.NodeCheckStarted: _may_start_check,
        health.NodeCleared: _is_quarantined,
        health.SparesChosen: lambda state, event, _: event.names != state.health.spares,
        jobs.Submitted: _is_first_use_of_key,
        UnadmittedUse: lambda *_: True,
        jobs.Admitted: v2_room.has_its_slots,
        machines.PurchasesResumed: lambda state, event, _: event.pool in state.machines.supply.growth,
        runs.Entered: v1.is_legal,
        runs.Placed: v2_room.has_its_slots,
    },
)
