"""Everything that can be written in the log."""

from fabric_schemas.events.envelope import Entry
from fabric_schemas.events.event import Event, JobEvent, RunEvent
from fabric_schemas.events.table import EVENTS

__all__ = ["EVENTS", "Entry", "Event", "JobEvent", "RunEvent"]
