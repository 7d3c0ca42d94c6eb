"""A public path to these names. A module that defines events imports them from `event`."""

from fabric_schemas.events.event import Event, JobEvent, RunEvent
from fabric_schemas.events.table import EVENTS

__all__ = ["EVENTS", "Event", "JobEvent", "RunEvent"]
