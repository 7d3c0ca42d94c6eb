"""Events about the machines that the provisioner buys."""

from typing import Literal

from fabric_schemas.config.cloud import Capacity, MachineType, Provider
from fabric_schemas.events.event import Event
from fabric_schemas.reasons import AnyReason

MACHINE_LABEL = "fabric.dev/machine"
"""On a node: the machine that it is."""

RefusalCause = Literal["stock_out", "quota", "error"]


class MachineEvent(Event):
    writers = ("provisioner",)
    machine: str


class MachineRequested(MachineEvent):
    """A machine should exist. This is in the log before the cloud is asked, so a crash leaks none."""

    kind = "machine.requested"
    provider: Provider = "simulated"
    pool: str
    type: MachineType
    capacity: Capacity
    zone: str = ""
    reservation: str | None = None
    usd_micro_per_hour: int
    ends_ms: int | None = None
    """When its reservation ends."""
    lease_ms: int | None = None
    """How long it lives once launched."""
    jobs: tuple[str, ...] = ()
    """What it is bought for. With none, it is for the pool's minimum."""
    group: str | None = None
    """Shared by a gang's like machines, which a cloud that can should grant together or not at all."""


class MachinesAssigned(Event):
    """These machines are kept for a job until it is placed. This replaces what was kept for it before."""

    kind = "machine.assigned"
    writers = ("provisioner",)
    job: str
    machines: tuple[str, ...]
    """One for each replica, or none."""


class MachineLaunched(MachineEvent):
    """The cloud has granted the machine. It is booting, and being paid for."""

    kind = "machine.launched"
    provider_id: str | None = None


class MachineRefused(MachineEvent):
    """The cloud will not grant the machine."""

    kind = "machine.refused"
    cause: RefusalCause
    detail: str = ""


class MachineReady(MachineEvent):
    """Its node has joined with all of its GPUs."""

    kind = "machine.ready"
    node: str


class MachineInterrupted(MachineEvent):
    """The cloud gives notice that it takes the machine back. Nothing more is placed on it."""

    kind = "machine.interrupted"


class MachineRetiring(MachineEvent):
    """Nothing more is placed on the machine, and it is given back once it is empty."""

    kind = "machine.retiring"
    reason: AnyReason


class MachineReleasing(MachineEvent):
    """The machine is to be given back. This has no effect while its node holds anything."""

    kind = "machine.releasing"
    reason: AnyReason


class MachineReleased(MachineEvent):
    """The cloud no longer has the machine."""

    kind = "machine.released"


class PurchasesResumed(Event):
    """An operator has mended what made a pool's machines useless, so it forgets them. Since version 2."""

    kind = "machine.purchases_resumed"
    writers = ("gateway",)
    pool: str
