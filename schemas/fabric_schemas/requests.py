"""The types of CloudEvent that other systems may publish to `fabric.requests.<team>`."""

from typing import Literal, get_args

Action = Literal["cancel", "hold", "release", "priority", "update", "rerun", "repair", "trace"]

SUBMISSION_TYPE = "fabric.job.requested.v1"
ACTION_TYPES: dict[str, Action] = {f"fabric.job.{action}.requested.v1": action for action in get_args(Action)}
"""Each names its job or sweep as `subject`."""
