"""What is known of each vendor's GPUs. The facts are data, in `accelerators.toml`."""

import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from typing import Annotated

from pydantic import BeforeValidator, Field

from fabric_schemas.claim import model_matches
from fabric_schemas.files.fields import Text, VariableName, Word, listed, matching
from fabric_schemas.model import Model
from fabric_schemas.node import NVIDIA
from fabric_schemas.units import Bytes

_Words = Annotated[tuple[Word, ...], BeforeValidator(listed)]
_AttributeName = Annotated[Word, matching(r"[A-Za-z_][A-Za-z0-9_]*", "an attribute's name, without a domain")]


class Product(Model):
    models: _Words = Field(min_length=1)
    """It is a card whose name has all the words of one of these."""
    memory_bytes: Bytes = Field(0, alias="memory")
    """For a node that does not say."""
    nvlink: bool = False
    """Whether NVLink, or its like, joins all such cards of a node."""
    machines: _Words = ()
    """The instance types that have it, in which `*` stands for anything."""


class DraDriver(Model):
    """How a DRA driver publishes cards. Each must have the capacity `memory`."""

    driver: Word
    card_class: Word
    """The DeviceClass of whole cards."""
    card_type: Word | None = None
    """The `type` attribute of whole cards, if the driver publishes other things too."""
    partition_class: Word | None = None
    partition_type: Word | None = None
    id_attribute: _AttributeName = "uuid"
    """Text that tells the cards of a node apart."""
    model_attribute: _AttributeName = "productName"
    parent_attribute: _AttributeName = "parentUUID"
    """The id of a partition's card."""
    profile_attribute: _AttributeName = "profile"
    driver_attribute: _AttributeName | None = None
    cuda_attribute: _AttributeName | None = None


class Exporter(Model):
    """The DaemonSet that serves the cards' activity in Prometheus's format, and the names of its series."""

    pod_labels: _Words
    """Its pods have one of these, written `key=value`."""
    port: int = Field(ge=1, le=65535)
    busy_percent: _Words = ()
    busy_ratio: _Words = ()
    memory_mib: _Words = ()
    watts: _Words = ()
    index_label: Word
    """Numbers the cards of a node."""
    id_label: Word | None = None
    """Holds the same id as the DRA driver's `id_attribute`."""


class Vendor(Model):
    """Of each list of labels, the first that a node has counts. An annotation counts as a label."""

    resource: Word | None = None
    """What its device plugin offers. A taint of this name is always tolerated."""
    partition_resource: Word | None = None
    """What the plugin calls partitions of a `{profile}`."""
    other_resources: _Words = ()
    """Other names for its GPUs, which no job may ask for. `*` stands for anything."""
    model_labels: _Words = ()
    memory_labels: _Words = ()
    """Of one card: a number of MiB, or of GiB with a G after it."""
    profile_labels: _Words = ()
    """They say that `resource` counts partitions of this profile."""
    replica_labels: _Words = ()
    """They say how many times the plugin offers each card."""
    nvlink_labels: _Words = ()
    """They say, by being there, that NVLink joins the node's cards."""
    driver_labels: _Words = ()
    cuda_labels: _Words = ()
    image_variables: _Words = ()
    """An image that sets one of these is built for this vendor."""
    hiding_variables: dict[VariableName, Text] = {}
    """For containers that are to see no GPU."""
    dra: DraDriver | None = None
    exporter: Exporter | None = None
    products: tuple[Product, ...] = ()

    def product(self, model: str, machine_type: str = "") -> Product | None:
        """An instance type says more than a cloud's name for a card: Azure calls three products `A100`."""
        machine = machine_type.lower()
        by_machine = (p for p in self.products if any(fnmatchcase(machine, m.lower()) for m in p.machines))
        by_model = (p for p in self.products if any(model_matches(name, model) for name in p.models))
        return next(by_machine, None) or next(by_model, None)

    def counts_gpus(self, resource: str) -> bool:
        """Whether a node's resource of this name is its GPUs, in whole or in part."""
        partitions = self.partition_resource and self.partition_resource.replace("{profile}", "*")
        patterns = filter(None, (self.resource, partitions, *self.other_resources))
        return any(fnmatchcase(resource, pattern) for pattern in patterns)

    def amended(self, by: "Vendor") -> "Vendor":
        """Lists are put before ours, and anything else takes the place of ours."""
        changes = {
            name: (*value, *getattr(self, name)) if isinstance(value, tuple) else value
            for name, value in by
            if value
        }
        return self.model_copy(update=changes)


@cache
def built_in_vendors() -> Mapping[str, Vendor]:
    table = tomllib.loads(files(__package__).joinpath("accelerators.toml").read_text())
    return {name: Vendor.model_validate(entry) for name, entry in table.items()}


@lru_cache(maxsize=1024)
def vendor_of(model: str) -> str:
    """Who makes a card of this name. NVIDIA does, unless the table says otherwise."""
    others = (name for name, vendor in built_in_vendors().items() if name != NVIDIA and vendor.product(model))
    return next(others, NVIDIA)
