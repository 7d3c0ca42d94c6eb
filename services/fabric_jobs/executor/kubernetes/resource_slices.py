"""A node's GPUs and network cards as DRA drivers publish them."""

import re
from collections import Counter
from typing import Any, NamedTuple

from fabric_jobs.executor.kubernetes.hardware import UNKNOWN_MODEL, Address, Description, Hardware
from fabric_jobs.kube import Object
from fabric_schemas.accelerators import DraDriver, Vendor
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.node import ConsumableMemory, Device, MigChoice, MigInstance, Nic
from fabric_schemas.units import parse_kubernetes_quantity

PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
RDMA = "dra.net/rdma"

_STANDARD_NUMA = "resource.kubernetes.io/numaNode"


class _Published(NamedTuple):
    address: Address
    device: Object
    counter_sets: dict[str, Object]
    """Those of its pool, by name."""

    def attribute(self, name: str | None) -> Any:
        """A driver may leave its own domain off a name. Of a list, the first counts."""
        attributes = self.device.get("attributes", {})
        qualified = name if "/" in (name or "") else f"{self.address[0]}/{name}"
        short = str(qualified).removeprefix(f"{self.address[0]}/")
        value = next(iter((attributes.get(qualified) or attributes.get(short, {})).values()), None)
        return next(iter(value), None) if isinstance(value, list) else value

    @property
    def memory_bytes(self) -> int:
        return _value(self.device.get("capacity", {}).get("memory", {}))

    def numa(self, *attributes: str) -> int | None:
        numbers = map(self.attribute, attributes)
        return next((number for number in numbers if isinstance(number, int) and number >= 0), None)

    @property
    def most_at_once(self) -> int:
        """How many like it the counters that it consumes would allow."""
        return min(
            (
                _value(self.counter_sets.get(use["counterSet"], {}).get(name, {})) // _value(amount)
                for use in self.device["consumesCounters"]
                for name, amount in use["counters"].items()
                # Each position has memory slices of its own.
                if _value(amount) and not name.startswith("memory-slice-")
            ),
            default=WHOLE_GPU,
        )


def published_hardware(slices: list[Object], said: Description, config: KubernetesConfig) -> Hardware:
    found, devices = Hardware(), _published(slices)
    for each in devices:
        if each.address[0] == config.nic_driver:
            found.nics[each.address] = Nic(
                name=each.address[2],
                pcie_root=each.attribute(PCIE_ROOT),
                numa=each.numa(config.numa_attribute),
                rdma=each.attribute(RDMA) is True,
            )
    for name, vendor in config.vendors.items():
        if dra := vendor.dra:
            for uuid, parts in _by_card(devices, dra).items():
                card = _card(uuid, parts, dra).model_copy(update={"vendor": name})
                found.gpus.append(_situated(card, parts[0], found, said, vendor, config))
                found.gpu_at |= dict.fromkeys((part.address for part in parts), uuid)
                found.cuda = found.cuda or parts[0].attribute(dra.cuda_attribute)
                found.driver = found.driver or parts[0].attribute(dra.driver_attribute)
                if any(
                    taint["effect"] != "None" for part in parts for taint in part.device.get("taints", ())
                ):
                    found.tainted.add(uuid)
    return found


def _published(slices: list[Object]) -> list[_Published]:
    """In a stable order. While a driver replaces its slices, only the newest generation counts."""
    newest: dict[tuple[str, str], int] = {}
    specs = [(item["spec"], (item["spec"]["driver"], item["spec"]["pool"]["name"])) for item in slices]
    for spec, pool in specs:
        newest[pool] = max(newest.get(pool, 0), spec["pool"]["generation"])
    counter_sets: dict[tuple[str, str], dict[str, Object]] = {pool: {} for pool in newest}
    devices = []
    for spec, pool in specs:
        if spec["pool"]["generation"] == newest[pool]:
            counter_sets[pool] |= {
                each["name"]: each["counters"] for each in spec.get("sharedCounters") or ()
            }
            devices += [
                _Published((*pool, device["name"]), device, counter_sets[pool])
                for device in spec.get("devices") or ()
            ]
    return sorted(devices, key=lambda each: re.sub(r"\d+", lambda n: n[0].zfill(9), "/".join(each.address)))


def _by_card(devices: list[_Published], dra: DraDriver) -> dict[str, list[_Published]]:
    cards: dict[str, list[_Published]] = {}
    for each in devices:
        if each.address[0] != dra.driver:
            continue
        if _is_whole(each, dra) and (uuid := each.attribute(dra.id_attribute)):
            cards.setdefault(str(uuid), []).append(each)
        elif dra.partition_type and each.attribute("type") == dra.partition_type:
            cards.setdefault(str(each.attribute(dra.parent_attribute)), []).append(each)
    return cards


def _is_whole(device: _Published, dra: DraDriver) -> bool:
    return dra.card_type in (None, device.attribute("type"))


def _card(uuid: str, parts: list[_Published], dra: DraDriver) -> Device:
    whole = next((part for part in parts if _is_whole(part, dra)), None)
    partitions = [part for part in parts if part is not whole]
    possible = [part for part in partitions if part.device.get("consumesCounters")]
    instances = tuple(
        MigInstance(
            profile=part.attribute(dra.profile_attribute),
            memory_bytes=part.memory_bytes,
            uuid=part.attribute(dra.id_attribute),
        )
        for part in (() if whole or possible else partitions)
    )
    return Device(
        model=parts[0].attribute(dra.model_attribute) or UNKNOWN_MODEL,
        memory_bytes=max((part.memory_bytes for part in ([whole] if whole else possible)), default=0),
        uuid=uuid,
        pcie_root=parts[0].attribute(PCIE_ROOT),
        mig=not whole,
        mig_instances=instances,
        mig_choices=_choices(possible, dra),
        consumable=_consumable(whole or parts[0]),
    )


def _choices(possible: list[_Published], dra: DraDriver) -> tuple[MigChoice, ...]:
    """A partitionable card is published as every instance that it could hold, at every position."""
    profiles = [part.attribute(dra.profile_attribute) for part in possible]
    positions = Counter(profiles)
    choices = (
        MigChoice(
            profile=profile, memory_bytes=part.memory_bytes, count=min(positions[profile], part.most_at_once)
        )
        for profile, part in dict(zip(profiles, possible, strict=True)).items()
    )
    return tuple(sorted((each for each in choices if each.count), key=lambda each: each.profile))


def _consumable(published: _Published) -> ConsumableMemory | None:
    if not published.device.get("allowMultipleAllocations") or not published.memory_bytes:
        return None
    capacities, whole_bytes = dict(published.device["capacity"]), published.memory_bytes
    policy = capacities.pop("memory").get("requestPolicy", {})
    if sizes := policy.get("validValues"):
        largest = max(map(parse_kubernetes_quantity, sizes))
        return ConsumableMemory(min_bytes=largest, max_bytes=largest, min_milli=WHOLE_GPU)
    valid = {key: parse_kubernetes_quantity(size) for key, size in policy.get("validRange", {}).items()}
    # Of any other capacity a claim takes the default, or all of it.
    sharers = [
        _value(each) // taken
        for each in capacities.values()
        if (taken := parse_kubernetes_quantity(each.get("requestPolicy", {}).get("default", each["value"])))
    ]
    least_milli = -(-valid.get("min", 0) * WHOLE_GPU // whole_bytes)
    return ConsumableMemory(
        min_bytes=valid.get("min", 0),
        step_bytes=valid.get("step") or 1,
        max_bytes=valid.get("max", whole_bytes),
        min_milli=max([least_milli, *(WHOLE_GPU // (most + 1) + 1 for most in sharers)]),
    )


def _situated(
    card: Device,
    published: _Published,
    found: Hardware,
    said: Description,
    vendor: Vendor,
    config: KubernetesConfig,
) -> Device:
    """The card with what its driver may not say. It is to be the next of `found.gpus`."""
    index, island = len(found.gpus), published.attribute(config.nvlink_attribute)
    if not config.nvlink_attribute:
        island = said.island(vendor, card.model, index)
    per_numa_node = said.declared and said.declared.per_numa_node
    numa_nodes = (
        published.numa(config.numa_attribute, _STANDARD_NUMA),
        # A PCIe root belongs to one NUMA node.
        *(nic.numa for nic in found.nics.values() if card.pcie_root and nic.pcie_root == card.pcie_root),
        index // per_numa_node if per_numa_node else None,
    )
    # A card that is partitioned for good is not published itself.
    parts_bytes = sum(instance.memory_bytes for instance in card.mig_instances)
    return card.model_copy(
        update={
            "memory_bytes": card.memory_bytes or said.usual_bytes(vendor, card.model) or parts_bytes,
            "numa": next((number for number in numa_nodes if number is not None), None),
            "nvlink_island": None if island is None or card.mig else str(island),
        }
    )


def _value(amount: Object) -> int:
    return parse_kubernetes_quantity(amount.get("value", 0))
