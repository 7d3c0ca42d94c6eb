"""Events about nodes that fail, and about the jobs that they fail. All need version 2 of the rules."""

from typing import Literal

from fabric_schemas.events.event import Event, JobEvent, RunEvent
from fabric_schemas.model import Model

QuarantineCause = Literal["suspicion", "failures", "check", "condition", "down", "gang"]
PROVEN: tuple[QuarantineCause, ...] = ("failures", "check", "condition")
"""Those that put the blame on the node. Under the others it only waits to be judged."""
ON_EVIDENCE_ALONE: tuple[QuarantineCause, ...] = ("suspicion", "failures", "condition")


class FailedRun(Model):
    job: str
    run: int
    team: str
    at_ms: int
    worked_elsewhere: bool = False


class NodeQuarantined(Event):
    """A node takes no new work but its health check. This replaces any earlier quarantine of it."""

    kind = "node.quarantined"
    writers = ("placement",)
    name: str
    cause: QuarantineCause
    """`suspicion`: jobs fail there in a row. `failures`: and work elsewhere. `check`: it failed its health
    check. `condition`: Kubernetes reports a fault. `down`, `gang`: it must pass a check, having been down or
    before a large gang starts."""
    team: str | None = None
    """Only this team's jobs keep off it, since only they have failed there."""
    evidence: tuple[FailedRun, ...] = ()
    detail: str = ""
    until_ms: int = 0
    """A suspicion lapses then. Any other quarantine is looked at again."""


class NodeCheckStarted(Event):
    """A job will run the operator's health check on a quarantined node."""

    kind = "node.check_started"
    writers = ("placement",)
    name: str
    job: str


class NodeCleared(Event):
    """A quarantine is over."""

    kind = "node.cleared"
    writers = ("placement", "gateway")
    name: str
    cause: Literal["check", "acquittal", "probation", "operator"]


class SparesChosen(Event):
    """These nodes, and no others, take only gangs that have lost a node."""

    kind = "node.spares_chosen"
    writers = ("placement",)
    names: tuple[str, ...]


class RunBlamed(RunEvent):
    """Whose fault a failed run was. A node's spends no retry. The job's own ends it, if it has none left."""

    kind = "run.blamed"
    writers = ("placement",)
    node: str | None = None


class RoomKept(RunEvent):
    """An admitted gang is queued again and keeps the nodes of its room, so that they can be checked."""

    kind = "job.room_kept"
    writers = ("placement",)
    until_ms: int


class KeepEnded(JobEvent):
    """A waiting gang gives up the nodes that it kept."""

    kind = "job.keep_ended"
    writers = ("placement",)
