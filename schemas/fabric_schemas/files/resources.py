"""The parts of a job file that say what hardware it needs."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fabric_schemas.extended import ExtendedAmounts
from fabric_schemas.files.fields import Section, Version, Word, matching
from fabric_schemas.files.gpu_notation import alternatives, as_keys, names_models
from fabric_schemas.model import empty_mapping
from fabric_schemas.units import Bytes, GpuMilli, Millicores, format_gpu

MAX_GPUS_PER_REPLICA = 1024

_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}


def _positive(amount: int) -> int:
    if amount <= 0:
        raise ValueError("must be more than zero; leave it out for the default")
    return amount


def _whole_or_slice(gpu_milli: int) -> int:
    if gpu_milli > MAX_GPUS_PER_REPLICA * 1000:
        raise ValueError(f"at most {MAX_GPUS_PER_REPLICA} GPUs for each replica")
    if gpu_milli > 1000 and gpu_milli % 1000:
        whole = gpu_milli // 1000
        raise ValueError(
            f"{format_gpu(gpu_milli)} is neither whole GPUs nor a slice of one: "
            f"write {whole}, {whole + 1} or a number below 1"
        )
    return gpu_milli


def _architecture(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = value.lower().removeprefix("linux/")
    return _ARCHITECTURES.get(name, name)


def _or_more(unit: str = "") -> BeforeValidator:
    """SkyPilot's `32+` asks for at least so much, as every need here does. Its sizes are in Gi."""

    def without_plus(value: Any) -> Any:
        if not isinstance(value, str) or not value.endswith("+"):
            return value
        amount = value.removesuffix("+").rstrip()
        return amount + unit if amount[-1:].isdigit() else amount

    return BeforeValidator(without_plus)


Positive = AfterValidator(_positive)
_LeastBytes = Annotated[Bytes, _or_more("Gi")]
Architecture = Annotated[Literal["amd64", "arm64"], BeforeValidator(_architecture)]
GpuCount = Annotated[GpuMilli, _or_more(), AfterValidator(_whole_or_slice)]
MigProfile = Annotated[
    Word, matching(r"[0-9]g\.[0-9]{1,3}gb(\+me)?", "a MIG profile such as 1g.10gb", str.lower)
]
VendorName = Annotated[Word, matching(r"[a-z][a-z0-9-]{0,31}", "a vendor such as nvidia or amd", str.lower)]


class Gpu(Section):
    count_milli: GpuCount | None = Field(None, alias="count")
    """Whole GPUs, or below 1 a slice of one. The default is 1."""
    models: Annotated[tuple[Word, ...], BeforeValidator(alternatives), Field(max_length=32)] = ()
    """Any of these will do."""
    vendor: VendorName | None = None
    """The default follows from the image, the CUDA version and the models."""
    memory_bytes: Annotated[_LeastBytes, Positive] | None = Field(None, alias="memory")
    """The least that each GPU must report; for a slice, the least that the slice must hold."""
    slice_bytes: Annotated[_LeastBytes, Positive] | None = Field(None, alias="slice")
    """A slice of one GPU, sized by its memory instead of by `count`."""
    mig: MigProfile | None = None
    """One MIG instance of this profile."""
    nic: Literal["pcie_root", "numa"] | None = None
    """For each GPU, a network card on its PCIe root or NUMA node. They share, if no pool has so many."""
    nvlink: bool = False
    """All of a replica's GPUs on one NVLink island."""

    @staticmethod
    def is_shorthand(given: dict[Any, Any]) -> bool:
        return names_models(given)

    @model_validator(mode="after")
    def _one_amount(self) -> Self:
        if self.slice_bytes and (self.count_milli is not None or self.mig):
            raise ValueError("`slice` is an amount by itself: leave out `count` and `mig`")
        if self.mig and self.count_milli not in (None, 1000):
            raise ValueError("`mig` asks for one instance: leave out `count`")
        demands = self.models, self.vendor, self.memory_bytes, self.nic, self.nvlink
        if self.count_milli == 0 and any(demands):
            raise ValueError("a count of 0 asks for no GPU, so nothing else can be asked of it")
        return self


_CountByModel = Annotated[
    dict[str, float | str | None], Field(json_schema_extra={"propertyNames": {"pattern": "[0-9]"}})
]
_GpuAsWritten = Gpu | float | str | list[str] | _CountByModel


class Resources(Section):
    """What each replica needs. Every one is a hard requirement."""

    gpu: Annotated[Gpu | None, BeforeValidator(as_keys, json_schema_input_type=_GpuAsWritten)] = None
    cpu_milli: Annotated[Millicores, _or_more(), Positive] | None = Field(None, alias="cpu")
    memory_bytes: Annotated[_LeastBytes, Positive] | None = Field(None, alias="memory")
    scratch_bytes: _LeastBytes | None = Field(None, alias="scratch")
    """Local disk for the source, downloaded inputs, working files and outputs."""
    extended: ExtendedAmounts = empty_mapping()
    """Whatever else nodes offer, such as `{vpc.amazonaws.com/efa: 32, hugepages-2Mi: 5Gi}`."""


class Runtime(Section):
    arch: Architecture | None = None
    cuda: Version | None = None
    """The least CUDA version that the node's driver must support."""
    driver: Version | None = None
    """The least NVIDIA driver version."""


class Topology(Section):
    """Where a gang's replicas stand, in the operator's levels such as `host`, `rack` or `zone`."""

    within: Word | None = None
    """All in one domain of this level, or the job waits."""
    prefer: Word | None = None
    """All in one domain of this level, if one has room."""
    one_per_node: bool = False
    """No two replicas on one node. Other jobs may still share those nodes."""
