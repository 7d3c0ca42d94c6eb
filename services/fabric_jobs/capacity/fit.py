"""The fit test: one claim against one node. Preflight, admission, placement and the provisioner share it.

To ask about a machine that does not exist yet, or about a node when idle, pass `NodeState(node)`.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.shape_fit import ShapeFit, fit_by_shape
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
    shape_fit = fit_by_shape(claim)[node.shape]
    found = choices(claim, shape_fit, node) if is_eligible(claim, shape_fit, node) else None
    return slot_of(claim, node, found[0]) if found else None


def replicas_that_fit(claim: Claim, node: NodeState, most: int = UNLIMITED) -> int:
    """How many replicas the node could take at once, counting no further than `most`."""
    shape_fit = fit_by_shape(claim)[node.shape]
    return count_on(claim, shape_fit, node, most) if is_eligible(claim, shape_fit, node) else 0


def unmet(claim: Claim, node: NodeState) -> list[Unmet]:
    """Everything that keeps the claim off the node, the lasting first. Empty exactly when it fits."""
    shape_fit = fit_by_shape(claim)[node.shape]
    found = [*shape_fit.unmet, *unmet_labels(claim, node)]
    ruled_out = {each.constraint for each in found}
    if not node.ready:
        found.append(Unmet(constraint="ready", lasting=False))
    if node.cordon:
        found.append(Unmet(constraint="cordon", lasting=False))
    if node.tenancy and node.tenancy.closed:
        found.append(Unmet(constraint="leaving", lasting=False))
    if shape_fit.cells and not choices(claim, shape_fit, node):
        found += _unmet_devices(claim, shape_fit, node)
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


def is_eligible(claim: Claim, shape_fit: ShapeFit, node: NodeState) -> bool:
    """Everything but the choice of devices."""
    if shape_fit.unmet or not node.open or not node.holds(claim):
        return False
    return not claim.node_labels or all(node.label(name) == value for name, value in claim.node_labels)


def slots_on(claim: Claim, shape_fit: ShapeFit, node: NodeState) -> Iterator[Slot]:
    """Slots for as many replicas as an eligible node could take at once.

    Cells share no cards and one profile's positions do not overlap, so no other order would find more.
    """
    while node.holds(claim) and (found := choices(claim, shape_fit, node)):
        slot = slot_of(claim, node, found[0])
        yield slot
        node = node.copy()
        node.take(claim, slot)


def count_on(claim: Claim, shape_fit: ShapeFit, node: NodeState, most: int = UNLIMITED) -> int:
    for _, need, have in _sizes(claim, node):
        if need and have < need * most:
            most = max(0, have) // need
    if not shape_fit.cards:
        return most
    if shape_fit.plain:
        return min(most, node.free_gpu_milli.count(WHOLE_GPU) // shape_fit.cards)
    return sum(1 for _ in zip(range(most), slots_on(claim, shape_fit, node), strict=False))


def choices(claim: Claim, shape_fit: ShapeFit, node: NodeState) -> list[Choice]:
    """The ways to give one replica its devices that differ in more than their names, the tightest first."""
    if not shape_fit.cards:
        return [_NO_DEVICES]
    ranked: list[tuple[tuple[int, ...], Choice]] = []
    for cell in shape_fit.cells:
        if not cell.groups:
            ranked += _in_cell(shape_fit, node, cell, ())
        elif claim.nic_count > 1:
            ranked += _across_groups(claim, node, cell)
        elif free := [index for index in cell.groups[0].nics if node.free_nics[index] > 0]:
            ranked += _in_cell(shape_fit, node, cell, (free[0],))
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
    shape_fit: ShapeFit, node: NodeState, cell: Cell, nics: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], Choice]]:
    free, grants = node.free_gpu_milli, shape_fit.grants
    roomy = [index for index in cell.devices if free[index] >= grants[index]]
    if shape_fit.cards > 1 or shape_fit.plain:
        if len(roomy) >= shape_fit.cards:
            yield (len(roomy),), Choice(tuple(roomy[: shape_fit.cards]), WHOLE_GPU, nics)
        return
    seen = set()
    for index in roomy:
        if index in shape_fit.partitions:
            if partition := _best_partition(shape_fit, node, index):
                yield (
                    (partition.milli, free[index], len(roomy)),
                    Choice((index,), partition.milli, nics, partition),
                )
        elif (like := (grants[index], free[index])) not in seen:
            seen.add(like)
            yield (*like, len(roomy)), Choice((index,), grants[index], nics)


def _best_partition(shape_fit: ShapeFit, node: NodeState, device: int) -> Partition | None:
    """The smallest that is free, at the position that rules out the least of the others."""
    used, every = node.mig_masks.get(device, 0), profiles_of(node.shape.node.gpus[device])

    def harm(chosen: Partition) -> tuple[int, int]:
        return chosen.milli, sum(
            each.milli for each in every if each.mask & chosen.mask and not each.mask & used
        )

    fitting = (
        each
        for each in shape_fit.partitions[device]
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


def _unmet_devices(claim: Claim, shape_fit: ShapeFit, node: NodeState) -> list[Unmet]:
    free, gpus = node.free_gpu_milli, node.node.gpus
    roomy = [
        index
        for index, milli in shape_fit.grants.items()
        if (
            _best_partition(shape_fit, node, index) if index in shape_fit.partitions else free[index] >= milli
        )
    ]
    if len(roomy) >= shape_fit.cards:
        nics = [index for index, count in enumerate(node.free_nics) if count > 0]
        return unmet_wiring(claim, node.node, roomy, nics, lasting=False)
    if sum(gpus[index].healthy for index in shape_fit.grants) < shape_fit.cards:
        return [Unmet(constraint="health", lasting=False)]
    if claim.mig_profile:
        return [Unmet(constraint="mig_profile", need=claim.mig_profile, lasting=False)]
    have = len(roomy) * WHOLE_GPU or max(0, *(free[index] for index in shape_fit.grants))
    return [Unmet(constraint="gpu", need=shape_fit.least_milli, have=have, lasting=False)]
