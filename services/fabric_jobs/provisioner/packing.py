"""The cheapest set of machines that holds a batch of replicas, or one close to it.

Each round fills machines greedily by the value of what they hold, then corrects each need's value to its
share of the machine that it landed on (sequential value correction). The cheapest round wins.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

from fabric_jobs.capacity.limits import Budget
from fabric_jobs.capacity.needs import Bin, Need
from fabric_jobs.capacity.offers import Offer

MOST_ROUNDS = 12
MOST_FILLS = 400_000
"""Bounds the time of one packing: a large batch gets fewer rounds."""
MOST_MACHINES_TO_MERGE = 40

Costs = Mapping[Offer, float]


def cheapest(demand: Mapping[Need, int], offers: Sequence[Offer], budget: Budget) -> list[Bin] | None:
    """Machines for every replica, inside the budget, or None. The budget is left as it was."""
    offers = [offer for offer in offers if any(offer in need.per_machine for need in demand)]
    offers = [offer for offer in offers if budget.allows(offer.charges)]
    if not all(any(offer in need.per_machine for offer in offers) for need in demand):
        return None
    bins = _search(demand, {offer: offer.cost for offer in offers}, budget)
    return bins if bins is not None else _search(demand, _thrifty(offers, budget), budget)


def _thrifty(offers: Sequence[Offer], budget: Budget) -> Costs:
    """Costs for when a limit binds: first the share of any limit that a machine takes, then its price."""
    dearest = max(offer.cost for offer in offers)

    def share(offer: Offer) -> float:
        left = ((amount, budget.headroom(limit)) for limit, amount in offer.charges)
        return max(amount / headroom if headroom else 0.0 for amount, headroom in left)

    return {offer: offer.cost / dearest + 1000 * share(offer) for offer in offers}


def _search(demand: Mapping[Need, int], costs: Costs, budget: Budget) -> list[Bin] | None:
    by_cost = sorted(costs, key=costs.__getitem__)
    values = {need: _first_value(need, costs) for need in demand}
    best, best_cost = None, float("inf")
    rounds = max(1, min(MOST_ROUNDS, MOST_FILLS // (len(demand) ** 2 * len(costs))))
    for _ in range(rounds if len(demand) > 1 else 1):
        left = budget.copy()
        bins = _greedy(demand, values, costs, left)
        if bins is None:
            break
        bins = _improved(bins, by_cost, costs, left)
        if (cost := sum(costs[each.offer] for each in bins)) < best_cost:
            best, best_cost = bins, cost
        values = _corrected(values, demand, bins, costs)
    return best


def _first_value(need: Need, costs: Costs) -> float:
    """Between what a replica costs alone and what it costs on a machine that is full of its like."""
    usable = [offer for offer in costs if offer in need.per_machine]
    alone = min(costs[offer] for offer in usable)
    return (alone + min(costs[offer] / need.per_machine[offer] for offer in usable)) / 2


def _greedy(
    demand: Mapping[Need, int], values: Mapping[Need, float], costs: Costs, budget: Budget
) -> list[Bin] | None:
    left = Counter(demand)
    order = sorted(demand, key=values.__getitem__, reverse=True)
    bins: list[Bin] = []
    candidates: dict[Offer, Bin] = {}
    while left:
        # A candidate that uses only replicas that are still left would come out the same again.
        candidates = {
            offer: candidate
            if (candidate := candidates.get(offer)) and candidate.held <= left
            else _filled(offer, order, left)
            for offer in costs
            if budget.allows(offer.charges)
        }
        best = max(
            candidates.values(),
            key=lambda candidate: (
                sum(values[need] * count for need, count in candidate.held.items()) / costs[candidate.offer]
            ),
            default=None,
        )
        if best is None or not best.held:
            return None
        bins.append(candidates.pop(best.offer))
        budget.charge(best.offer.charges)
        left -= best.held
    return bins


def _filled(offer: Offer, order: Sequence[Need], left: Mapping[Need, int]) -> Bin:
    candidate = Bin(offer)
    for need in order:
        if need in left:
            candidate.add(need, left[need])
    return candidate


def _improved(bins: list[Bin], by_cost: Sequence[Offer], costs: Costs, budget: Budget) -> list[Bin]:
    """Swap a machine, or two, for one that costs less."""

    def replacement(group: Sequence[Bin]) -> Bin | None:
        held = sum((each.held for each in group), Counter[Need]())
        cost = sum(costs[each.offer] for each in group)
        for each in group:
            budget.charge(each.offer.charges, -1)
        cheaper = (offer for offer in by_cost if costs[offer] < cost and budget.allows(offer.charges))
        found = next(filter(None, (_holding(offer, held) for offer in cheaper)), None)
        for each in [found] if found else group:
            budget.charge(each.offer.charges)
        return found

    bins = [replacement([each]) or each for each in bins]
    if len(bins) > MOST_MACHINES_TO_MERGE:
        return bins
    remaining = dict(enumerate(bins))
    for first, second in combinations(range(len(bins)), 2):
        both = first in remaining and second in remaining
        if both and (merged := replacement([remaining[first], remaining[second]])):
            remaining[first] = merged
            del remaining[second]
    return list(remaining.values())


def _holding(offer: Offer, held: Mapping[Need, int]) -> Bin | None:
    if not all(need.per_machine.get(offer, 0) >= count for need, count in held.items()):
        return None
    candidate = Bin(offer)
    return candidate if all(candidate.add(need, count) == count for need, count in held.items()) else None


def _corrected(
    values: Mapping[Need, float], demand: Mapping[Need, int], bins: Sequence[Bin], costs: Costs
) -> dict[Need, float]:
    paid = dict.fromkeys(demand, 0.0)
    for each in bins:
        rate = costs[each.offer] / sum(values[need] * count for need, count in each.held.items())
        for need, count in each.held.items():
            paid[need] += rate * values[need] * count
    return {need: (values[need] + paid[need] / demand[need]) / 2 for need in demand}
