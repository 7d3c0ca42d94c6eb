"""The half of the fit test that does not change: a claim against a shape.

It says what rules the shape out, and otherwise what each of its cards would give the claim.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fabric_jobs.capacity.node_state import Shape
from fabric_jobs.capacity.wiring import Cell, cells_of, unmet_wiring
from fabric_schemas.claim import WHOLE_GPU, Claim, model_matches
from fabric_schemas.config.pools import Slices
from fabric_schemas.mig import Partition, is_partitioned, profiles_of
from fabric_schemas.node import NVIDIA, Device, Node
from fabric_schemas.unmet import Unmet

_NO_SIZES = {"cpu_milli": 0, "memory_bytes": 0, "scratch_bytes": 0, "extended": ()}


class ShapeFit(NamedTuple):
    unmet: tuple[Unmet, ...]
    cards: int
    """How many one replica takes."""
    grants: dict[int, int]
    """By suitable device, the least that the claim would hold of it."""
    partitions: dict[int, tuple[Partition, ...]]
    """By suitable device that would give it a MIG instance, those that would do."""
    cells: tuple[Cell, ...]
    least_milli: int
    """No node with a smaller `widest_milli` has room."""
    plain: bool
    """It takes whole cards or none, and any will do."""


class FitByShape(dict[Shape, ShapeFit]):
    def __init__(self, claim: Claim) -> None:
        self.claim = claim

    def __missing__(self, shape: Shape) -> ShapeFit:
        claim = self.claim
        if claim.cpu_milli or claim.memory_bytes or claim.scratch_bytes or claim.extended:
            # Judging the devices is the dear part, and claims that differ only in these sizes share it.
            found = fit_by_shape(claim.model_copy(update=_NO_SIZES))[shape]
            if too_large := tuple(_unmet_sizes(claim, shape.node)):
                found = found._replace(unmet=found.unmet + too_large)
        else:
            found = _shape_fit(claim, shape)
        return self.setdefault(shape, found)


@lru_cache(maxsize=2048)
def fit_by_shape(claim: Claim) -> FitByShape:
    return FitByShape(claim)


def slice_milli(claim: Claim, device: Device, slices: Slices) -> int:
    """The claim's slice of this card, rounded up to the pool's minimum and step."""
    asked = max(
        asked_milli(claim, device), slices.min_milli, device.consumable.min_milli if device.consumable else 0
    )
    steps = -(-(asked - slices.min_milli) // slices.step_milli)
    return min(WHOLE_GPU, slices.min_milli + steps * slices.step_milli)


def asked_milli(claim: Claim, device: Device) -> int:
    """The least part of this card that meets both the claim's fraction and its bytes."""
    fraction = claim.gpu_milli if claim.gpu_milli < WHOLE_GPU else 0
    return max(fraction, -(-_memory_bytes(claim) * WHOLE_GPU // max(1, device.memory_bytes)))


def is_wanted_model(claim: Claim, device: Device) -> bool:
    least_bytes = dict(claim.gpu_model_bytes)
    return not claim.gpu_models or any(
        model_matches(model, device.model) and device.memory_bytes >= least_bytes.get(model, 0)
        for model in claim.gpu_models
    )


def version_of(text: str | None) -> tuple[int, ...]:
    """The numbers of `v1.34.1-eks` or `r615`, without trailing zeros. Empty if there are none."""
    found = re.match(r"[vVrR]?([0-9]{1,9}(\.[0-9]{1,9})*)", (text or "").strip())
    numbers = [int(part) for part in found[1].split(".")] if found else []
    while len(numbers) > 1 and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)


def _memory_bytes(claim: Claim) -> int:
    return max(claim.gpu_memory_bytes, claim.slice_bytes)


def _shape_fit(claim: Claim, shape: Shape) -> ShapeFit:
    node, cards = shape.node, claim.gpu_count
    suitable, unmet = _suitable_devices(claim, node) if cards else ([], [])
    partitions = {index: found for index in suitable if (found := _partitions(claim, node.gpus[index]))}
    shared = claim.is_slice and shape.fenced
    grants = {
        index: slice_milli(claim, node.gpus[index], shape.slices)
        if shared and not node.gpus[index].mig_choices
        else WHOLE_GPU
        for index in suitable
    } | {index: found[0].milli for index, found in partitions.items()}
    cells = cells_of(claim, node, suitable)
    if cards and not cells and len(suitable) >= cards:
        unmet += unmet_wiring(claim, node, suitable, list(range(len(node.nics))), lasting=True)
    plain = not cards or (
        len(suitable) == len(node.gpus) and not (shared or partitions or claim.nic or claim.nvlink)
    )
    everything = (*_unmet_platform(claim, node), *unmet, *_unmet_software(claim, node))
    return ShapeFit(
        everything, cards, grants, partitions, cells, cards * min(grants.values(), default=0), plain
    )


def _suitable_devices(claim: Claim, node: Node) -> tuple[list[int], list[Unmet]]:
    gpus, cards, unmet = node.gpus, claim.gpu_count, []
    if len(gpus) < cards:
        unmet.append(Unmet(constraint="gpu", need=cards * WHOLE_GPU, have=len(gpus) * WHOLE_GPU))
    if not gpus:
        return [], unmet
    models = ", ".join(dict.fromkeys(gpu.model for gpu in gpus))
    vendor = claim.gpu_vendor or (NVIDIA if claim.cuda or claim.driver else "")
    most_bytes = max(gpu.memory_bytes for gpu in gpus)
    tests = {
        Unmet(constraint="gpu_vendor", need=vendor, have=gpus[0].vendor): [
            not vendor or gpu.vendor == vendor for gpu in gpus
        ],
        Unmet(constraint="gpu_model", need=" or ".join(claim.gpu_models), have=models): [
            is_wanted_model(claim, gpu) for gpu in gpus
        ],
        Unmet(constraint="gpu_memory", need=_memory_bytes(claim), have=most_bytes): [
            gpu.memory_bytes >= _memory_bytes(claim) for gpu in gpus
        ],
        Unmet(constraint="mig_profile", need=claim.mig_profile)
        if claim.mig_profile
        else Unmet(constraint="mig_mode"): [
            bool(_partitions(claim, gpu)) or not (gpu.mig or claim.mig_profile) for gpu in gpus
        ],
    }
    unmet = [failure for failure, passed in tests.items() if not any(passed)] + unmet
    suitable = [index for index, passed in enumerate(zip(*tests.values(), strict=True)) if all(passed)]
    if len(suitable) < cards and not unmet:
        unmet.append(Unmet(constraint="gpu", need=cards * WHOLE_GPU, have=len(suitable) * WHOLE_GPU))
    return suitable, unmet


def _partitions(claim: Claim, device: Device) -> tuple[Partition, ...]:
    if not is_partitioned(device):
        return ()
    large = [each for each in profiles_of(device) if each.memory_bytes >= _memory_bytes(claim)]
    if claim.mig_profile:
        return tuple(each for each in large if each.profile == claim.mig_profile)
    if not claim.is_slice or claim.gpu_limit_bytes:
        return ()
    large = [each for each in large if each.milli >= claim.gpu_milli % WHOLE_GPU]
    if device.mig_instances or not large:
        return tuple(large)
    return tuple(each for each in large if each.profile == large[0].profile)


def _unmet_platform(claim: Claim, node: Node) -> Iterator[Unmet]:
    if claim.arch and claim.arch != node.arch:
        yield Unmet(constraint="arch", need=claim.arch, have=node.arch)
    for taint in node.taints:
        if taint not in claim.tolerations and taint.partition("=")[0] not in claim.tolerations:
            yield Unmet(constraint="taint", have=taint)


def _unmet_software(claim: Claim, node: Node) -> Iterator[Unmet]:
    """A version that a node does not state rules nothing out."""
    for name, need, have in (("cuda", claim.cuda, node.cuda), ("driver", claim.driver, node.driver)):
        if need and have and version_of(have) < version_of(need):
            yield Unmet(constraint=name, need=need, have=have)


def _unmet_sizes(claim: Claim, node: Node) -> Iterator[Unmet]:
    for name, need, have in (
        ("cpu", claim.cpu_milli, node.cpu_milli),
        ("memory", claim.memory_bytes, node.memory_bytes),
        ("scratch", claim.scratch_bytes, node.scratch_bytes),
        *((name, need, node.extended.get(name, 0)) for name, need in claim.extended),
    ):
        if need > have:
            yield Unmet(constraint=name, need=need, have=have)
