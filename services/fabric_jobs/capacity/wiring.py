"""Which of a node's GPUs can serve one replica together, and with which network cards."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from fabric_schemas.claim import WHOLE_GPU, Claim
from fabric_schemas.node import Node
from fabric_schemas.unmet import Unmet

NIC_SCOPES = {"pcie_root": "PCIe root", "numa": "NUMA node"}


class Group(NamedTuple):
    """GPUs and the network cards beside them."""

    devices: tuple[int, ...]
    nics: tuple[int, ...]


class Cell(NamedTuple):
    """Cards among which one replica takes all of its own."""

    devices: tuple[int, ...]
    groups: tuple[Group, ...]
    """The same cards by PCIe root or NUMA node, if the claim wants network cards."""


def cells_of(claim: Claim, node: Node, devices: list[int]) -> tuple[Cell, ...]:
    """Those that could hold a replica, were they idle."""
    # With one network card, all of a replica's GPUs are beside it.
    shared = ["nvlink_island"] * claim.nvlink + ([claim.nic] if claim.nic and claim.nic_count == 1 else [])
    parts = [devices]
    for attribute in shared:
        parts = [part for whole in parts for part in _split(node, whole, attribute).values()]
    cells = (Cell(tuple(part), _groups(claim, node, part)) for part in sorted(parts))
    return tuple(
        cell
        for cell in cells
        if len(cell.devices) >= max(1, claim.gpu_count)
        and (not claim.nic or paired(claim, cell, cell.devices, range(len(node.nics))))
    )


def paired(claim: Claim, cell: Cell, devices: Container[int], nics: Container[int]) -> Group | None:
    """One replica's GPUs and network cards from among these, if there are enough."""
    per_nic, wanted = claim.gpu_count // claim.nic_count, claim.nic_count
    offers = []
    for group in cell.groups:
        free = [each for each in group.devices if each in devices]
        beside = [each for each in group.nics if each in nics][: len(free) // per_nic]
        if beside:
            offers.append((len(beside), free, beside))
    taken_devices: list[int] = []
    taken_nics: list[int] = []
    # What others have broken into goes first, which leaves whole groups for those who need them.
    for _, free, beside in sorted(offers):
        count = min(len(beside), wanted - len(taken_nics))
        taken_devices += free[: count * per_nic]
        taken_nics += beside[:count]
    if len(taken_nics) < wanted:
        return None
    return Group(tuple(sorted(taken_devices)), tuple(sorted(taken_nics)))


def unmet_wiring(
    claim: Claim, node: Node, devices: list[int], nics: list[int], *, lasting: bool
) -> list[Unmet]:
    """Which of NVLink and the network cards is at fault, when there are enough GPUs but no cell has both."""
    unmet = []
    if claim.nvlink and not cells_of(claim.model_copy(update={"nic": None}), node, devices):
        unmet.append(Unmet(constraint="nvlink", need=claim.gpu_count * WHOLE_GPU, lasting=lasting))
    if claim.nic:
        cells = cells_of(claim.model_copy(update={"nvlink": False}), node, devices)
        if not unmet or not any(paired(claim, cell, devices, nics) for cell in cells):
            unmet.append(
                Unmet(constraint="nic", need=NIC_SCOPES[claim.nic], lasting=lasting)
                if claim.nic_count == 1
                else Unmet(constraint="nics", need=claim.nic_count, lasting=lasting)
            )
    return unmet


def _groups(claim: Claim, node: Node, devices: list[int]) -> tuple[Group, ...]:
    if not claim.nic:
        return ()
    places = [getattr(nic, claim.nic) for nic in node.nics]
    return tuple(
        Group(tuple(members), tuple(index for index, each in enumerate(places) if each == place))
        for place, members in _split(node, devices, claim.nic).items()
    )


def _split(node: Node, devices: Iterable[int], attribute: str) -> dict[object, list[int]]:
    """By an attribute, without the cards that lack it."""
    parts: dict[object, list[int]] = {}
    for index in devices:
        if (value := getattr(node.gpus[index], attribute)) is not None:
            parts.setdefault(value, []).append(index)
    return parts
