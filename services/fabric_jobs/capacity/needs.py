"""What a replica needs of a machine that does not exist yet, and such a machine as it is being filled."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from fabric_jobs.capacity.fit import choices, count_on, slot_of
from fabric_jobs.capacity.offers import Offer
from fabric_jobs.capacity.shape_fit import FitByShape


@dataclass(frozen=True, eq=False, slots=True)
class Need:
    """Like replicas share one, which is compared by identity."""

    fits: FitByShape
    image: str | None
    image_disk_bytes: int
    per_machine: Mapping[Offer, int]
    """The offers that could hold a replica, and how many of one job's a machine would."""


class Bin:
    """One machine, and the replicas that are planned on it."""

    __slots__ = ("_node", "held", "offer")

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.held: Counter[Need] = Counter()
        self._node = offer.empty.copy()

    def copy(self) -> "Bin":
        twin = Bin(self.offer)
        twin.held, twin._node = self.held.copy(), self._node.copy()
        return twin

    def add(self, need: Need, replicas: int = 1) -> int:
        """Take as many of these replicas of one job as the fit test lets in, and say how many that was."""
        node, claim = self._node, need.fits.claim
        if self.offer not in need.per_machine or not node.holds(claim):
            return 0
        # An image is on the disk once, however many replicas use it.
        pulled = not need.image_disk_bytes or any(other.image == need.image for other in self.held)
        image_bytes = 0 if pulled else need.image_disk_bytes
        node.free_scratch_bytes -= image_bytes
        shape_fit = need.fits[node.shape]
        most = min(replicas, need.per_machine[self.offer])
        added = count_on(claim, shape_fit, node, most) if node.free_scratch_bytes >= 0 else 0
        for _ in range(added):
            node.take(claim, slot_of(claim, node, choices(claim, shape_fit, node)[0]))
        if added:
            self.held[need] += added
        else:
            node.free_scratch_bytes += image_bytes
        return added
