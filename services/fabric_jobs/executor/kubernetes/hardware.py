"""A node's GPUs and network cards, and what its labels and the operator's file say of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from fabric_jobs.capacity.offers import TYPE_LABEL
from fabric_jobs.kube import Object
from fabric_schemas.accelerators import Product, Vendor
from fabric_schemas.config import Config
from fabric_schemas.config.cloud import TypeGpu
from fabric_schemas.config.pools import MachineGpu, Pool
from fabric_schemas.node import Device, Nic
from fabric_schemas.units import GIB, MIB

NVLINK_LABEL = "fabric.dev/nvlink"
UNKNOWN_MODEL = "unknown"

Address = tuple[str, str, str]
"""A DRA device's driver, pool and name."""


@dataclass
class Hardware:
    gpus: list[Device] = field(default_factory=list)
    nics: dict[Address, Nic] = field(default_factory=dict)
    cuda: str | None = None
    driver: str | None = None
    gpu_at: dict[Address, str] = field(default_factory=dict)
    """The id of the card that each DRA device is, or is a part of."""
    tainted: set[str] = field(default_factory=set)
    """The ids of cards that their driver has withdrawn."""


class Description:
    """What is said of a node's cards by others than their driver: its labels, the file and the table."""

    def __init__(self, node: Object, pool: Pool, config: Config) -> None:
        metadata = node["metadata"]
        self._labels: dict[str, str] = metadata.get("annotations", {}) | metadata.get("labels", {})
        self._machine_type = self._labels.get(TYPE_LABEL, "")
        listed = (each.gpu for each in config.cloud.catalogue if each.name == self._machine_type)
        of_pool = pool.machine.gpu if pool.machine else None
        self.declared: TypeGpu | MachineGpu | None = next(listed, None) or of_pool

    def first(self, labels: Iterable[str]) -> str | None:
        return next(filter(None, map(self._labels.get, labels)), None)

    def model(self, vendor: Vendor) -> str:
        """A cloud's label gives way to the catalogue, so that a node is called what it was bought as."""
        discovered, *of_clouds = vendor.model_labels or [""]
        product = self.product(vendor, "")
        return (
            self.first([discovered])
            or (self.declared and self.declared.model)
            or self.first(of_clouds)
            or (product.models[0] if product else UNKNOWN_MODEL)
        )

    def product(self, vendor: Vendor, model: str) -> Product | None:
        return vendor.product(model, self._machine_type)

    def labelled_bytes(self, labels: Iterable[str]) -> int:
        size = re.fullmatch(r"([0-9]{1,9})(G?)", self.first(labels) or "")
        return int(size[1]) * (GIB if size[2] else MIB) if size else 0

    def usual_bytes(self, vendor: Vendor, model: str) -> int:
        """The memory of a card that does not report its own."""
        product, named = self.product(vendor, model), re.search(r"([0-9]{1,4})GB", model, re.IGNORECASE)
        return (
            (self.declared.memory_bytes if self.declared else 0)
            or (product.memory_bytes if product else 0)
            or (int(named[1]) * GIB if named else 0)
        )

    def island(self, vendor: Vendor, model: str, index: int | None = None) -> str | None:
        """No driver says which cards NVLink joins. Without an `index`, it joins all or none."""
        if stated := self._labels.get(NVLINK_LABEL):
            return "all" if stated.lower() == "true" else None
        if self.declared and (size := self.declared.per_nvlink_island):
            if size >= self.declared.count:
                return "all"
            return None if index is None else f"nvlink{index // size}"
        product = self.product(vendor, model)
        return "all" if self.first(vendor.nvlink_labels) or (product and product.nvlink) else None
