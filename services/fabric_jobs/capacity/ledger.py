"""What each node has free, and who holds the rest."""

from bisect import bisect_left, insort
from collections.abc import Sequence

from fabric_jobs.capacity.node_state import NodeAccess, NodeState, Shape, Tenancy
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot
from fabric_schemas.config.pools import DEFAULT_LEVELS, Level, Pool, Slices
from fabric_schemas.events.nodes import NodeCordoned
from fabric_schemas.node import Node, OutsideUse

__all__ = ["Ledger", "NodeState", "Tenancy"]


class Ledger:
    """The fleet. Rules may `hold` and `release` to try things out, but must undo that before they return."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeState] = {}
        self.holdings: dict[str, tuple[Claim, tuple[Slot, ...]]] = {}
        self.unlike: set[str] = set()
        """The holders that have slots with claims of their own."""
        self.levels: tuple[Level, ...] = DEFAULT_LEVELS
        self.cordons: dict[str, NodeCordoned] = {}
        self.tenancies: dict[str, Tenancy] = {}
        self.access: dict[str, NodeAccess] = {}
        self.shelves: dict[Shape, dict[int, list[str]]] = {}
        """The open nodes, by shape and then by `widest_milli`. Sorted, so that a trial leaves no trace."""
        self.closed: set[str] = set()
        self.faulty: set[str] = set()
        """The nodes with an unhealthy GPU."""
        self.outside: dict[str, OutsideUse] = {}
        self.revision = 0
        """Counts the changes to the fleet itself, as opposed to what is held on it."""
        self._shelved_at: dict[str, int] = {}
        self._slices: dict[str, Slices] = {}
        self.fenced: set[str] = set()
        self._orphans: dict[str, dict[str, list[Slot]]] = {}
        """What is still held on nodes that are gone, in case they return first."""

    def configure(self, pools: Sequence[Pool], levels: tuple[Level, ...]) -> None:
        self.levels, self._slices = levels, {pool.name: pool.slices for pool in pools}
        self.revision += 1
        for name, node in list(self.nodes.items()):
            if node.shape.slices != self.slices_of(node.node.pool):
                self._rebuild(name)

    def slices_of(self, pool: str) -> Slices:
        return self._slices.get(pool) or Slices()

    def report(self, node: Node, ready: bool = True, outside: OutsideUse | None = None) -> None:
        name, slices = node.name, self.slices_of(node.pool)
        state = NodeState(
            node,
            ready,
            outside=outside,
            cordon=self.cordons.get(name),
            tenancy=self.tenancies.get(name),
            slices=slices,
            fenced=name in self.fenced and slices.share,
        )
        state.access = self.access.get(name)
        if before := self.nodes.get(name):
            self._forget(before)
        state.holders = before.holders if before else self._orphans.pop(name, {})
        for job, slots in state.holders.items():
            for slot in slots:
                state.take(self.holdings[job][0], slot)
        self.nodes[name] = state
        self._shelve(state)
        if not all(gpu.healthy for gpu in node.gpus):
            self.faulty.add(name)
        if outside:
            self.outside[name] = outside
        self.revision += 1

    def remove(self, name: str) -> None:
        if node := self.nodes.pop(name, None):
            self._forget(node)
            self.fenced.discard(name)
            if node.holders:
                self._orphans[name] = node.holders
            self.revision += 1

    def set_cordon(self, name: str, cordon: NodeCordoned | None) -> None:
        if cordon:
            self.cordons[name] = cordon
        else:
            self.cordons.pop(name, None)
        self._rebuild(name)

    def set_tenancy(self, name: str, tenancy: Tenancy | None) -> None:
        """It may be set before the node joins, and stays until it is set to None."""
        if tenancy == self.tenancies.get(name):
            return
        if tenancy is None:
            del self.tenancies[name]
        else:
            self.tenancies[name] = tenancy
        self._rebuild(name)

    def set_access(self, access: dict[str, NodeAccess]) -> None:
        """In place of all that was set before."""
        for name in (self.access.keys() | access.keys()) & self.nodes.keys():
            self.nodes[name].access = access.get(name)
        self.access = access
        self.revision += 1

    @property
    def tells_jobs_apart(self) -> bool:
        """Whether two jobs with one claim may find different room."""
        return bool(self.tenancies or self.access)

    def set_fenced(self, name: str, fenced: bool) -> None:
        if fenced != (name in self.fenced):
            self.fenced ^= {name}
            self._rebuild(name)

    def holders_of(self, name: str) -> dict[str, list[Slot]]:
        """The jobs on a node, even if the node is gone."""
        node = self.nodes.get(name)
        return node.holders if node else self._orphans.get(name, {})

    def hold(self, job: str, claim: Claim, slots: Sequence[Slot]) -> None:
        """Hold these slots in place of whatever the job holds, free or not."""
        self.release(job)
        self.holdings[job] = claim, tuple(slots)
        for slot in slots:
            if slot.claim:
                self.unlike.add(job)
            if node := self.nodes.get(slot.node):
                node.take(claim, slot)
                node.holders.setdefault(job, []).append(slot)
                self._reshelve(node)
            else:
                self._orphans.setdefault(slot.node, {}).setdefault(job, []).append(slot)

    def release(self, job: str) -> None:
        if job not in self.holdings:
            return
        claim, slots = self.holdings.pop(job)
        self.unlike.discard(job)
        for slot in slots:
            if node := self.nodes.get(slot.node):
                node.take(claim, slot, -1)
                node.holders.pop(job, None)
                self._reshelve(node)
            elif orphans := self._orphans.get(slot.node):
                orphans.pop(job, None)
                if not orphans:
                    del self._orphans[slot.node]

    def widest_milli(self) -> int:
        """The most GPU that any open node has free in one piece."""
        return max(map(max, self.shelves.values()), default=0)

    def whole_gpus_free(self) -> int:
        """On the open nodes."""
        shelves = (shelf for by_width in self.shelves.values() for shelf in by_width.items())
        return sum(width // WHOLE_GPU * len(names) for width, names in shelves)

    def are_free(self, job: str, claim: Claim, slots: Sequence[Slot]) -> bool:
        """Whether the job could have all of these slots, counting what it holds now as free."""
        if len(slots) == 1 and job not in self.holdings:
            node = self.nodes.get(slots[0].node)
            return node is not None and node.can_take(claim, slots[0])
        changes: list[tuple[NodeState, Claim, Slot, int]] = []
        held_claim, held = self.holdings.get(job, (claim, ()))
        for slot in held:
            if node := self.nodes.get(slot.node):
                node.take(held_claim, slot, -1)
                changes.append((node, held_claim, slot, 1))
        free = True
        for slot in slots:
            node = self.nodes.get(slot.node)
            if node is None or not node.can_take(claim, slot):
                free = False
                break
            node.take(claim, slot)
            changes.append((node, claim, slot, -1))
        for node, undone, slot, sign in reversed(changes):
            node.take(undone, slot, sign)
        return free

    def _rebuild(self, name: str) -> None:
        if node := self.nodes.get(name):
            self.report(node.node, node.ready, node.outside)

    def _forget(self, node: NodeState) -> None:
        self._unshelve(node)
        self.faulty.discard(node.name)
        self.outside.pop(node.name, None)

    def _reshelve(self, node: NodeState) -> None:
        if node.open and node.widest_milli != self._shelved_at[node.name]:
            self._unshelve(node)
            self._shelve(node)

    def _shelve(self, node: NodeState) -> None:
        if not node.open:
            self.closed.add(node.name)
            return
        widest = self._shelved_at[node.name] = node.widest_milli
        insort(self.shelves.setdefault(node.shape, {}).setdefault(widest, []), node.name)

    def _unshelve(self, node: NodeState) -> None:
        if not node.open:
            self.closed.remove(node.name)
            return
        shelves, widest = self.shelves[node.shape], self._shelved_at.pop(node.name)
        names = shelves[widest]
        del names[bisect_left(names, node.name)]
        if not names:
            del shelves[widest]
            if not shelves:
                del self.shelves[node.shape]
