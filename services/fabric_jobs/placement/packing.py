"""The choice of node and device for one replica: the one that leaves the most GPU usable."""

from collections.abc import Callable, Hashable, Iterator, Sequence

from fabric_jobs.capacity.fit import Choice, choices, is_eligible, slot_of
from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.capacity.node_state import NodeState, Shape
from fabric_jobs.capacity.shape_fit import FitByShape, fit_by_shape
from fabric_jobs.placement.fragmentation import FragmentationScorer, Free
from fabric_schemas.claim import Claim, Slot

_NODES_PER_SHELF = 32
"""Bounds a decision's work. The nodes of one shelf are alike in shape and in free GPUs."""
_REMEMBERED = 100_000
_NO_FIT = float("inf"), None

_Verdict = tuple[float, Choice | None]
"""The usable GPU that a claim would take from a node, and the devices with which it takes the least."""


class Packer:
    """Packs for one mix. What it works out holds for every node with the same capacity free."""

    def __init__(self, typical: Sequence[tuple[Claim, float]]) -> None:
        self.typical = typical
        self._scorer = FragmentationScorer(typical)
        self._usable: dict[Free, float] = {}
        self._verdicts: dict[Claim, dict[Hashable, _Verdict]] = {}
        self._remembered = 0

    def improve(
        self,
        ledger: Ledger,
        claim: Claim,
        room: Slot,
        may_use_shape: Callable[[Shape], bool],
        may_use_node: Callable[[NodeState], bool],
        rent_of: Callable[[NodeState], int] | None = None,
    ) -> Slot:
        """The best slot for a replica that holds `room`, which wins any tie. It never holds more GPU.

        Where nodes have a rent, the lowest decides first.
        """
        fits = fit_by_shape(claim)
        home = ledger.nodes[room.node].copy()
        home.take(claim, room, -1)
        nodes = {home.signature: home}
        rents = {home.signature: rent_of(home) if rent_of else 0}
        for node in _others(ledger, fits, room, may_use_shape):
            signature, rent = node.signature, rent_of(node) if rent_of else 0
            if (
                (signature not in nodes or rent < rents[signature])
                and is_eligible(claim, fits[node.shape], node)
                and may_use_node(node)
            ):
                nodes[signature], rents[signature] = node, rent
        verdicts = self._judge(fits, nodes)
        fitting = (signature for signature in nodes if verdicts[signature][1])
        best = min(fitting, key=lambda each: (rents[each], verdicts[each][0]), default=home.signature)
        node, choice = nodes[best], verdicts[best][1]
        slot = slot_of(claim, node, choice) if choice else room
        return slot if slot.gpu_milli <= room.gpu_milli else room

    def _judge(self, fits: FitByShape, nodes: dict[Hashable, NodeState]) -> dict[Hashable, _Verdict]:
        if self._remembered > _REMEMBERED:
            self._usable, self._verdicts, self._remembered = {}, {}, 0
        verdicts, usable = self._verdicts.setdefault(fits.claim, {}), self._usable
        unjudged = [
            (signature, _free(node), list(_outcomes(fits, node)))
            for signature, node in nodes.items()
            if signature not in verdicts
        ]
        states = (state for _, now, outcomes in unjudged for state in (now, *(then for then, _ in outcomes)))
        if unknown := list(dict.fromkeys(state for state in states if state not in usable)):
            usable.update(zip(unknown, self._scorer.usable_milli(unknown), strict=True))
        for signature, now, outcomes in unjudged:
            # Rounded, so that the last bits of a sum never decide between equals.
            losses = ((round(usable[now] - usable[then], 3), choice) for then, choice in outcomes)
            verdicts[signature] = min(losses, key=lambda verdict: verdict[0], default=_NO_FIT)
        self._remembered += len(unjudged) + len(unknown)
        return verdicts


def _others(
    ledger: Ledger, fits: FitByShape, room: Slot, may_use_shape: Callable[[Shape], bool]
) -> Iterator[NodeState]:
    """The fullest first, so that they win ties."""
    shelves = [
        (widest, shape.order, names)
        for shape, by_width in ledger.shelves.items()
        if not fits[shape].unmet
        and (least := fits[shape].least_milli) <= room.gpu_milli
        and may_use_shape(shape)
        for widest, names in by_width.items()
        if widest >= least
    ]
    nodes, cpu_milli, memory_bytes = ledger.nodes, fits.claim.cpu_milli, fits.claim.memory_bytes
    for *_, names in sorted(shelves):
        left = _NODES_PER_SHELF
        for name in names:
            node = nodes[name]
            if (
                node.free_cpu_milli >= cpu_milli
                and node.free_memory_bytes >= memory_bytes
                and name != room.node
            ):
                yield node
                if not (left := left - 1):
                    break


def _free(node: NodeState) -> Free:
    gpus = tuple(sorted(node.free_gpu_milli))
    return Free(node.shape, node.free_cpu_milli, node.free_memory_bytes, node.free_scratch_bytes, gpus)


def _outcomes(fits: FitByShape, node: NodeState) -> Iterator[tuple[Free, Choice]]:
    claim = fits.claim
    cpu_milli, memory_bytes = (
        node.free_cpu_milli - claim.cpu_milli,
        node.free_memory_bytes - claim.memory_bytes,
    )
    scratch_bytes = node.free_scratch_bytes - claim.scratch_bytes
    for choice in choices(claim, fits[node.shape], node):
        gpus = list(node.free_gpu_milli)
        for device in choice.devices:
            gpus[device] -= choice.milli
        yield Free(node.shape, cpu_milli, memory_bytes, scratch_bytes, tuple(sorted(gpus))), choice
