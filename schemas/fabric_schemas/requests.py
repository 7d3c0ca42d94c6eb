"""The types of CloudEvent that other systems may publish to `fabric.requests.<team>`."""

from typing import Literal, get_args

from fabric_schemas.model import Model

Action = Literal["cancel", "hold", "release", "priority", "update", "rerun", "repair", "trace"]

SUBMISSION_TYPE = "fabric.job.requested.v1"
ACTION_TYPES: dict[str, Action] = {f"fabric.job.{action}.requested.v1": action for action in get_args(Action)}
"""Each names its job or sweep as `subject`."""
STREAM_TYPE = "fabric.stream.requested.v1"


class TeamStream(Model):
    """A JetStream stream with one team's facts, on which the team may have any consumer."""

    stream: str
    subjects: str
    """Those of its facts, as a filter."""
