"""What the log says about each node's health: the runs that failed there, and any quarantine."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from fabric_schemas.events.health import PROVEN, NodeQuarantined
from fabric_schemas.events.runs import Exited
from fabric_schemas.units import HOUR_MS

CHECK_PREFIX = "check-"
"""Of the ids of health checks. No submitted job's id has it."""
CHECK_LASTS_MS = HOUR_MS


@dataclass(slots=True)
class Failure:
    job: str
    run: int
    team: str
    sweep: str | None
    at_ms: int
    lasted_ms: int
    nodes: tuple[str, ...]
    """All of the run's."""
    devices: tuple[int, ...] = ()
    """Those that it had on the node which it counts against."""
    elsewhere: Literal["untried", "succeeded", "failed"] = "untried"


@dataclass(slots=True)
class NodeHealth:
    failures: list[Failure] = field(default_factory=list)
    """Since the last success on the same devices."""
    quarantine: NodeQuarantined | None = None
    since_ms: int = 0
    """When the quarantine began, or the last one ended."""
    strikes: int = 0
    struck_ms: int = 0
    went_down: bool = False
    """And has not passed a check since."""
    check: str | None = None
    check_exit: Exited | None = None
    passed_ms: int | None = None

    @property
    def is_blamed(self) -> bool:
        return self.quarantine is not None and self.quarantine.cause in PROVEN

    def keeps_off(self, team: str | None) -> bool:
        return self.quarantine is not None and self.quarantine.team in (None, team)


@dataclass(slots=True)
class SweepTally:
    """By node, since the sweep's first failure."""

    failed: Counter[str] = field(default_factory=Counter)
    succeeded: Counter[str] = field(default_factory=Counter)

    def apart_from(self, node: str) -> tuple[int, int]:
        return self.failed.total() - self.failed[node], self.succeeded.total() - self.succeeded[node]


@dataclass(slots=True)
class GangFailure:
    """One that names no replica."""

    failure: Failure
    candidates: set[str]
    """Its nodes, less those on which something has succeeded since."""


@dataclass(slots=True)
class Health:
    by_node: dict[str, NodeHealth] = field(default_factory=dict)
    """Only of nodes that have something to their name."""
    sweeps: dict[str, SweepTally] = field(default_factory=dict)
    gang_failures: list[GangFailure] = field(default_factory=list)
    checked_node: dict[str, str] = field(default_factory=dict)
    """By the id of each check that is awaited."""
    kept: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By waiting gang, the nodes that it keeps."""
    spares: tuple[str, ...] = ()

    def is_unchecked(self, node: str, now_ms: int) -> bool:
        """It has neither passed a check of late nor been found out."""
        record = self.by_node.get(node) or NodeHealth()
        return not record.is_blamed and (
            record.passed_ms is None or now_ms - record.passed_ms >= CHECK_LASTS_MS
        )

    def of(self, node: str) -> NodeHealth:
        return self.by_node.get(node) or self.by_node.setdefault(node, NodeHealth())
