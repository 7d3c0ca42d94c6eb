"""How a pod asks for the devices of its slot."""

import json
import math
import re
from dataclasses import dataclass, field

from fabric_jobs.executor.kubernetes.hardware import GPU_DRIVER, GPU_RESOURCE, PCIE_ROOT, mig_resource
from fabric_jobs.executor.kubernetes.pod.layout import APPLICATION
from fabric_jobs.kube import Object
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.node import Node
from fabric_schemas.units import MIB

GPU_CLASS, MIG_CLASS = "gpu.nvidia.com", "mig.nvidia.com"

_FRACTION = f"nvidia.com/container.{APPLICATION}"
_GPU = f'device.attributes["{GPU_DRIVER}"]'
_BETWEEN_WORDS = r"[\s_-]"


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
    mechanism = config.mechanism_of(node.pool)
    runtime_class = config.runtime_class_of(node.pool)
    if slot.gpu_limit_bytes or (mechanism == "fractioning" and not slot.mig_profile):
        # A card that is shared cannot be claimed, so nothing but the slot ties the network card to it.
        nic = {"requests": [_nic_request(config, slot, node)]} if claim.nic else None
        return DeviceAsk(nic, annotations=_fraction(slot, node), runtime_class=runtime_class)
    if mechanism == "dra":
        return DeviceAsk(resource_claim(claim, config, slot, node), runtime_class=runtime_class)
    resource = mig_resource(slot.mig_profile) if slot.mig_profile else GPU_RESOURCE
    return DeviceAsk(limits={resource: len(slot.devices)}, runtime_class=runtime_class)


def resource_claim(
    claim: Claim, config: KubernetesConfig, slot: Slot | None = None, node: Node | None = None
) -> Object:
    """The claim in DRA's terms, for kube-scheduler to judge. A slot narrows it to that slot's devices."""
    profile = slot.mig_profile if slot else claim.mig_profile
    tests = []
    if claim.gpu_models:
        tests.append(" || ".join(map(_is_model, claim.gpu_models)))
    if memory_bytes := max(claim.gpu_memory_bytes, claim.slice_bytes):
        tests.append(f'device.capacity["{GPU_DRIVER}"].memory.compareTo(quantity("{memory_bytes}")) >= 0')
    if profile:
        tests.append(f"{_GPU}.profile == {json.dumps(profile)}")
    if slot and node and all(uuids := _uuids(slot, node)):
        tests.append(f"{_GPU}.uuid in {json.dumps(uuids)}")
    requests = [_request("gpu", MIG_CLASS if profile else GPU_CLASS, claim.gpu_count, tests)]
    constraints: list[Object] = []
    if claim.nic:
        requests.append(_nic_request(config, slot, node))
        constraints.append(
            {"matchAttribute": PCIE_ROOT if claim.nic == "pcie_root" else config.numa_attribute}
        )
    if claim.nvlink and config.nvlink_attribute:
        constraints.append({"requests": ["gpu"], "matchAttribute": config.nvlink_attribute})
    return {"requests": requests, "constraints": constraints}


def _nic_request(config: KubernetesConfig, slot: Slot | None, node: Node | None) -> Object:
    """A selector cannot name a device, but cards in the same position are as good as each other."""
    position: dict[str, object] = {}
    if slot and node and slot.nic is not None and slot.nic < len(node.nics):
        position = {PCIE_ROOT: node.nics[slot.nic].pcie_root, config.numa_attribute: node.nics[slot.nic].numa}
    tests = [_has(attribute, value) for attribute, value in position.items() if value is not None]
    return _request("nic", config.nic_class, 1, tests)


def _request(name: str, device_class: str, count: int, tests: list[str]) -> Object:
    selectors = [{"cel": {"expression": test}} for test in tests]
    return {
        "name": name,
        "exactly": {"deviceClassName": device_class, "count": count, "selectors": selectors},
    }


def _has(attribute: str, value: object) -> str:
    """To read an attribute that a device lacks would abort the whole allocation."""
    domain, name = attribute.split("/")
    read = f'device.attributes["{domain}"].{name}'
    return f"has({read}) && {read} == {json.dumps(value)}"


def _is_model(model: str) -> str:
    """As `model_matches` has it: each word of the model is a word of the product's name."""
    words = [word for word in re.split(f"{_BETWEEN_WORDS}+", model.strip().lower()) if word != "nvidia"]
    patterns = (f"(?i)(^|{_BETWEEN_WORDS}){re.escape(word)}($|{_BETWEEN_WORDS})" for word in words)
    return " && ".join(f"{_GPU}.productName.matches({json.dumps(pattern)})" for pattern in patterns) or "true"


def _uuids(slot: Slot, node: Node) -> list[str | None]:
    cards = [node.gpus[index] for index in slot.devices if index < len(node.gpus)]
    if slot.mig_profile:
        return [each.uuid for card in cards for each in card.mig_instances[slot.mig_position or 0 :][:1]] or [
            None
        ]
    return [card.uuid for card in cards] or [None]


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
