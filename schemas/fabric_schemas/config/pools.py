"""Pools: groups of like nodes, and the hierarchy that they stand in."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fabric_schemas.accelerators import vendor_of
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.cloud import Growth
from fabric_schemas.extended import ExtendedAmounts
from fabric_schemas.files.fields import Count, Text, Version, Word, listed, matching
from fabric_schemas.files.resources import Architecture, Positive, VendorName
from fabric_schemas.mig import profiles_of
from fabric_schemas.model import Model, Since
from fabric_schemas.node import Device, Nic, Node
from fabric_schemas.units import DAY_MS, MINUTE_MS, Bytes, Duration, GpuMilli, Millicores

HOST = "host"
"""The tightest level, which every hierarchy has."""

PoolName = Annotated[
    Word, matching(r"[a-z0-9][a-z0-9._-]{0,49}", "a pool's name (up to 50 letters, digits, '-._')", str.lower)
]
Taint = Annotated[Word, matching(r"[\w./-]+(=[\w.-]+)?", "a taint such as `reserved` or `team=vision`")]
_Several = Annotated[Count, Field(ge=1)]


class Level(Model):
    name: Word
    """As jobs write it in `topology`."""
    label: Word
    """The node label that names a node's domain. The default is the level's name."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        value = {"name": value} if isinstance(value, str) else value
        return {"label": value.get("name"), **value} if isinstance(value, dict) else value


def _above_host(levels: tuple[Level, ...]) -> tuple[Level, ...]:
    names = [level.name for level in levels]
    if len(set(names)) < len(names) or HOST in names[1:]:
        raise ValueError("list each level once, from the tightest to the widest")
    return tuple(level for level in levels if level.name != HOST)


def _size_or_name(value: object) -> object:
    if isinstance(value, bool) or not (
        (isinstance(value, int) and value > 0) or (isinstance(value, str) and value)
    ):
        raise ValueError("write how many nodes make one domain (at least 1), or the name of the domain")
    return value


Levels = Annotated[tuple[Level, ...], BeforeValidator(listed), AfterValidator(_above_host)]
DEFAULT_LEVELS = (
    Level(name="rack", label="rack"),
    Level(name="block", label="block"),
    Level(name="zone", label="topology.kubernetes.io/zone"),
)


class MachineGpu(Model):
    model: Word
    """Such as `A100`."""
    vendor: Annotated[VendorName | None, Since(2)] = None
    """The default follows from the model."""
    count: Count = Field(1, ge=1, le=1024)
    """Cards in each machine."""
    memory_bytes: Bytes = Field(0, alias="memory")
    """Of each card, as it reports it."""
    per_nvlink_island: _Several | None = None
    """How many neighbouring cards NVLink joins."""
    per_pcie_root: _Several | None = None
    """How many neighbouring cards share a PCIe root."""
    per_numa_node: _Several | None = None
    """How many neighbouring cards share a NUMA node."""
    mig: bool = False
    """The cards are in MIG mode, and are partitioned on demand."""

    @model_validator(mode="after")
    def _can_be_partitioned(self) -> Self:
        if self.mig and not profiles_of(self.device(0)):
            raise ValueError(
                "no MIG profiles are known for this model and memory: correct them, or drop `mig`"
            )
        return self

    def device(self, index: int) -> Device:
        return Device(
            model=self.model,
            memory_bytes=self.memory_bytes,
            pcie_root=f"pci{index // self.per_pcie_root}" if self.per_pcie_root else None,
            numa=index // self.per_numa_node if self.per_numa_node else None,
            nvlink_island=f"nvlink{index // self.per_nvlink_island}" if self.per_nvlink_island else None,
            mig=self.mig,
            vendor=self.vendor or vendor_of(self.model),
        )


class Machine(Model):
    cpu_milli: Annotated[Millicores, Positive] = Field(alias="cpu")
    """Cores."""
    memory_bytes: Annotated[Bytes, Positive] = Field(alias="memory")
    """Main memory."""
    disk_bytes: Bytes = Field(0, alias="disk")
    """Local disk, for jobs' scratch."""
    gpu: MachineGpu | None = None
    """Its GPUs, all alike."""
    nics: Count = Field(0, ge=0, le=1024)
    """Network cards that jobs can claim, spread evenly beside the GPUs."""
    extended: Annotated[ExtendedAmounts, Since(2)] = {}
    """Its extended resources, such as `{rdma/ib: 8}`."""
    arch: Architecture = "amd64"
    """Of its processor."""
    cuda: Version | None = None
    """The newest CUDA that its driver supports."""
    driver: Version | None = None
    """The NVIDIA driver's version."""
    stack: dict[str, Text] = {}
    """The versions that the fence audit reads, for nodes that cannot report their own."""

    def as_node(self, name: str, pool: str) -> Node:
        gpus = tuple(map(self.gpu.device, range(self.gpu.count))) if self.gpu else ()
        beside = [gpus[index * len(gpus) // self.nics] for index in range(self.nics if gpus else 0)]
        return Node(
            name=name,
            pool=pool,
            cpu_milli=self.cpu_milli,
            memory_bytes=self.memory_bytes,
            scratch_bytes=self.disk_bytes,
            gpus=gpus,
            nics=tuple(
                Nic(name=f"nic{index}", pcie_root=gpu.pcie_root, numa=gpu.numa)
                for index, gpu in enumerate(beside)
            ),
            arch=self.arch,
            cuda=self.cuda,
            driver=self.driver,
            stack=self.stack,
            extended=self.extended,
        )


class Slices(Model):
    """How a pool's GPUs are shared in software. Nothing here can stand in for the audit or the probe."""

    share: bool = True
    """Whether its nodes are probed, and share their GPUs once they pass."""
    min_milli: Annotated[GpuMilli, Positive] = Field(10, alias="min")
    """The smallest slice, as a part of one GPU."""
    step_milli: Annotated[GpuMilli, Positive] = Field(1, alias="step")
    """A slice is rounded up to `min` plus a whole number of these."""
    meter_unfenced: Literal["slice", "whole"] = "slice"
    """What a slice is metered for when it is given a whole GPU for want of a fence."""
    evidence_lasts_ms: Duration = Field(7 * DAY_MS, alias="evidence_lasts")
    """How long a probe's result counts."""
    minimums: dict[str, Version] = {}
    """Least versions, by key of a node's stack, on top of those that the audit always demands."""
    probe_image: Word | None = None
    """An image with `python3`, for the probe on Kubernetes."""

    def __hash__(self) -> int:
        return hash((self.min_milli, self.step_milli))  # it keys the shapes, and a dict has no hash

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if max(self.min_milli, self.step_milli) >= WHOLE_GPU:
            raise ValueError("`min` and `step` are parts of one GPU: write a number below 1, such as 0.25")
        if self.evidence_lasts_ms < MINUTE_MS:
            raise ValueError("`evidence_lasts` must be at least 1m, or probes would never stop")
        return self


class Pool(Model):
    name: PoolName
    """Its declared nodes are called `<name>-1`, `<name>-2` and so on."""
    nodes: Count = Field(1, ge=0, le=100_000)
    """How many nodes of `machine` it has."""
    machine: Machine | None = None
    """The shape of its nodes. On Kubernetes the nodes report their own."""
    grow: Growth | None = None
    """Makes it a pool whose machines are bought as jobs need them."""
    on_demand: bool = False
    """Overflow: used only when nothing else has room, and only by teams that are allowed it."""
    work: Literal["any", "single_node", "multi_node"] = "any"
    """Keeps single-node and multi-node work apart."""
    region: Word | None = None
    """Where it is, to match `data_regions`."""
    labels: dict[str, Text] = {}
    """Added to those of each of its nodes."""
    taints: Annotated[tuple[Taint, ...], BeforeValidator(listed)] = ()
    """Only jobs that tolerate all of these run here."""
    topology: dict[str, Annotated[int | str, BeforeValidator(_size_or_name)]] = {}
    """By level, how many declared nodes make one domain (`rack: 4`), or the domain that all are in."""
    slices: Slices = Slices()
    """How its GPUs are shared."""
    usd_per_hour: float | None = Field(None, ge=0, allow_inf_nan=False)
    """What one of its fixed nodes costs, for the meter."""

    @model_validator(mode="after")
    def _fixed_or_growing(self) -> Self:
        if self.grow and self.machine:
            raise ValueError("a pool has either fixed nodes of one `machine`, or `grow`: make two pools")
        return self

    def declared_nodes(self, levels: tuple[Level, ...] = DEFAULT_LEVELS) -> list[Node]:
        """Its fixed nodes, as stand-ins."""
        if self.machine is None:
            return []
        shape = self.dress(self.machine.as_node(self.name, self.name))
        label_of = {level.name: level.label for level in levels}
        nodes = []
        for index in range(self.nodes):
            domains = {
                label_of.get(level, level): (
                    f"{self.name}-{level}-{index // size + 1}" if isinstance(size, int) else size
                )
                for level, size in self.topology.items()
            }
            own = {"name": f"{self.name}-{index + 1}", "labels": shape.labels | domains, "stand_in": True}
            nodes.append(shape.model_copy(update=own))
        return nodes

    def dress(self, node: Node) -> Node:
        """The node with this pool's labels and taints."""
        taints = tuple(dict.fromkeys((*node.taints, *self.taints)))
        return node.model_copy(update={"labels": self.labels | node.labels, "taints": taints})
