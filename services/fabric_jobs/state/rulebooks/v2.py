"""Version 2: from here on every service acts on the fields that are marked `Since(2)`."""

from dataclasses import replace

from fabric_jobs.state.rulebooks import v1, v2_room
from fabric_schemas.events import jobs, runs

RULEBOOK = replace(
    v1.RULEBOOK,
    guards={
        **v1.RULEBOOK.guards,
        jobs.Admitted: v2_room.has_its_slots,
        runs.Placed: v2_room.has_its_slots,
    },
)
