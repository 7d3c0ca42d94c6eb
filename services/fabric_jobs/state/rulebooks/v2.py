"""Version 2: from here on every service acts on the fields that are marked `Since(2)`."""

from dataclasses import replace

from fabric_jobs.state.rulebooks import v1, v2_room
from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, jobs, machines, runs


def _is_first_use_of_key(state: Tables, event: jobs.Submitted, _: Entry) -> bool:
    """A key gives a job its id, or a sweep's jobs theirs. Gateways can race with unlike requests for one."""

    def exists(job: str) -> bool:
        return job in state.jobs or state.ended.outcome(job) is not None

    if exists(event.job) or exists(event.group or f"{event.job}-0"):
        return False
    first = state.jobs.get(f"{event.group}-0") if event.group else None
    return first is None or first.group_size in (0, event.group_size)


RULEBOOK = replace(
    v1.RULEBOOK,
    guards={
        **v1.RULEBOOK.guards,
        jobs.Submitted: _is_first_use_of_key,
        jobs.Admitted: v2_room.has_its_slots,
        machines.PurchasesResumed: lambda state, event, _: event.pool in state.machines.supply.growth,
        runs.Placed: v2_room.has_its_slots,
    },
)
