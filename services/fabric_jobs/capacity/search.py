"""Room for a whole job: a slot for every replica, or none."""

from collections.abc import Collection, Container, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import filterfalse, islice

from fabric_jobs.capacity import topology
from fabric_jobs.capacity.fit import count_on, is_eligible, slots_on
from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.roles import room_for_roles
from fabric_jobs.capacity.shape_fit import FitByShape, fit_by_shape
from fabric_jobs.capacity.topology import Offer
from fabric_schemas.claim import Slot
from fabric_schemas.config.pools import Level
from fabric_schemas.spec import JobSpec


def find_room(
    ledger: Ledger,
    spec: JobSpec,
    *,
    job: str | None = None,
    now_ms: int = 0,
    pools: Collection[str] = (),
    barred: Container[str] = (),
    avoid: Collection[str] = (),
    first: Collection[str] = (),
) -> tuple[Slot, ...] | None:
    """The tightest room for the job. It changes nothing, and finds any that there is for like replicas.

    `pools` takes the place of the spec's own. Nodes in `barred` are never used, and those in `avoid` only if
    the job fits nowhere else. Those in `first` are used before any other. `job` and `now_ms` are for nodes
    that take only some jobs.
    """
    if spec.roles and spec.is_unlike:
        for_part = partial(find_room, ledger, job=job, now_ms=now_ms, pools=pools, avoid=avoid, first=first)
        return room_for_roles(ledger, spec, for_part, barred)
    fits, pools = fit_by_shape(spec.claim), pools or spec.pools
    whole_gpus = 0 if spec.claim.is_slice or spec.claim.mig_profile else spec.claim.gpu_count
    if spec.replicas > 1 and ledger.whole_gpus_free() < spec.replicas * whole_gpus:
        return None
    for shunned in (avoid, ()) if avoid else ((),):
        nodes = (
            node
            for node in _candidates(ledger, fits, pools, barred)
            if node.name not in shunned and not node.refusal(spec, job, now_ms)
        )
        search = partial(_room_around, set(first)) if first else _room
        if room := search(fits, spec, nodes, ledger.levels):
            return room
    return None


def _room_around(
    kept: set[str], fits: FitByShape, spec: JobSpec, nodes: Iterable[NodeState], levels: Sequence[Level]
) -> tuple[Slot, ...] | None:
    """On the kept nodes and as few others as will do, the nearest first."""
    everyone = list(nodes)
    chosen = [node for node in everyone if node.name in kept]

    def distance(node: NodeState) -> list[bool]:
        is_apart = (
            topology.domain_of(node, level.name, levels) != topology.domain_of(chosen[0], level.name, levels)
            for level in reversed(levels)
        )
        return [node.node.pool != chosen[0].node.pool, *is_apart]

    others = sorted((node for node in everyone if node.name not in kept), key=distance) if chosen else []
    room = _room(fits, spec, chosen, levels)
    for node in others[: 0 if room else spec.replicas]:
        chosen.append(node)
        if room := _room(fits, spec, chosen, levels):
            break
    return room or _room(fits, spec, everyone, levels)


def _candidates(
    ledger: Ledger, fits: FitByShape, pools: Collection[str], barred: Container[str]
) -> Iterator[NodeState]:
    """The eligible nodes: first those that would give the least GPU, and among them the fullest."""
    shelves = []
    for shape, by_width in ledger.shelves.items():
        offered = fits[shape]
        if not offered.unmet and (not pools or shape.node.pool in pools):
            least = offered.least_milli
            shelves += [
                (least, widest, shape.order, names) for widest, names in by_width.items() if widest >= least
            ]
    shelves.sort()
    claim, nodes = fits.claim, ledger.nodes
    for *_, names in shelves:
        for name in filterfalse(barred.__contains__, names):
            node = nodes[name]
            if is_eligible(claim, fits[node.shape], node):
                yield node


class ReplicaCounter:
    """For one claim on eligible nodes. A large gang meets many alike, so each kind is judged once."""

    def __init__(self, fits: FitByShape, most: int) -> None:
        self._fits, self._most = fits, most
        self._counts: dict[Hashable, int] = {}
        self._copies: dict[Hashable, list[_Copies]] = {}

    def count(self, node: NodeState) -> int:
        if (count := self._counts.get(signature := node.signature)) is None:
            count = self._counts[signature] = count_on(
                self._fits.claim, self._fits[node.shape], node, self._most
            )
        return count

    def slots(self, node: NodeState, count: int) -> list[Slot]:
        if (copies := self._copies.get(like := (node.signature, count))) is None:
            found = list(islice(slots_on(self._fits.claim, self._fits[node.shape], node), count))
            self._copies[like] = [_copies_of(slot.model_copy(update={"node": ""})) for slot in found]
            return found
        return [each[node.name] for each in copies]


class _Copies(dict[str, Slot]):
    """Of one slot, by node. A copy is dear, and equal reservations compare at once if they share theirs."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot

    def __missing__(self, node: str) -> Slot:
        return self.setdefault(node, self._slot.model_copy(update={"node": node}))


@lru_cache(maxsize=64)
def _copies_of(slot: Slot) -> _Copies:
    return _Copies(slot)


def _room(
    fits: FitByShape, spec: JobSpec, nodes: Iterable[NodeState], levels: Sequence[Level]
) -> tuple[Slot, ...] | None:
    if spec.replicas == 1:
        for node in nodes:
            for slot in slots_on(spec.claim, fits[node.shape], node):
                return (slot,)
        return None
    counter = ReplicaCounter(fits, topology.most_per_node(spec))
    return room_in(((node, count) for node in nodes if (count := counter.count(node))), counter, spec, levels)


def room_in(
    offers: Iterable[Offer], counter: ReplicaCounter, spec: JobSpec, levels: Sequence[Level]
) -> tuple[Slot, ...] | None:
    """Among eligible nodes that have been counted, in the order given. Of roles it seats the main part."""
    replicas = spec.replicas
    if spec.topology and (spec.topology.within or spec.topology.prefer):
        taken = topology.tightest(list(offers), replicas, spec.topology.within, levels)
    else:
        taken = _first_enough(offers, replicas)
    if taken is None:
        return None
    return tuple(islice((slot for offer in taken for slot in counter.slots(*offer)), replicas))


def _first_enough(offers: Iterable[Offer], replicas: int) -> list[Offer] | None:
    """A gang runs at the pace of its slowest replica, so it spans pools only when no one pool will do."""
    by_pool: dict[str, list[Offer]] = {}
    room: dict[str, int] = {}
    for node, count in offers:
        pool = node.node.pool
        by_pool.setdefault(pool, []).append((node, count))
        room[pool] = room.get(pool, 0) + count
        if room[pool] >= replicas:
            return by_pool[pool]
    if sum(room.values()) < replicas:
        return None
    return [offer for pool in sorted(room, key=lambda pool: -room[pool]) for offer in by_pool[pool]]
