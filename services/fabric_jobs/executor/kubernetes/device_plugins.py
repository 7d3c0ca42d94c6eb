"""A node's GPUs as device plugins offer them: so many of a kind, without saying which."""

import math
import re
from collections.abc import Iterator, Mapping

from fabric_jobs.executor.kubernetes.hardware import Description
from fabric_jobs.executor.kubernetes.outside import amounts
from fabric_jobs.kube import Object
from fabric_schemas.accelerators import Vendor
from fabric_schemas.node import Device, MigInstance
from fabric_schemas.units import GIB

_PROFILE = re.compile(r"(?:[0-9]c\.)?[0-9]g\.[0-9]+gb(?:[.-][a-z.-]+)?(?<!\.shared)")
# Under the `single` strategy, feature discovery names the card and then the profile, or INVALID.
_SINGLE_STRATEGY = re.compile(r"(.+)-MIG-(.+)")
_MOST_COMPUTE_SLICES = 7


def counted_cards(node: Object, said: Description, vendors: Mapping[str, Vendor]) -> list[Device]:
    offered = amounts(node["status"]["capacity"])
    return [card for name, vendor in vendors.items() for card in _cards_of(name, vendor, said, offered)]


def resources_of(card: Device, vendor: Vendor) -> list[str]:
    """What the plugin counts for this card: itself, or each of its instances."""
    if card.mig_instances:
        return [resource_for(card, vendor, each.profile) for each in card.mig_instances]
    return [resource_for(card, vendor, None)]


def resource_for(card: Device, vendor: Vendor, profile: str | None) -> str:
    """A card that 0.1.0 reported does not name its resource."""
    name = card.resource or (vendor.partition_resource if profile else vendor.resource) or ""
    return name.replace("{profile}", (profile or "").replace("+", "."))


def _cards_of(name: str, vendor: Vendor, said: Description, offered: Mapping[str, int]) -> Iterator[Device]:
    model, profile = said.model(vendor).removesuffix("-SHARED"), said.first(vendor.profile_labels)
    if single := _SINGLE_STRATEGY.fullmatch(model):
        model, profile = single.groups()
    usual_bytes = said.usual_bytes(vendor, model)
    # The label gives an instance's memory where the model's gives its profile.
    card_bytes = usual_bytes if single else said.labelled_bytes(vendor.memory_labels) or usual_bytes
    card = Device(model=model, memory_bytes=card_bytes, vendor=name, resource=vendor.resource)
    count = 0 if _is_replicated(said.first(vendor.replica_labels)) else offered.get(vendor.resource or "", 0)
    if not profile:
        yield from [card.model_copy(update={"nvlink_island": said.island(vendor, model)})] * count
    elif _PROFILE.fullmatch(profile):
        instance_bytes = said.labelled_bytes(vendor.memory_labels[:1]) if single else 0
        yield from _partitioned(card, [_instance(profile, instance_bytes)] * count)
    mixed = card.model_copy(update={"resource": vendor.partition_resource})
    yield from _partitioned(mixed, list(_mixed_instances(vendor, said, offered)))


def _mixed_instances(vendor: Vendor, said: Description, offered: Mapping[str, int]) -> Iterator[MigInstance]:
    before, has_profile, after = (vendor.partition_resource or "").partition("{profile}")
    for name in sorted(offered, reverse=True) if has_profile else ():
        profile = name.removeprefix(before).removesuffix(after)
        if _PROFILE.fullmatch(profile) and not _is_replicated(said.first([f"{name}.replicas"])):
            yield from [_instance(profile, said.labelled_bytes([f"{name}.memory"]))] * offered[name]


def _is_replicated(replicas: str | None) -> bool:
    """With time-slicing or MPS the plugin counts each card several times, and two of them could be one."""
    return replicas not in (None, "0", "1")


def _instance(profile: str, memory_bytes: int) -> MigInstance:
    return MigInstance(profile=profile.replace(".me", "+me"), memory_bytes=memory_bytes)


def _partitioned(card: Device, instances: list[MigInstance]) -> Iterator[Device]:
    """Cards that could hold them. Which card an instance is really on changes nothing."""
    most_gb = math.ceil(card.memory_bytes / GIB) + 1  # the sizes in profiles' names are rounded up
    groups: list[list[MigInstance]] = []
    for instance in instances:
        together = [*groups[-1], instance] if groups else []
        if together and _sum(together, "gb") <= most_gb and _sum(together, "[cg]\\.") <= _MOST_COMPUTE_SLICES:
            groups[-1] = together
        else:
            groups.append([instance])
    return (card.model_copy(update={"mig": True, "mig_instances": tuple(group)}) for group in groups)


def _sum(instances: list[MigInstance], unit: str) -> int:
    return sum(int(re.findall(rf"([0-9]+){unit}", each.profile)[0]) for each in instances)
