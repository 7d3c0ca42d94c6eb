"""NVIDIA's MIG profiles, and the positions on a card where each may stand."""

from functools import lru_cache
from typing import NamedTuple

from fabric_schemas.claim import WHOLE_GPU, model_matches
from fabric_schemas.node import Device
from fabric_schemas.units import GIB

_MEDIA_ENGINES = 1 << 8
"""Stands beside the memory slices in a mask, since a card has one `+me` instance at most."""


class Partition(NamedTuple):
    """One place for one instance."""

    profile: str
    position: int
    mask: int
    """Two partitions can exist together if their masks share no bit."""
    milli: int
    """Its part of the card's memory."""
    memory_bytes: int


# For each profile: its compute slices, its memory slices, and the memory slices at which it may start.
_Geometry = tuple[tuple[int, int, tuple[int, ...]], ...]
_EIGHTHS: _Geometry = (
    (1, 1, (0, 1, 2, 3, 4, 5, 6)),
    (1, 2, (0, 2, 4, 6)),
    (2, 2, (0, 2, 4)),
    (3, 4, (0, 4)),
    (4, 4, (0,)),
    (7, 8, (0,)),
)
_QUARTERS: _Geometry = ((1, 1, (0, 1, 2, 3)), (2, 2, (0, 2)), (4, 4, (0,)))

# For each card: the gigabytes in its profiles' names, in the order of its geometry.
_CARDS: tuple[tuple[tuple[str, ...], _Geometry, tuple[int, ...]], ...] = (
    (("A30",), _QUARTERS, (6, 12, 24)),
    (("A100", "A800"), _EIGHTHS, (5, 10, 10, 20, 20, 40)),
    (("A100", "A800", "H100", "H800"), _EIGHTHS, (10, 20, 20, 40, 40, 80)),
    (("H100", "H800"), _EIGHTHS, (12, 24, 24, 47, 47, 94)),
    (("H100", "GH200", "H20"), _EIGHTHS, (12, 24, 24, 48, 48, 96)),
    (("H200",), _EIGHTHS, (18, 35, 35, 71, 71, 141)),
    (("B200",), _EIGHTHS, (23, 45, 45, 90, 90, 180)),
)
_NOMINAL_TOLERANCE = 0.1


def is_partitioned(device: Device) -> bool:
    """Whether it serves MIG instances, always or on demand."""
    return device.mig or bool(device.mig_choices)


@lru_cache(maxsize=1024)
def profiles_of(device: Device) -> tuple[Partition, ...]:
    """Every partition that a card offers, the smallest first."""
    if device.mig_choices:
        found = _one_profile_at_a_time(device)
    else:
        found = _fixed(device) if device.mig_instances else _on_demand(device)
    return tuple(sorted(found, key=lambda partition: partition.milli))


def _on_demand(device: Device) -> list[Partition]:
    cards = [
        (abs(device.memory_bytes / (sizes[-1] * GIB) - 1), geometry, sizes)
        for models, geometry, sizes in _CARDS
        if any(model_matches(model, device.model) for model in models)
    ]
    if not cards or min(cards)[0] > _NOMINAL_TOLERANCE:
        return []
    _, geometry, sizes = min(cards)
    whole = geometry[-1][1]
    found = [
        Partition(
            f"{compute}g.{size}gb",
            start,
            ((1 << width) - 1) << start,
            WHOLE_GPU * width // whole,
            device.memory_bytes * width // whole,
        )
        for (compute, width, starts), size in zip(geometry, sizes, strict=True)
        for start in starts
    ]
    return found + [
        plain._replace(profile=f"{plain.profile}+me", mask=plain.mask | _MEDIA_ENGINES)
        for plain in found
        if plain.profile == found[0].profile
    ]


def _one_profile_at_a_time(device: Device) -> list[Partition]:
    """A claim cannot name a position. Among instances of one profile it need not, as they never overlap."""
    usual = {partition.profile: partition.milli for partition in _on_demand(device)}
    places = [(choice, position) for choice in device.mig_choices for position in range(choice.count)]
    found = []
    for index, (choice, position) in enumerate(places):
        # A bit for each pair that cannot exist together, and one for the place itself.
        rivals = (n for n, (other, _) in enumerate(places) if n == index or other is not choice)
        mask = sum(1 << (min(index, n) * len(places) + max(index, n)) for n in rivals)
        by_memory = WHOLE_GPU * choice.memory_bytes // max(1, device.memory_bytes)
        milli = max(1, min(usual.get(choice.profile, by_memory), WHOLE_GPU // choice.count))
        found.append(Partition(choice.profile, position, mask, milli, choice.memory_bytes))
    return found


def _fixed(device: Device) -> list[Partition]:
    known = {partition.profile: partition for partition in _on_demand(device)}
    whole_bytes = max(device.memory_bytes, sum(each.memory_bytes for each in device.mig_instances))
    found = []
    for index, instance in enumerate(device.mig_instances):
        if usual := known.get(instance.profile):
            milli, memory_bytes = usual.milli, instance.memory_bytes or usual.memory_bytes
        else:
            milli = max(1, WHOLE_GPU * instance.memory_bytes // max(1, whole_bytes))
            memory_bytes = instance.memory_bytes
        found.append(Partition(instance.profile, index, 1 << index, milli, memory_bytes))
    return found
