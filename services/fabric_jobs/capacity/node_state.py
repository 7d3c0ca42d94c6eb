"""One node: the shape that it shares with its like, and what is free on it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

from fabric_schemas.claim import NODE_LABEL, WHOLE_GPU, Claim, Slot
from fabric_schemas.config.pools import Slices
from fabric_schemas.events.nodes import NodeCordoned
from fabric_schemas.mig import is_partitioned, profiles_of
from fabric_schemas.node import Device, Nic, Node, OutsideUse
from fabric_schemas.spec import JobSpec
from fabric_schemas.unmet import Unmet

_DEFAULT_SLICES = Slices()
_NOTHING = OutsideUse()


RESERVED = Unmet(constraint="reserved", lasting=False)
_SPOT = Unmet(constraint="spot")
_LIFETIME = Unmet(constraint="lifetime")


class Tenancy(NamedTuple):
    """The conditions on which a bought machine takes work."""

    spot: bool = False
    ends_ms: int | None = None
    kept_for: frozenset[str] = frozenset()
    closed: bool = False
    rent_check: Callable[[JobSpec, str | None, int], Unmet | None] | None = None

    def refusal(self, spec: JobSpec, job: str | None, now_ms: int) -> Unmet | None:
        if self.spot and not spec.preemptible:
            return _SPOT
        if self.ends_ms is not None and now_ms + spec.timeout_ms > self.ends_ms:
            return _LIFETIME
        if self.kept_for:
            return None if job in self.kept_for else RESERVED
        return self.rent_check(spec, job, now_ms) if self.rent_check else None


class NodeAccess(Protocol):
    """Who may start on a node, where that is not everybody."""

    @property
    def is_quarantined(self) -> bool: ...

    def refusal(self, spec: JobSpec, job: str | None, now_ms: int) -> Unmet | None: ...


@dataclass(frozen=True, eq=False, slots=True)
class Shape:
    """What like nodes have in common. They share one object, so a claim is judged against it once."""

    node: Node
    """Without its name, labels or anything else that tells like nodes apart."""
    slices: Slices
    fenced: bool
    order: str
    """Sorts shapes the same way in every process."""


def _shape_of(node: Node, slices: Slices, fenced: bool) -> Shape:
    gpus = tuple(map(_anonymous, node.gpus))
    nics = tuple(Nic(name="", pcie_root=nic.pcie_root, numa=nic.numa) for nic in node.nics)
    like = node.model_copy(
        update={"name": "", "labels": {}, "stack": {}, "problems": (), "gpus": gpus, "nics": nics}
    )
    return _shared_shape(like.model_dump_json(), slices, fenced)


def _anonymous(device: Device) -> Device:
    if device.healthy and not device.uuid and not device.mig_instances:
        return device
    instances = tuple(each.model_copy(update={"uuid": None}) for each in device.mig_instances)
    mig = device.mig or bool(instances)
    return device.model_copy(update={"uuid": None, "healthy": True, "mig": mig, "mig_instances": instances})


@lru_cache(maxsize=4096)
def _shared_shape(node_json: str, slices: Slices, fenced: bool) -> Shape:
    node = Node.model_validate_json(node_json)
    return Shape(node, slices, fenced, f"{node.pool} {fenced} {node_json}")


class NodeState:
    """A node and what is free on it. `NodeState(node)` is that node with nothing running."""

    def __init__(
        self,
        node: Node,
        ready: bool = True,
        *,
        outside: OutsideUse | None = None,
        cordon: NodeCordoned | None = None,
        tenancy: Tenancy | None = None,
        slices: Slices = _DEFAULT_SLICES,
        fenced: bool = False,
    ) -> None:
        self.node = node
        self.name = node.name
        self.shape = _shape_of(node, slices, fenced)
        self.ready = ready
        self.cordon = cordon
        self.tenancy = tenancy
        self.access: NodeAccess | None = None
        self.open = ready and cordon is None and not (tenancy and tenancy.closed)
        """Whether it takes new work."""
        self.outside = outside
        self._empty(outside or _NOTHING)

    def _empty(self, taken: OutsideUse) -> None:
        node = self.node
        self.free_cpu_milli = node.cpu_milli - taken.cpu_milli
        self.free_memory_bytes = node.memory_bytes - taken.memory_bytes
        self.free_scratch_bytes = node.scratch_bytes - taken.scratch_bytes
        self.free_gpu_milli = [
            WHOLE_GPU if device.healthy and index not in taken.devices else 0
            for index, device in enumerate(node.gpus)
        ]
        """Below zero where a run still holds a card that has become unusable."""
        self.free_nics = [int(index not in taken.nics) for index in range(len(node.nics))]
        self.free_extended = {name: has - taken.extended.get(name, 0) for name, has in node.extended.items()}
        """Replaced and never changed, so that copies can share it."""
        self.mig_masks: dict[int, int] = {}
        """By device, the bits of the partitions that are in use."""
        self.holders: dict[str, list[Slot]] = {}
        self._signature: Hashable = None

    @property
    def fenced(self) -> bool:
        return self.shape.fenced

    @property
    def widest_milli(self) -> int:
        """The most GPU that one replica could get here: all whole cards, or else the largest remnant."""
        free = self.free_gpu_milli
        return free.count(WHOLE_GPU) * WHOLE_GPU or max(0, 0, *free)

    @property
    def signature(self) -> Hashable:
        """Equal for nodes that have the same shape and the same things free."""
        if self._signature is None:
            sizes = self.free_cpu_milli, self.free_memory_bytes, self.free_scratch_bytes
            self._signature = (
                self.shape,
                *sizes,
                *self.free_gpu_milli,
                *self.free_nics,
                *self.free_extended.values(),
                *self.mig_masks.items(),
            )
        return self._signature

    def label(self, name: str) -> str | None:
        return self.name if name == NODE_LABEL else self.node.labels.get(name)

    def refusal(self, spec: JobSpec, job: str | None, now_ms: int) -> Unmet | None:
        """What it has against this job, apart from the claim."""
        if self.access and (refusal := self.access.refusal(spec, job, now_ms)):
            return refusal
        return self.tenancy.refusal(spec, job, now_ms) if self.tenancy else None

    def copy(self) -> Self:
        """One to try things out on."""
        twin = self._twin()
        twin.free_gpu_milli, twin.free_nics = list(self.free_gpu_milli), list(self.free_nics)
        twin.mig_masks, twin.holders = dict(self.mig_masks), dict(self.holders)
        return twin

    def emptied(self) -> Self:
        """A copy on which nothing runs, of Fabric's or anybody else's."""
        twin = self._twin()
        twin._empty(_NOTHING)
        return twin

    def take(self, claim: Claim, slot: Slot, sign: int = 1) -> None:
        """Count a replica in, or with a `sign` of -1 out. Devices that the node has lost are passed over."""
        self._signature, claim = None, slot.claim or claim
        self.free_cpu_milli -= sign * claim.cpu_milli
        self.free_memory_bytes -= sign * claim.memory_bytes
        self.free_scratch_bytes -= sign * claim.scratch_bytes
        free, milli = self.free_gpu_milli, sign * slot.device_milli
        for device in slot.devices:
            if device < len(free):
                free[device] -= milli
        if slot.nic is not None:
            for nic in slot.nics:
                if nic < len(self.free_nics):
                    self.free_nics[nic] -= sign
        if claim.extended:
            asked = dict(claim.extended)
            self.free_extended = {
                name: left - sign * asked.get(name, 0) for name, left in self.free_extended.items()
            }
        if slot.mig_profile and (mask := self.mig_mask(slot)):
            used = self.mig_masks.pop(slot.devices[0], 0)
            if used := used | mask if sign > 0 else used & ~mask:
                self.mig_masks[slot.devices[0]] = used

    def can_take(self, claim: Claim, slot: Slot) -> bool:
        """Whether this very slot is free, and if it shares a card, fenced."""
        if not self.open or not self.holds(slot.claim or claim):
            return False
        free, milli = self.free_gpu_milli, slot.device_milli
        for device in slot.devices:
            if not 0 <= device < len(free) or free[device] < milli:
                return False
        if slot.nic is not None:
            free_nics = {index for index, count in enumerate(self.free_nics) if count > 0}
            if len(free_nics.intersection(slot.nics)) < len(slot.nics):
                return False
        if slot.mig_profile:
            mask = self.mig_mask(slot)
            return bool(mask) and not mask & self.mig_masks.get(slot.devices[0], 0)
        distinct = len(set(slot.devices)) == len(slot.devices)
        return distinct and (milli == WHOLE_GPU or self.fenced or not slot.devices)

    def holds(self, claim: Claim) -> bool:
        """Whether it has the CPU, memory, scratch and extended resources for one more replica."""
        return (
            (claim.cpu_milli <= self.free_cpu_milli or not claim.cpu_milli)
            and (claim.memory_bytes <= self.free_memory_bytes or not claim.memory_bytes)
            and (claim.scratch_bytes <= self.free_scratch_bytes or not claim.scratch_bytes)
            and (not claim.extended or self._has_extended(claim))
        )

    def _has_extended(self, claim: Claim) -> bool:
        return all(need <= self.free_extended.get(name, 0) for name, need in claim.extended)

    def _twin(self) -> Self:
        # Several times faster than `copy.copy`, and every search and placement makes one.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def mig_mask(self, slot: Slot) -> int:
        gpus = self.shape.node.gpus
        if (
            len(slot.devices) != 1
            or slot.devices[0] >= len(gpus)
            or not is_partitioned(gpus[slot.devices[0]])
        ):
            return 0
        wanted = slot.mig_profile, slot.mig_position
        return next((each.mask for each in profiles_of(gpus[slot.devices[0]]) if each[:2] == wanted), 0)
