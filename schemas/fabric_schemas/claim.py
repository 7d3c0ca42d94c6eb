"""What one replica needs, and what it is given. Every service speaks of capacity in these terms."""

import re
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import Field

from fabric_schemas.model import Model, Since

WHOLE_GPU = 1000
NODE_LABEL = "fabric.dev/node"
"""Every node has this label, with its name."""


class Claim(Model):
    """The hard requirements of one replica. Equal claims hash alike, so they can key a cache."""

    cpu_milli: int = 0
    memory_bytes: int = 0
    scratch_bytes: int = 0
    gpu_milli: int = 0
    """Whole GPUs, or below 1000 a slice of one."""
    gpu_models: tuple[str, ...] = ()
    gpu_model_bytes: tuple[tuple[str, int], ...] = ()
    """For some of those models, the least memory that a whole card must report to count as one."""
    gpu_memory_bytes: int = 0
    """The least that each GPU must report; for a slice, the least that the slice must hold."""
    slice_bytes: int = 0
    """A slice of one GPU, sized by its memory."""
    mig_profile: str | None = None
    gpu_limit_bytes: int = 0
    """A fence probe's limit, which is set whether or not the node is known to enforce it."""
    nic: Literal["pcie_root", "numa"] | None = None
    """What each of its GPUs shares with one of its network cards."""
    nvlink: bool = False
    """All of its GPUs on one NVLink island."""
    arch: str | None = None
    cuda: str | None = None
    driver: str | None = None
    node_labels: tuple[tuple[str, str], ...] = ()
    tolerations: tuple[str, ...] = ()
    """`key` tolerates a taint of that key with any value, and `key=value` only that one."""
    nic_count: Annotated[int, Since(2)] = 1
    """With `nic`: how many network cards it has to itself. Its GPUs are divided evenly among them."""
    gpu_vendor: Annotated[str | None, Since(2)] = None
    extended: Annotated[tuple[tuple[str, int], ...], Since(2)] = ()
    """Extended resources, in order of name. Huge pages are in bytes."""

    @property
    def is_slice(self) -> bool:
        """Whether it asks for a part of one GPU, without naming a MIG profile."""
        return not self.mig_profile and (self.slice_bytes > 0 or 0 < self.gpu_milli < WHOLE_GPU)

    @property
    def gpu_count(self) -> int:
        """How many cards it touches."""
        return 1 if self.mig_profile or self.is_slice else self.gpu_milli // WHOLE_GPU


class Topology(Model):
    """Where a gang's replicas stand, in the operator's levels."""

    within: str | None = None
    prefer: str | None = None
    one_per_node: bool = False


class Slot(Model):
    """Where one replica runs. Its CPU, memory, scratch and extended resources are those of its claim."""

    node: str
    devices: tuple[int, ...] = ()
    device_milli: int = WHOLE_GPU
    """How much of each of those devices it holds."""
    gpu_limit_bytes: int = 0
    """The GPU memory that software must hold it to. Zero for whole GPUs and MIG instances."""
    mig_profile: str | None = None
    mig_position: int | None = None
    """The instance's first memory slice, or on a card with fixed instances its index among them."""
    nic: int | None = None
    """By its position in the node's `nics`."""
    more_nics: tuple[int, ...] = ()
    claim: Claim | None = Field(default=None, exclude_if=lambda claim: claim is None)
    """Its replica's, if that is not the job's main claim."""

    @property
    def nics(self) -> tuple[int, ...]:
        return () if self.nic is None else (self.nic, *self.more_nics)

    @property
    def gpu_milli(self) -> int:
        return len(self.devices) * self.device_milli


@lru_cache(maxsize=4096)
def model_matches(wanted: str, product: str) -> bool:
    """`a100` and `A100-80GB` both name `NVIDIA A100-SXM4-80GB`. `A10` does not."""
    return _words(wanted) <= _words(product) | {"nvidia"}


def _words(name: str) -> set[str]:
    return set(re.split(r"[\s_-]+", name.strip().lower()))
