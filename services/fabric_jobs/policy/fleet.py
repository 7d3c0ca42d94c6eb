"""The fleet as the policy counts it: its size, its GPU models, and the pools that a job may use."""

from collections import Counter, defaultdict
from functools import cache, cached_property
from typing import NamedTuple

from fabric_jobs.policy.permissions import closed_pools
from fabric_jobs.policy.queue import Lane
from fabric_jobs.state import State
from fabric_jobs.state.usage import Amounts
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.node import Node
from fabric_schemas.reasons.admission import CPU, GPU, MEMORY, gpus_of
from fabric_schemas.spec import JobSpec


class Route(NamedTuple):
    """Pools in which to look for room."""

    pools: tuple[str, ...]
    """Empty means any."""
    overflow: bool = False


_ANYWHERE = (Route(()),)


class Fleet:
    """Good until a node or the operator's file changes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.config = state.config
        self.revision = state.ledger.revision
        self.rank = cache(self.config.policy.rank_of)
        self._has_closed_pools = any(pool.on_demand or pool.work != "any" for pool in self.config.pools)

    def is_current(self) -> bool:
        return self.revision == self._state.ledger.revision and self.config is self._state.config

    @cached_property
    def capacity(self) -> Amounts:
        """What guarantees are made from: nodes that are up, and growing pools at their maximum."""
        supply, overflow = self._state.machines.supply, self._state.usage.overflow_pools
        total: Counter[str] = Counter()
        for shape, by_width in self._state.ledger.shelves.items():
            if shape.node.pool not in overflow and shape.node.pool not in supply.growth:
                total += _amounts_in(shape.node, sum(map(len, by_width.values())))
        for pool in supply.growth.keys() - overflow:
            largest: Counter[str] = Counter()
            for node, count in supply.shapes(pool):
                largest |= _amounts_in(node, count)
            total += largest
        return total

    @cached_property
    def nodes_by_product(self) -> dict[str, set[str]]:
        """With the products that could be bought."""
        found: dict[str, set[str]] = defaultdict(set)
        for node in self._state.ledger.nodes.values():
            for gpu in node.shape.node.gpus[:1]:
                found[gpu.model].add(node.name)
        for expected in self._state.machines.supply.expected.values():
            for gpu in expected.gpus[:1]:
                found.setdefault(gpu.model, set())
        return dict(sorted(found.items()))

    @cached_property
    def pools(self) -> list[str]:
        reported = {shape.node.pool for shape in self._state.ledger.shelves}
        return sorted(reported | {pool.name for pool in self.config.pools})

    def routes(self, team: str, spec: JobSpec) -> tuple[Route, ...]:
        """The ordinary pools, then the overflow."""
        if not self._has_closed_pools:
            return (Route(spec.pools),) if spec.pools else _ANYWHERE
        closed, overflow = closed_pools(self.config, team, spec), self._state.usage.overflow_pools
        usable = [pool for pool in spec.pools or self.pools if pool not in closed]
        ordinary = Route(tuple(pool for pool in usable if pool not in overflow))
        on_demand = Route(tuple(pool for pool in usable if pool in overflow), overflow=True)
        return tuple(route for route in (ordinary, on_demand) if route.pools)

    def suitable_pools(self, lane: Lane, route: Route) -> set[str]:
        """Those of the route with nodes that are up and of a shape that would do."""
        terms = lane.terms
        pools = {shape.node.pool for shape in self._state.ledger.shelves if not terms[shape].unmet}
        return pools & set(route.pools) if route.pools else pools


def _amounts_in(node: Node, count: int) -> Counter[str]:
    amounts = Counter({CPU: node.cpu_milli * count, MEMORY: node.memory_bytes * count})
    for gpu in node.gpus:
        amounts.update(dict.fromkeys((GPU, gpus_of(gpu.model)), WHOLE_GPU * count))
    return amounts
