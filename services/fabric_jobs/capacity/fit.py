"""The fit test: one claim against one node. Preflight, admission, placement and the provisioner share it.

To ask about a machine that does not exist yet, or about a node when idle, pass `NodeState(node)`.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.terms import Terms, terms_of
from fabric_jobs.capacity.wiring import Cell, paired, unmet_wiring
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot
from fabric_schemas.mig import Partition, profiles_of
from fabric_schemas.unmet import Unmet

UNLIMITED = sys.maxsize


class Choice(NamedTuple):
    """The devices of a slot."""

    devices: tuple[int, ...]
    milli: int
    nics: tuple[int, ...] = ()
    partition: Partition | None = None


_NO_DEVICES = Choice((), WHOLE_GPU)


def fit(claim: Claim, node: NodeState) -> Slot | None:
    """The tightest slot for one replica, if there is any."""
    terms = terms_of(claim)[node.shape]
    found = choices(claim, terms, node) if is_eligible(claim, terms, node) else None
    return slot_of(claim, node, found[0]) if found else None


def replicas_that_fit(claim: Claim, node: NodeState, most: int = UNLIMITED) -> int:
    """How many replicas the node could take at once, counting no further than `most`."""
    terms = terms_of(claim)[node.shape]
    return count_on(claim, terms, node, most) if is_eligible(claim, terms, node) else 0


def unmet(claim: Claim, node: NodeState) -> list[Unmet]:
    """Everything that keeps the claim off the node, the lasting first. Empty exactly when it fits."""
    terms = terms_of(claim)[node.shape]
    found = [*terms.unmet, *unmet_labels(claim, node)]
    ruled_out = {each.constraint for each in found}
    if not node.ready:
        found.append(Unmet(constraint="ready", lasting=False))
    if node.cordon:
        found.append(Unmet(constraint="cordon", lasting=False))
    if node.tenancy and node.tenancy.closed:
        found.append(Unmet(constraint="leaving", lasting=False))
    if terms.cells and not choices(claim, terms, node):
        found += _unmet_devices(claim, terms, node)
    for name, need, have in _sizes(claim, node):
        if need > max(0, have) and name not in ruled_out:
            found.append(Unmet(constraint=name, need=need, have=max(0, have), lasting=False))
    return found


def unmet_labels(claim: Claim, node: NodeState) -> list[Unmet]:
    return [
        Unmet(constraint="label", need=f"{name}={value}", have=node.label(name) or "")
        for name, value in claim.node_labels
        if node.label(name) != value
    ]


def is_eligible(claim: Claim, terms: Terms, node: NodeState) -> bool:
    """Everything but the choice of devices."""
    if terms.unmet or not node.open or not node.holds(claim):
        return False
    return not claim.node_labels or all(node.label(name) == value for name, value in claim.node_labels)


def slots_on(claim: Claim, terms: Terms, node: NodeState) -> Iterator[Slot]:
    """Slots for as many replicas as an eligible node could take at once.

    Cells share no cards and one profile's positions do not overlap, so no other order would find more.
    """
    while node.holds(claim) and (found := choices(claim, terms, node)):
        slot = slot_of(claim, node, found[0])
        yield slot
        node = node.copy()
        node.take(claim, slot)


def count_on(claim: Claim, terms: Terms, node: NodeState, most: int = UNLIMITED) -> int:
    for _, need, have in _sizes(claim, node):
        if need and have < need * most:
            most = max(0, have) // need
    if not terms.cards:
        return most
    if terms.plain:
        return min(most, node.free_gpu_milli.count(WHOLE_GPU) // terms.cards)
    return sum(1 for _ in zip(range(most), slots_on(claim, terms, node), strict=False))


def choices(claim: Claim, terms: Terms, node: NodeState) -> list[Choice]:
    """The ways to give one replica its devices that differ in more than their names, the tightest first."""
    if not terms.cards:
        return [_NO_DEVICES]
    ranked: list[tuple[tuple[int, ...], Choice]] = []
    for cell in terms.cells:
        if not cell.groups:
            ranked += _in_cell(terms, node, cell, ())
        elif claim.nic_count > 1:
            ranked += _across_groups(claim, node, cell)
        elif free := [index for index in cell.groups[0].nics if node.free_nics[index] > 0]:
            ranked += _in_cell(terms, node, cell, (free[0],))
    ranked.sort()
    return [choice for _, choice in ranked]


def slot_of(claim: Claim, node: NodeState, choice: Choice) -> Slot:
    devices, milli, nics, partition = choice
    nic = nics[0] if nics else None
    if partition:
        return Slot(
            node=node.name,
            devices=devices,
            device_milli=milli,
            mig_profile=partition.profile,
            mig_position=partition.position,
            nic=nic,
        )
    limit_bytes = claim.gpu_limit_bytes
    if milli < WHOLE_GPU and not limit_bytes:
        limit_bytes = node.node.gpus[devices[0]].memory_bytes * milli // WHOLE_GPU
    return Slot(
        node=node.name,
        devices=devices,
        device_milli=milli,
        gpu_limit_bytes=limit_bytes,
        nic=nic,
        more_nics=nics[1:],
    )


def _across_groups(claim: Claim, node: NodeState, cell: Cell) -> Iterator[tuple[tuple[int, ...], Choice]]:
    roomy = [index for index in cell.devices if node.free_gpu_milli[index] >= WHOLE_GPU]
    nics = [index for index, count in enumerate(node.free_nics) if count > 0]
    if found := paired(claim, cell, roomy, nics):
        yield (len(roomy),), Choice(found.devices, WHOLE_GPU, found.nics)


def _in_cell(
    terms: Terms, node: NodeState, cell: Cell, nics: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Choice]]:
    free, grants = node.free_gpu_milli, terms.grants
    roomy = [index for index in cell.devices if free[index] >= grants[index]]
    if terms.cards > 1 or terms.plain:
        if len(roomy) >= terms.cards:
            yield (len(roomy),), Choice(tuple(roomy[: terms.cards]), WHOLE_GPU, nics)
        return
    seen = set()
    for index in roomy:
        if index in terms.partitions:
            if partition := _best_partition(terms, node, index):
                yield (
                    (partition.milli, free[index], len(roomy)),
                    Choice((index,), partition.milli, nics, partition),
                )
        elif (like := (grants[index], free[index])) not in seen:
            seen.add(like)
            yield (*like, len(roomy)), Choice((index,), grants[index], nics)


def _best_partition(terms: Terms, node: NodeState, device: int) -> Partition | None:
    """The smallest that is free, at the position that rules out the least of the others."""
    used, every = node.mig_masks.get(device, 0), profiles_of(node.shape.node.gpus[device])

    def harm(chosen: Partition) -> tuple[int, int]:
        return chosen.milli, sum(
            each.milli for each in every if each.mask & chosen.mask and not each.mask & used
        )

    fitting = (
        each
        for each in terms.partitions[device]
        if not each.mask & used and each.milli <= node.free_gpu_milli[device]
    )
    return min(fitting, key=harm, default=None)


def _sizes(claim: Claim, node: NodeState) -> tuple[tuple[str, int, int], ...]:
    sizes = (
        ("cpu", claim.cpu_milli, node.free_cpu_milli),
        ("memory", claim.memory_bytes, node.free_memory_bytes),
        ("scratch", claim.scratch_bytes, node.free_scratch_bytes),
    )
    if claim.extended:
        return *sizes, *((name, need, node.free_extended.get(name, 0)) for name, need in claim.extended)
    return sizes


def _unmet_devices(claim: Claim, terms: Terms, node: NodeState) -> list[Unmet]:
    free, gpus = node.free_gpu_milli, node.node.gpus
    roomy = [
        index
        for index, milli in terms.grants.items()
        if (_best_partition(terms, node, index) if index in terms.partitions else free[index] >= milli)
    ]
    if len(roomy) >= terms.cards:
        nics = [index for index, count in enumerate(node.free_nics) if count > 0]
        return unmet_wiring(claim, node.node, roomy, nics, lasting=False)
    if sum(gpus[index].healthy for index in terms.grants) < terms.cards:
        return [Unmet(constraint="health", lasting=False)]
    if claim.mig_profile:
        return [Unmet(constraint="mig_profile", need=claim.mig_profile, lasting=False)]
    have = len(roomy) * WHOLE_GPU or max(0, *(free[index] for index in terms.grants))
    return [Unmet(constraint="gpu", need=terms.least_milli, have=have, lasting=False)]
