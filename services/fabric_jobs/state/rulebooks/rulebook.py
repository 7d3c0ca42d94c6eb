"""What one version of the rules is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.runs import Exited, Placed
from fabric_schemas.lifecycle import Fate
from fabric_schemas.records import Job

Guard = Callable[[Tables, Any, Entry], bool]


@dataclass(frozen=True, slots=True)
class Rulebook:
    guards: Mapping[type[Event], Guard]
    """Whether an event may take effect where it stands. One that has no guard never does."""
    fate: Callable[[Tables, Job, Exited, int], Fate]
    price: Callable[[Tables, Placed], int]
    """Of an hour of the run, in millionths of a US dollar."""

    def allows(self, state: Tables, entry: Entry) -> bool:
        event, lease = entry.event, state.leases.get(entry.service)
        guard = self.guards.get(type(event))
        if guard is None or entry.service not in event.writers or (lease and entry.epoch < lease.epoch):
            return False
        if not isinstance(event, JobEvent):
            if entry.id in state.fleet_events.ids:
                return False
            state.fleet_events.add(entry.id)
        return guard(state, event, entry)
