"""Events in the life of one run."""

from typing import Literal

from fabric_schemas.claim import Slot
from fabric_schemas.events.event import RunEvent
from fabric_schemas.reasons import AnyReason

Ending = Literal["completed", "failed", "stopped", "lost"]


class Placed(RunEvent):
    """Compute is held for a new run, and the meter starts."""

    kind = "run.placed"
    writers = ("placement",)
    slots: tuple[Slot, ...]
    """One for each replica, in order."""
    metered_gpu_milli: int | None = None
    """Over all replicas. The default is what the slots hold."""

    @property
    def metered_milli(self) -> int:
        given = self.metered_gpu_milli
        return sum(slot.gpu_milli for slot in self.slots) if given is None else given


class Pulling(RunEvent):
    """The image is on its way to the nodes."""

    kind = "run.pulling"
    writers = ("executor",)


class Preparing(RunEvent):
    """Source and inputs are being staged, and then the job's setup runs."""

    kind = "run.preparing"
    writers = ("executor",)


class Started(RunEvent):
    """Every replica runs the application."""

    kind = "run.started"
    writers = ("executor",)


class ActivityChanged(RunEvent):
    """What the telemetry of the run's GPUs shows has changed."""

    kind = "run.activity_changed"
    writers = ("executor",)
    activity: Literal["busy", "idle", "blind"]
    """`blind` is telemetry that is all zero or missing, which proves nothing."""


class Entered(RunEvent):
    """The actor starts a command in the run, or connects to one of its ports."""

    kind = "run.entered"
    writers = ("gateway",)
    replica: int = 0
    command: str | None = None
    """Its start, if it is long. Empty for a shell."""
    port: int | None = None


class StopRequested(RunEvent):
    """The run gets its grace period and is then killed. Its compute is held until it has exited."""

    kind = "run.stop_requested"
    writers = ("admission", "placement", "provisioner")
    reason: AnyReason
    requeue: bool = True
    """Whether the job runs again, without spending a retry, or fails."""
    displaced_by: str | None = None
    """The job that it is preempted for."""


class Exited(RunEvent):
    """Every replica is gone. Compute is released and the meter stops."""

    kind = "run.exited"
    writers = ("executor",)
    ending: Ending
    """`completed`: all exited 0 unasked. `failed`: the job's fault, which spends a retry. `stopped`: it was
    told to stop, whatever its exit code. `lost`: the fleet's fault, which spends no retry."""
    exit_code: int | None = None
    reason: AnyReason | None = None
    bad_nodes: tuple[str, ...] = ()
    """For the job's next run to avoid."""
    staging: bool = False
    """Its outputs are still on their way to Fabric's store."""
    left_nothing: bool = False
    """It wrote no output and printed nothing, so the store has nothing of it."""
    checkpoint_bytes: int | None = None
    """The size of the job's checkpoint, if it has one that the executor keeps and the store does not."""
