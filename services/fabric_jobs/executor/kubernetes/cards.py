"""A node's GPUs and network cards over time. Runs name them by position, so none may move."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fabric_jobs.capacity.ledger import NodeState
from fabric_jobs.executor.kubernetes.device_plugins import resources_of
from fabric_jobs.executor.kubernetes.hardware import Hardware
from fabric_jobs.executor.kubernetes.outside import amounts, total_requests
from fabric_jobs.executor.kubernetes.survey import NodeFacts
from fabric_schemas.accelerators import Vendor
from fabric_schemas.claim import Slot
from fabric_schemas.node import Device, Nic


class Cards(NamedTuple):
    gpus: list[Device]
    taken: set[int]
    """By others, or withdrawn while a run of ours still holds them."""


def is_counted(gpu: Device) -> bool:
    """Whether a device plugin offers it, as opposed to a DRA driver."""
    return bool(gpu.resource or not gpu.uuid)


def follow_named(found: Hardware, facts: NodeFacts, known: NodeState | None) -> Cards:
    """A card that leaves the slices keeps its place: a driver that restarts withdraws them all."""
    present = {gpu.uuid: gpu for gpu in found.gpus}
    earlier = {gpu.uuid: gpu for gpu in known.node.gpus if not is_counted(gpu)} if known else {}
    held = held_gpus(known)
    cards = earlier | present if held or len(present) < len(earlier) else present
    claimed = {found.gpu_at.get(address) for claim in facts.outside_claims for address in claim["devices"]}
    gpus, taken = [], _shared_by_others(facts, list(cards.values()))
    for index, (uuid, gpu) in enumerate(cards.items()):
        in_doubt = uuid not in present and index in held
        gpus.append(
            gpu.model_copy(update={"healthy": in_doubt or (uuid in present and uuid not in found.tainted)})
        )
        if in_doubt or uuid in claimed:
            taken.add(index)
    return Cards(gpus, taken)


def follow_counted(
    found: list[Device], facts: NodeFacts, known: NodeState | None, vendors: Mapping[str, Vendor]
) -> Cards:
    """Only counts are known, so the unhealthy cards and those that others hold are any that we do not."""
    earlier = known.node.gpus if known else ()
    gpus = _identified(found, facts, earlier) or [gpu.model_copy(update={"healthy": True}) for gpu in earlier]
    counted = [Counter(resources_of(gpu, vendors.get(gpu.vendor) or Vendor())) for gpu in gpus]
    offered = sum(counted, Counter())
    broken = offered - amounts(facts.node["status"]["allocatable"]) if found else offered
    asked, held = total_requests(facts.outside_pods), held_gpus(known)
    taken = _shared_by_others(facts, gpus)
    before = known.outside.devices if known and known.outside else ()
    for index in sorted(range(len(gpus)), key=lambda index: (index in held, index not in before, -index)):
        resources = counted[index]
        if broken & resources:
            broken -= resources
            if index in held:
                taken.add(index)
            else:
                gpus[index] = gpus[index].model_copy(update={"healthy": False})
        elif asked & resources and index not in taken:
            asked -= resources
            taken.add(index)
    return Cards(gpus, taken)


def follow_nics(found: Hardware, facts: NodeFacts, known: NodeState | None) -> tuple[list[Nic], set[int]]:
    """The cards that jobs can claim, and those of them that others hold."""
    held = {nic for slot in _slots(known) for nic in slot.nics}
    # A card that is inside a pod may be published without its attributes, or not at all.
    nics = {nic.name: nic for nic in known.node.nics} if known and held else {}
    has_rdma = any(nic.rdma for nic in (*nics.values(), *found.nics.values()))
    for nic in found.nics.values():
        if nic.rdma or not has_rdma:
            nics.setdefault(nic.name, nic)
    listed, taken = list(nics.values()), set[int]()
    addresses = {address for claim in facts.outside_claims for address in claim["devices"]}
    for theirs in (nic for address, nic in found.nics.items() if address in addresses and nic.name in nics):
        # Our claims ask for any card in a place, so theirs is whichever of its like we do not count as ours.
        place = nics[theirs.name].pcie_root, nics[theirs.name].numa
        like = [n for n, nic in enumerate(listed) if (nic.pcie_root, nic.numa) == place and n not in taken]
        taken.add(min(like, key=lambda n: (n in held, listed[n].name != theirs.name)))
    return listed, taken


def held_gpus(known: NodeState | None) -> set[int]:
    return {device for slot in _slots(known) for device in slot.devices}


def _slots(known: NodeState | None) -> list[Slot]:
    return [slot for slots in known.holders.values() for slot in slots] if known else []


def _identified(gpus: list[Device], facts: NodeFacts, earlier: tuple[Device, ...]) -> list[Device]:
    """With the ids that the node's exporter gives, or gave."""
    ids = facts.gpu_ids or [gpu.uuid for gpu in earlier if is_counted(gpu)]
    if len(ids) != len(gpus) or any(gpu.mig for gpu in gpus):
        return list(gpus)
    return [gpu.model_copy(update={"uuid": uuid}) for gpu, uuid in zip(gpus, ids, strict=True)]


def _shared_by_others(facts: NodeFacts, gpus: list[Device]) -> set[int]:
    named = {name for pod in facts.outside_pods for name in pod["shared_gpus"]}
    return {index for index, gpu in enumerate(gpus) if named & {gpu.uuid, str(index)}}
