"""Where a gang stands in the operator's hierarchy."""

from collections.abc import Sequence

from fabric_jobs.capacity.node_state import NodeState
from fabric_schemas.config.pools import HOST, Level
from fabric_schemas.spec import JobSpec

Domain = tuple[str | None, ...]
Offer = tuple[NodeState, int]
"""A node and a number of replicas."""


def is_spread(spec: JobSpec) -> bool:
    """Whether it is a gang that wants a node for each replica."""
    return spec.replicas > 1 and spec.topology is not None and spec.topology.one_per_node


def most_per_node(spec: JobSpec) -> int:
    """How many of its replicas may share a node."""
    return 1 if is_spread(spec) else spec.replicas


def level_names(levels: Sequence[Level]) -> list[str]:
    """From the tightest to the widest."""
    return [HOST, *(level.name for level in levels)]


def domain_of(node: NodeState, level: str, levels: Sequence[Level]) -> Domain | None:
    """Its path from that level up, since racks in different zones may share a name. None if it has none."""
    if level == HOST:
        return (node.name,)
    for index, each in enumerate(levels):
        if each.name == level and each.label in node.node.labels:
            return tuple([node.node.labels.get(wider.label) for wider in levels[index:]])
    return None


def by_domain(
    offers: Sequence[Offer], level: str, levels: Sequence[Level]
) -> dict[Domain | None, list[Offer]]:
    groups: dict[Domain | None, list[Offer]] = {}
    for offer in offers:
        groups.setdefault(domain_of(offer[0], level, levels), []).append(offer)
    return groups


def total(offers: Sequence[Offer]) -> int:
    return sum(count for _, count in offers)


def tightest(
    offers: Sequence[Offer], replicas: int, within: str | None, levels: Sequence[Level]
) -> list[Offer] | None:
    """Take replicas from the lowest level at which one domain has room, and there from the fullest domain."""
    names = level_names(levels)
    if within:
        if within not in names:
            return None
        offers = [offer for offer in offers if domain_of(offer[0], within, levels)]
        names = names[: names.index(within) + 1]
    if total(offers) < replicas:
        return None
    for depth, level in enumerate(names):
        groups = by_domain(offers, level, levels)
        roomy = [group for domain, group in groups.items() if domain and total(group) >= replicas]
        if roomy:
            return _gather(min(roomy, key=total), replicas, names[:depth], levels)
    return None if within else _gather(offers, replicas, names, levels)


def _gather(offers: Sequence[Offer], replicas: int, names: list[str], levels: Sequence[Level]) -> list[Offer]:
    """Span as few domains of each level as will do, from the widest down. Neighbours get adjacent ranks."""
    if not names:
        return [(offers[0][0], replicas)]
    groups = [(total(group), group) for group in by_domain(offers, names[-1], levels).values()]
    groups.sort(key=lambda pair: -pair[0])
    taken: list[Offer] = []
    for index, (room, group) in enumerate(groups):
        if room >= replicas:
            _, last = min((pair for pair in groups[index:] if pair[0] >= replicas), key=lambda pair: pair[0])
            return taken + _gather(last, replicas, names[:-1], levels)
        taken += _gather(group, room, names[:-1], levels)
        replicas -= room
    return taken
