"""What the lifecycle fold knows of a job and its runs."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator

from fabric_schemas.claim import Slot
from fabric_schemas.events.jobs import Admitted, KeptCheckpoint, Outcome, Published
from fabric_schemas.events.runs import Exited, StopRequested
from fabric_schemas.labels import Labels
from fabric_schemas.model import shared
from fabric_schemas.reasons import AnyReason, Reason
from fabric_schemas.spec import JobSpec


class Phase(StrEnum):
    """What users see."""

    SUBMITTED = "submitted"
    QUEUED = "queued"
    ADMITTED = "admitted"
    PROVISIONING = "provisioning"
    PULLING = "pulling"
    PREPARING = "preparing"
    RUNNING = "running"
    PUBLISHING = "publishing"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    REJECTED = "rejected"

    @property
    def is_final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED, Phase.REJECTED)


class Stage(Enum):
    """Whose turn it is, which decides the events that are legal. Stored records hold these numbers."""

    CHECKING = 1
    QUEUED = 2
    NEEDS_MACHINES = 3
    HAS_ROOM = 4
    PLACED = 5
    PUBLISHING = 6
    DONE = 7

    # Stages key the hottest dictionaries, and Enum's own hash is written in Python.
    __hash__ = object.__hash__


class Interval(NamedTuple):
    """A stretch of a job's life. It lasts until the next one starts."""

    phase: Phase
    reason: AnyReason | None
    start_ms: int

    @property
    def code(self) -> str | None:
        return self.reason.code if self.reason else None


class Keep(NamedTuple):
    """Nodes that a waiting gang holds idle for its next run."""

    run: int
    nodes: tuple[str, ...]
    gpu_milli: int
    hourly_price_micro: int
    since_ms: int
    until_ms: int
    for_check: bool = False
    ended_ms: int | None = None


@dataclass(slots=True)
class Run:
    number: int
    slots: tuple[Slot, ...]
    metered_gpu_milli: int
    guaranteed: bool
    placed_ms: int
    started_ms: int | None = None
    ended_ms: int | None = None
    activity: str = "busy"
    activity_since_ms: int = 0
    stop: StopRequested | None = None
    """Why it must stop, for the executor to act on. A cancel sets it too."""
    stop_requested_ms: int | None = None
    exit: Exited | None = None
    hourly_price_micro: int = 0
    """Millionths of a US dollar, at the prices in force when it was placed."""
    is_excused: bool = False
    """It failed by its node's fault."""
    extended_ms: int = 0
    """What its timeout has gained since it was placed."""

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(slot.node for slot in self.slots))

    def held_ms(self, now_ms: int) -> int:
        """What the meter shows."""
        return max(0, (now_ms if self.ended_ms is None else self.ended_ms) - self.placed_ms)


@dataclass(slots=True)
class Job:
    id: str
    team: str
    name: str
    sequence: int
    """Of its submission, in the log."""
    submitted_ms: int
    updated_ms: int
    intervals: list[Interval]
    applied: list[str]
    """The ids of the events that took effect, so that a second copy takes none."""
    request: dict[str, Any] | None
    """Until it is accepted."""
    submitter: str | None = None
    group: str | None = None
    rerun_of: str | None = None
    caller_traceparent: str | None = None
    stage: Stage = Stage.CHECKING
    accepted: JobSpec | None = None
    priority: str = ""
    """The class in force, which may have changed since the spec was fixed."""
    admission: Admitted | None = None
    """From admission until the run exits."""
    runs: tuple[Run, ...] = ()
    notes: tuple[AnyReason, ...] = ()
    hold: AnyReason | None = None
    cancel_requested: bool = False
    not_before_ms: int = 0
    """The end of its back-off."""
    bad_nodes: tuple[str, ...] = ()
    outcome: Outcome | None = None
    """Settled when its last run exits, though the phase shows it only once the results are durable."""
    outcome_reason: AnyReason | None = None
    publication: Published | None = None
    checkpoint: KeptCheckpoint | None = None
    sequences: list[int] = field(default_factory=list)
    """Where the events after its submission are in the log, if they took effect."""
    group_size: int = 0
    by_tenant: bool = False
    is_in_doubt: bool = False
    """It is out of retries, and is queued only until it is known whose fault its last failure was."""
    keeps: tuple[Keep, ...] = ()
    labels: Annotated[Labels, AfterValidator(shared)] = ()
    updates: int = 0
    """How often its spec has changed."""
    rejoined_ms: int = 0
    """When an update last cost it its age in the queue."""

    @property
    def spec(self) -> JobSpec:
        if self.accepted is None:
            raise LookupError(f"job {self.id} has not been accepted")
        return self.accepted

    @property
    def phase(self) -> Phase:
        return self.intervals[-1].phase

    @property
    def reason(self) -> Reason | None:
        return self.intervals[-1].reason

    @property
    def since_ms(self) -> int:
        return self.intervals[-1].start_ms

    @property
    def arrival_ms(self) -> int:
        """From when the queue counts its age."""
        return self.rejoined_ms or self.submitted_ms

    @property
    def run(self) -> Run:
        """The latest."""
        return self.runs[-1]

    @property
    def nodes(self) -> tuple[str, ...]:
        """Of all its runs."""
        return tuple(dict.fromkeys(slot.node for run in self.runs for slot in run.slots))

    @property
    def next_run(self) -> int:
        return len(self.runs) + 1

    @property
    def slots(self) -> tuple[Slot, ...]:
        """What the ledger holds for it: its run's slots, or the room that it was admitted to."""
        if self.stage is Stage.PLACED:
            return self.run.slots
        return self.admission.room if self.admission else ()

    @property
    def keep(self) -> Keep | None:
        """The one in force."""
        return self.keeps[-1] if self.keeps and self.keeps[-1].ended_ms is None else None

    @property
    def preemptions(self) -> int:
        return sum(1 for run in self.runs if run.stop and run.stop.displaced_by)
