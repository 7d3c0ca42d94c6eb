"""Where machines are bought, which ones, and within what limits."""

from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fabric_schemas.accelerators import built_in_vendors, vendor_of
from fabric_schemas.extended import ExtendedAmounts
from fabric_schemas.files.fields import Version, Word, listed
from fabric_schemas.files.resources import Architecture, VendorName
from fabric_schemas.model import Model, Since
from fabric_schemas.units import (
    DAY_MS,
    GIB,
    HOUR_MS,
    MINUTE_MS,
    SECOND_MS,
    Bytes,
    Duration,
    Millicores,
    Timestamp,
)


def _plainly(value: object) -> object:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


Capacity = Annotated[Literal["reserved", "spot", "flex_start", "on_demand"], BeforeValidator(_plainly)]
Provider = Annotated[Literal["simulated", "karpenter", "provisioning_request"], BeforeValidator(_plainly)]
Usd = Annotated[float, Field(ge=0, le=1_000_000, allow_inf_nan=False)]
Names = Annotated[tuple[Word, ...], BeforeValidator(listed)]
Capacities = Annotated[tuple[Capacity, ...], BeforeValidator(listed)]
Period = Annotated[Duration, Field(gt=0)]


class TypeGpu(Model):
    model: Word
    """Such as `L4`."""
    vendor: Annotated[VendorName | None, Since(2)] = None
    """The default follows from the model."""
    count: int = Field(1, ge=1, le=64)
    """On one machine."""
    memory_bytes: Bytes = Field(0, alias="memory")
    """Of each GPU."""
    per_nvlink_island: int | None = Field(None, ge=1)
    """How many neighbouring cards NVLink joins. The default follows from the model."""
    per_pcie_root: int | None = Field(None, ge=1)
    """How many neighbouring cards share a PCIe root."""
    per_numa_node: int | None = Field(None, ge=1)
    """How many neighbouring cards share a NUMA node."""


class MachineType(Model):
    name: str = Field(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$")
    """As the cloud spells it."""
    vcpus: int = Field(alias="cpu", ge=1)
    """Before overhead."""
    memory_bytes: Bytes = Field(alias="memory", gt=0)
    """Before overhead."""
    disk_bytes: Bytes | None = Field(None, alias="disk")
    """A disk that comes with the type, in place of the pool's."""
    gpu: TypeGpu | None = None
    """Its GPUs."""
    nics: int = Field(0, ge=0, le=64)
    """Network cards that jobs can claim."""
    extended: Annotated[ExtendedAmounts, Since(2)] = {}
    """The extended resources that its nodes offer, such as `{vpc.amazonaws.com/efa: 32}`."""
    arch: Architecture = "amd64"
    """Of its CPU."""
    family: str | None = None
    """For quotas. The default is its name up to the first dot or dash."""
    usd_per_hour: Usd
    """On demand."""
    spot_usd_per_hour: Usd | None = None
    """Without it, the type is never bought as spot."""
    flex_start_usd_per_hour: Usd | None = None
    """The default is the on-demand price."""

    @property
    def gpus(self) -> int:
        return self.gpu.count if self.gpu else 0

    @property
    def known_gpu(self) -> TypeGpu | None:
        """Its GPUs, with what the catalogue leaves out taken from the table of products."""
        if (gpu := self.gpu) is None:
            return None
        vendor = built_in_vendors().get(gpu.vendor or vendor_of(gpu.model))
        if not (product := vendor.product(gpu.model, self.name) if vendor else None):
            return gpu
        island = gpu.per_nvlink_island or (gpu.count if product.nvlink else None)
        memory_bytes = gpu.memory_bytes or product.memory_bytes
        return gpu.model_copy(update={"per_nvlink_island": island, "memory_bytes": memory_bytes})

    @property
    def quota_family(self) -> str:
        return self.family or self.name.replace("-", ".").split(".")[0]


class Growth(Model):
    """How a pool grows and shrinks."""

    types: Names = Field(("*",), min_length=1)
    """Names from the catalogue, in which `*` stands for anything."""
    min_machines: int = Field(0, alias="min", ge=0)
    """Kept even when idle."""
    max_machines: int = Field(alias="max", ge=0, le=100_000)
    """A boundary, not a target."""
    capacity: Capacities = Field(("reserved", "on_demand"), min_length=1)
    """The capacity types that may be bought."""
    zones: Names = ()
    """In order of preference. With none, the cloud chooses."""
    disk_bytes: Bytes = Field(200 * GIB, alias="disk")
    """Of each machine. The system, images and scratch share it."""
    idle_ms: Duration = Field(10 * MINUTE_MS, alias="idle")
    """How long an idle machine is kept."""
    lease_ms: Period = Field(7 * DAY_MS, alias="lease")
    """How long a flex-start machine lives."""
    prove_first: Annotated[bool, Since(2)] = False
    """Buy one machine of each new kind, and see it work, before buying more."""
    cuda: Version | None = None
    """The CUDA level of the driver that its machines start with."""
    driver: Version | None = None
    """That driver's version."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min_machines > self.max_machines:
            raise ValueError(f"min ({self.min_machines}) is above max ({self.max_machines})")
        return self

    def lists(self, machine_type: MachineType) -> bool:
        return matches(machine_type.name, self.types)


class AccountQuota(Model):
    """One quota of the cloud account, in its own unit."""

    name: str
    """For messages, such as `G on-demand`."""
    vcpus: int | None = Field(None, ge=0)
    """The limit, if it counts vCPUs."""
    gpus: int | None = Field(None, ge=0)
    """The limit, if it counts GPUs."""
    families: Names = ("*",)
    """The machine families that it counts, such as `g*`."""
    models: Names = ("*",)
    """The GPU models that it counts."""
    capacity: Capacities = ("spot", "flex_start", "on_demand")
    """The capacity types that it counts."""

    @model_validator(mode="after")
    def _has_one_unit(self) -> Self:
        if (self.vcpus is None) == (self.gpus is None):
            raise ValueError("a quota has either `vcpus` or `gpus`")
        return self

    @property
    def limit(self) -> int:
        return self.vcpus or self.gpus or 0

    @property
    def unit(self) -> Literal["vCPUs", "GPUs"]:
        return "GPUs" if self.vcpus is None else "vCPUs"

    def taken_by(self, machine_type: MachineType, capacity: Capacity) -> int:
        model = machine_type.gpu.model if machine_type.gpu else ""
        counted = matches(machine_type.quota_family, self.families) and matches(model, self.models)
        if not counted or capacity not in self.capacity:
            return 0
        return machine_type.gpus if self.vcpus is None else machine_type.vcpus


class CloudReservation(Model):
    """Machines that are paid for whether or not they run."""

    name: str
    """The cloud's name or id for it."""
    type: str
    """From the catalogue."""
    count: int = Field(ge=1)
    """Of machines."""
    zone: str = ""
    """Where they are."""
    starts_ms: Timestamp | None = Field(None, alias="starts")
    """From when they can be had."""
    ends_ms: Timestamp | None = Field(None, alias="ends")
    """When the cloud takes them back."""
    usd_per_hour: Usd | None = None
    """Of one machine, for the meter. The default is the on-demand price."""


class Share(Model):
    """A part of each machine that jobs cannot have."""

    cpu_milli: Millicores | None = Field(None, alias="cpu")
    """Of its vCPUs."""
    memory_bytes: Bytes | None = Field(None, alias="memory")
    """Of its memory."""
    disk_bytes: Bytes | None = Field(None, alias="disk")
    """Of its disk."""


class Shortage(Model):
    """A time in which the simulated cloud has few or no machines of a kind."""

    types: Names = ("*",)
    """Of machine."""
    zones: Names = ("*",)
    """Where."""
    capacity: Capacities = ("spot", "flex_start", "on_demand")
    """The capacity types that are short."""
    stock: int = Field(0, ge=0)
    """How many such machines it can run at once."""
    from_ms: Duration = Field(0, alias="from")
    """Since the operator's file was applied."""
    until_ms: Duration | None = Field(None, alias="until")
    """Since the operator's file was applied."""


class SimulatedCloudConfig(Model):
    answer_ms: Duration = Field(SECOND_MS, alias="answer")
    """From a request to its answer."""
    boot_ms: Duration = Field(90 * SECOND_MS, alias="boot")
    """From launch until the node joins."""
    flex_start_queue_ms: Duration = Field(10 * MINUTE_MS, alias="flex_start_queue")
    """The least that a flex-start request is queued."""
    spot_life_ms: Period | None = Field(None, alias="spot_life")
    """The mean time until a spot machine gets notice. Without it none does."""
    notice_ms: Duration = Field(2 * MINUTE_MS, alias="notice")
    """From a spot notice until the machine is gone."""
    shortages: tuple[Shortage, ...] = ()
    """Its stock-outs."""
    quotas: tuple[AccountQuota, ...] = ()
    """Quotas that it enforces and the provisioner has not been told of."""
    seed: int = 0
    """For interruptions."""


class NodeClass(Model):
    group: str = "karpenter.k8s.aws"
    """Its API group."""
    kind: str = "EC2NodeClass"
    """Its kind."""
    name: str = "default"
    """Its name."""


class KarpenterConfig(Model):
    node_class: NodeClass = NodeClass()
    """What each NodeClaim refers to."""
    node_classes: dict[str, NodeClass] = Field(default_factory=dict)
    """By pool, for those that differ."""
    node_pool: str | None = None
    """The NodePool that claims are labelled with."""
    reservation_label: str = "karpenter.k8s.aws/capacity-reservation-id"
    """The requirement that selects a reservation."""


class ProvisioningRequestConfig(Model):
    namespace: str = "fabric"
    """Where the requests and their pod templates are made."""
    class_name: str = Field("best-effort-atomic-scale-up.autoscaling.x-k8s.io", alias="class")
    """For all but flex-start."""
    flex_start_class: str = "queued-provisioning.gke.io"
    """For flex-start."""
    selectors: dict[Capacity, dict[str, str]] = Field(default_factory=dict)
    """The node labels that select each capacity type, such as `spot: {cloud.google.com/gke-spot: "true"}`."""
    reservation_label: str = "cloud.google.com/reservation-name"
    """The node label that selects a reservation."""


class Cloud(Model):
    provider: Provider = "simulated"
    """Who is asked for machines."""
    catalogue: tuple[MachineType, ...] = ()
    """The machine types: a list, or the path of a CSV file."""
    max_usd_per_hour: Usd | None = None
    """The most that all bought machines may cost together. Reservations are already paid and do not count."""
    quotas: tuple[AccountQuota, ...] = ()
    """The account's quotas, less what others use of them."""
    reservations: tuple[CloudReservation, ...] = ()
    """Used before anything else is bought."""
    overhead: Share = Share()
    """What the system keeps. What is left out follows the kubelet's usual reservations."""
    daemons: Share = Share()
    """What the pods that run on every node request."""
    image_expansion: float = Field(2.5, ge=1, le=100)
    """An image's size on disk, over its compressed size."""
    batch_ms: Duration = Field(SECOND_MS, alias="batch")
    """How long demand gathers before it is packed."""
    stock_out_memory_ms: Period = Field(3 * MINUTE_MS, alias="stock_out_memory")
    """How long a refused type, zone and capacity type is left alone."""
    join_timeout_ms: Period = Field(15 * MINUTE_MS, alias="join_timeout")
    """For a launched machine to join with its GPUs."""
    gather_timeout_ms: Period = Field(2 * HOUR_MS, alias="gather_timeout")
    """For all of a job's machines to be launched, before those that have come are given back."""
    overtake_ms: Duration = Field(HOUR_MS, alias="overtake")
    """How long newer jobs may use headroom that is too small for an older one."""
    simulated: SimulatedCloudConfig = SimulatedCloudConfig()
    """How the simulated cloud behaves."""
    karpenter: KarpenterConfig = KarpenterConfig()
    """For that provider."""
    provisioning_request: ProvisioningRequestConfig = ProvisioningRequestConfig()
    """For that provider."""

    @model_validator(mode="after")
    def _names_are_sound(self) -> Self:
        for what, named in (
            ("type", self.catalogue),
            ("quota", self.quotas),
            ("reservation", self.reservations),
        ):
            seen: set[str] = set()
            for each in named:
                if each.name in seen:
                    raise ValueError(f"there is more than one {what} called '{each.name}': rename one")
                seen.add(each.name)
        types = {each.name for each in self.catalogue}
        for reservation in self.reservations:
            if reservation.type not in types:
                raise ValueError(f"reservation '{reservation.name}' has a type that the catalogue lacks")
        return self


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
