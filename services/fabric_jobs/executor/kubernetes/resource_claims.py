"""A claim in DRA's terms, for kube-scheduler to judge. A slot narrows it to that slot's devices."""

import json
import re
from collections import Counter

from fabric_jobs.executor.kubernetes.resource_slices import PCIE_ROOT, RDMA
from fabric_jobs.kube import Object
from fabric_schemas.accelerators import DraDriver
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.mig import profiles_of
from fabric_schemas.node import NVIDIA, Device, Nic, Node

_BETWEEN_WORDS = r"[\s_-]"


def resource_claim(
    claim: Claim, config: KubernetesConfig, slot: Slot | None = None, node: Node | None = None
) -> Object:
    """The `devices` of a ResourceClaim."""
    gpus, nics = (cards_of(slot, node), _nics_of(slot, node)) if slot and node else ([], [])
    if gpus:
        places = dict.fromkeys(_place(claim, gpu) for gpu in gpus)
        groups = [
            (
                _gpu_request(claim, config, slot, [gpu for gpu in gpus if _place(claim, gpu) == place]),
                _nic_requests(config, [nic for nic in nics if _place(claim, nic) == place]),
            )
            for place in places
        ]
    else:
        any_nic = [_request(config.nic_class, 1, [])] if claim.nic else []
        groups = [(_gpu_request(claim, config, slot, []), any_nic)] * claim.nic_count
    requests: list[Object] = []
    constraints: list[Object] = []
    for number, (gpu, beside) in enumerate(groups):
        named = [{"name": f"gpu-{number}"} | gpu, *_named(f"nic-{number}", beside)]
        requests += named
        # Few drivers of GPUs publish the NUMA node, and a slot's selectors leave nothing to choose.
        if claim.nic == "pcie_root" or (claim.nic and not gpus):
            attribute = PCIE_ROOT if claim.nic == "pcie_root" else config.numa_attribute
            constraints.append({"requests": [each["name"] for each in named], "matchAttribute": attribute})
    if claim.nvlink and config.nvlink_attribute:
        of_gpus = [f"gpu-{number}" for number in range(len(groups))]
        constraints.append({"requests": of_gpus, "matchAttribute": config.nvlink_attribute})
    return {"requests": requests, "constraints": constraints}


def nic_claim(config: KubernetesConfig, slot: Slot, node: Node) -> Object | None:
    """For a slot whose GPUs are asked for in another way."""
    requests = _named("nic", _nic_requests(config, _nics_of(slot, node)))
    return {"requests": requests} if requests else None


def cards_of(slot: Slot, node: Node) -> list[Device]:
    return [node.gpus[index] for index in slot.devices if index < len(node.gpus)]


def _nics_of(slot: Slot, node: Node) -> list[Nic]:
    return [node.nics[index] for index in slot.nics if index < len(node.nics)]


def _place(claim: Claim, device: Device | Nic) -> object:
    return getattr(device, claim.nic) if claim.nic else None


def _gpu_request(claim: Claim, config: KubernetesConfig, slot: Slot | None, cards: list[Device]) -> Object:
    vendor = config.vendors.get(cards[0].vendor if cards else claim.gpu_vendor or NVIDIA)
    dra = (vendor and vendor.dra) or config.vendors[NVIDIA].dra
    assert dra is not None
    own, profile = f'device.attributes["{dra.driver}"]', slot.mig_profile if slot else claim.mig_profile
    kind = dra.partition_type if profile else dra.card_type
    # A class may hold partitions too, which lack some of the attributes below.
    tests = [f"{own}.type == {json.dumps(kind)}"] if kind else []
    if claim.gpu_models:
        tests.append(
            " || ".join(_is_model(f"{own}.{dra.model_attribute}", each) for each in claim.gpu_models)
        )
    if memory_bytes := max(claim.gpu_memory_bytes, claim.slice_bytes):
        tests.append(f'device.capacity["{dra.driver}"].memory.compareTo(quantity("{memory_bytes}")) >= 0')
    if profile:
        tests.append(f"{own}.{dra.profile_attribute} == {json.dumps(profile)}")
    if slot and cards:
        attribute, ids = _identity(dra, slot, cards)
        tests += [f"{own}.{attribute} in {json.dumps(ids)}"] if all(ids) else []
    device_class = (dra.partition_class if profile else None) or dra.card_class
    request = _request(device_class, len(cards) or claim.gpu_count // claim.nic_count, tests)
    if slot and (sizes := [_consumed_bytes(slot, card) for card in cards if card.consumable]):
        request["exactly"]["capacity"] = {"requests": {"memory": str(min(sizes))}}
    return request


def _identity(dra: DraDriver, slot: Slot, cards: list[Device]) -> tuple[str, list[str | None]]:
    """An instance that is made on demand has no id yet, so its card is named."""
    if not slot.mig_profile:
        return dra.id_attribute, [card.uuid for card in cards]
    if instances := cards[0].mig_instances[slot.mig_position or 0 :]:
        return dra.id_attribute, [instances[0].uuid]
    return dra.parent_attribute, [cards[0].uuid]


def _consumed_bytes(slot: Slot, card: Device) -> int:
    """A whole card or instance is asked for in full, since the default may be nothing."""
    assert card.consumable is not None
    if slot.mig_profile:
        place = slot.mig_profile, slot.mig_position
        return next((each.memory_bytes for each in profiles_of(card) if each[:2] == place), 0)
    # Rounded down: Kubernetes would round up, and the last slice that the ledger has room for would not fit.
    return card.consumable.at_most(slot.gpu_limit_bytes or card.memory_bytes)


def _nic_requests(config: KubernetesConfig, nics: list[Nic]) -> list[Object]:
    """A selector cannot name a device, but cards in the same position are as good as each other."""
    requests = []
    for (root, numa, rdma), count in Counter((nic.pcie_root, nic.numa, nic.rdma) for nic in nics).items():
        position = {PCIE_ROOT: root, config.numa_attribute: numa, RDMA: rdma or None}
        tests = [_has(attribute, value) for attribute, value in position.items() if value is not None]
        requests.append(_request(config.nic_class, count, tests))
    return requests


def _request(device_class: str, count: int, tests: list[str]) -> Object:
    selectors = [{"cel": {"expression": test}} for test in tests]
    return {"exactly": {"deviceClassName": device_class, "count": count, "selectors": selectors}}


def _named(stem: str, requests: list[Object]) -> list[Object]:
    return [{"name": f"{stem}-{number}"} | request for number, request in enumerate(requests)]


def _has(attribute: str, value: object) -> str:
    """To read an attribute that a device lacks would abort the whole allocation."""
    domain, name = attribute.split("/")
    read = f'device.attributes["{domain}"].{name}'
    return f"has({read}) && {read} == {json.dumps(value)}"


def _is_model(product: str, model: str) -> str:
    """As `model_matches` has it: each word of the model is a word of the product's name."""
    words = [word for word in re.split(f"{_BETWEEN_WORDS}+", model.strip().lower()) if word != "nvidia"]
    patterns = (f"(?i)(^|{_BETWEEN_WORDS}){re.escape(word)}($|{_BETWEEN_WORDS})" for word in words)
    return " && ".join(f"{product}.matches({json.dumps(pattern)})" for pattern in patterns) or "true"
