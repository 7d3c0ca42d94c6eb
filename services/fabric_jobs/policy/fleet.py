"""The fleet as the policy counts it: its size, its GPU models, and the pools that a job may use."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_jobs.policy.permissions import capacity_of, closed_pools
from fabric_jobs.state import State
from fabric_jobs.state.usage import Amounts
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
        self._has_closed_pools = any(pool.on_demand or pool.work != "any" for pool in self.config.pools)

    def is_current(self) -> bool:
        return self.revision == self._state.ledger.revision and self.config is self._state.config

    @cached_property
    def capacity(self) -> Amounts:
        """What guarantees are made from: nodes that are up, and growing pools at their maximum."""
        supply, shelves = self._state.machines.supply, self._state.ledger.shelves
        up = ((shape.node, sum(map(len, by_width.values()))) for shape, by_width in shelves.items())
        fixed = [(node, count) for node, count in up if node.pool not in supply.growth]
        return capacity_of(
            self.config, fixed + [each for pool in supply.growth for each in supply.shapes(pool)]
        )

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

    def suitable_pools(self, spec: JobSpec, route: Route) -> set[str]:
        """Those of the route with nodes that are up and of a shape that would do."""
        fits = fit_by_shape(spec.claim)
        pools = {shape.node.pool for shape in self._state.ledger.shelves if not fits[shape].unmet}
        return pools & set(route.pools) if route.pools else pools
