"""How a pod asks for the devices of its slot."""

import math
from dataclasses import dataclass, field

from fabric_jobs.executor.kubernetes.cards import is_counted
from fabric_jobs.executor.kubernetes.device_plugins import resource_for
from fabric_jobs.executor.kubernetes.pod.layout import APPLICATION
from fabric_jobs.executor.kubernetes.resource_claims import cards_of, nic_claim, resource_claim
from fabric_jobs.kube import Object
from fabric_schemas.accelerators import Vendor
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.node import NVIDIA, Device, Node
from fabric_schemas.units import MIB

_FRACTION = f"nvidia.com/container.{APPLICATION}"


@dataclass(frozen=True)
class DeviceAsk:
    claim: Object | None = None
    """The `devices` of a ResourceClaim."""
    limits: dict[str, int] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    runtime_class: str | None = None


def ask_for_devices(claim: Claim, slot: Slot, node: Node, config: KubernetesConfig) -> DeviceAsk:
    if not slot.devices:
        return DeviceAsk()
    card = next(iter(cards_of(slot, node) or node.gpus), Device(model=""))
    runtime_class = config.runtime_class_of(node.pool)
    by_annotation = config.mechanism_of(node.pool) == "fractioning" and card.vendor == NVIDIA
    if card.consumable:
        # The claim books the memory, and the annotations hold the container to it.
        fence = _fraction(slot, node) if slot.gpu_limit_bytes else {}
        return DeviceAsk(resource_claim(claim, config, slot, node), {}, fence, runtime_class)
    if slot.gpu_limit_bytes or (by_annotation and not slot.mig_profile):
        # A card that is shared cannot be claimed, so nothing but the slot ties network cards to it.
        return DeviceAsk(nic_claim(config, slot, node), {}, _fraction(slot, node), runtime_class)
    if not is_counted(card):
        return DeviceAsk(resource_claim(claim, config, slot, node), runtime_class=runtime_class)
    resource = resource_for(card, config.vendors.get(card.vendor) or Vendor(), slot.mig_profile)
    return DeviceAsk(limits={resource: len(slot.devices)}, runtime_class=runtime_class)


def _fraction(slot: Slot, node: Node) -> dict[str, str]:
    """The annotations from which gpu-fractioning gives a container its cards and its limit."""
    cards = {index: node.gpus[index] for index in slot.devices if index < len(node.gpus)}
    limit_bytes = slot.gpu_limit_bytes or min((card.memory_bytes for card in cards.values()), default=0)
    limit = f"{math.ceil(limit_bytes / MIB)}Mi"
    return {
        f"{_FRACTION}.gpus.devices": ",".join(card.uuid or str(index) for index, card in cards.items()),
        f"{_FRACTION}.gpu-memory.request": limit,
        f"{_FRACTION}.gpu-memory.limit": limit,
    }
