"""What admission promises and foretells to a job that waits."""

from fabric_schemas.claim import Slot
from fabric_schemas.events.event import JobEvent, RunEvent


class Reserved(RunEvent):
    """Room that is not free yet is kept for the job, in place of any that was kept for it before."""

    kind = "job.reserved"
    writers = ("admission",)
    slots: tuple[Slot, ...]
    start_ms: int
    """When the runs in the way will have reached their timeouts, or the end of their grace."""
    victims: tuple[str, ...] = ()
    """The jobs that are preempted to clear it. If there are any, nobody may use it in the meantime."""
    updates: int = 0
    """How many the job had had when this was decided. After another, the event takes no effect."""


class Unreserved(JobEvent):
    """No room is kept for the job any more, though it still waits."""

    kind = "job.unreserved"
    writers = ("admission",)


class Estimated(JobEvent):
    """When the job was expected to start as it joined the queue, written so that it can be scored."""

    kind = "job.estimated"
    writers = ("admission",)
    low_ms: int
    likely_ms: int
    high_ms: int
    basis_ms: int
    """The wait that the model gave, before it was corrected by the errors of earlier estimates."""
    case: str
    """`room`, or the code of the quota that the job waited for."""
    features: tuple[float, ...] = ()
    """What the model saw, so that later estimates can learn from waits like their own."""
