"""Start estimates: a model of the queue, corrected by how its earlier answers fared."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from fabric_jobs.capacity.topology import is_spread
from fabric_jobs.policy import draining
from fabric_jobs.policy.backfill import first_relief
from fabric_jobs.policy.entitlements import Shortfall
from fabric_jobs.policy.order import Order
from fabric_jobs.policy.queue import Lane, Ticket
from fabric_jobs.policy.situation import Situation
from fabric_jobs.state.history import PAD_MS
from fabric_jobs.state.usage import Holding, amount_of
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.reasons.admission import CPU, GPU, BudgetSpent, PoolsClosed, TeamRemoved
from fabric_schemas.reasons.placement import NodesUnavailable
from fabric_schemas.units import HOUR_MS, MINUTE_MS

HOPELESS = (NodesUnavailable, PoolsClosed, TeamRemoved)
"""Waits that no job's end would finish."""
QUANTILES = (0.1, 0.5, 0.9)
_FIRST_FACTORS = (1 / 4, 1, 4)
_FIRST_FACTORS_WEIGHT = 10
"""As many errors of its own as a case needs to count for half."""
_SAMPLES_OF_A_LANE = 6
_HORIZONS = ((5 * MINUTE_MS, "minutes"), (HOUR_MS, "an hour"), (8 * HOUR_MS, "hours"), (math.inf, "days"))


class Estimate(NamedTuple):
    low_ms: int
    likely_ms: int
    high_ms: int
    basis_ms: int
    case: str


class Forecast:
    """For any number of jobs at one moment."""

    def __init__(self, situation: Situation, order: Order) -> None:
        self._situation, self._order, self._state = situation, order, situation.state
        self._expected_ms = cache(self._state.history.expected_ms)
        self._pools: dict[Lane, frozenset[str]] = {}
        self._ahead: dict[Ticket, dict[Lane, int]] = {}
        self._short_of_quota: dict[Lane, bool] = {}
        self._running: dict[tuple[frozenset[str], str], draining.Loads] = {}

    def ahead(self, ticket: Ticket) -> dict[Lane, int]:
        """By lane, how many jobs the policy takes first among those that could take its room or its quota."""
        if ticket in self._ahead:
            return self._ahead[ticket]
        key_of, pools, counts = self._order.key, self._pools_of(ticket), self._ahead.setdefault(ticket, {})
        key = key_of(ticket)
        for lane in self._situation.queue.lanes():
            tickets = lane.by_turn
            if key_of(tickets[0]) < key and self._competes(ticket, pools, lane):
                counts[lane] = bisect_left(tickets, key, key=key_of)
        return counts

    def estimate(self, ticket: Ticket) -> Estimate | None:
        """None if no job's end would let it start."""
        situation, now_ms = self._situation, self._situation.now_ms
        routes, ahead = situation.routes(ticket), self.ahead(ticket)
        shortfall = situation.shortfall(ticket, routes[0])
        earliest_ms, basis_ms = now_ms, self._wait_for_room_ms(ticket, ahead)
        if shortfall and isinstance(shortfall.reason, BudgetSpent):
            earliest_ms = shortfall.reason.renews_ms
        elif shortfall:
            if first_relief(self._state, shortfall) is None:
                return None
            basis_ms = max(basis_ms, self._wait_for_quota_ms(ticket, ahead, shortfall))
        latest_ms = self._latest_ms(ticket, shortfall, ahead)
        basis_ms = min(basis_ms, latest_ms - earliest_ms)
        case = self._case(ticket, shortfall, basis_ms)
        low, likely, high = (
            round(min(latest_ms, earliest_ms + max(0, basis_ms * factor + padding)))
            for factor, padding in self._corrections(case)
        )
        return Estimate(low, likely, high, round(earliest_ms - now_ms + basis_ms), case)

    def _competes(self, ticket: Ticket, pools: frozenset[str], lane: Lane) -> bool:
        if bool(lane.amounts[GPU]) != bool(ticket.lane.amounts[GPU]):
            return False
        return not pools or not pools.isdisjoint(self._pools_of(lane.by_turn[0]))

    def _pools_of(self, ticket: Ticket) -> frozenset[str]:
        if ticket.lane not in self._pools:
            situation = self._situation
            suitable = (
                situation.fleet.suitable_pools(ticket.lane, each) for each in situation.routes(ticket)
            )
            self._pools[ticket.lane] = frozenset[str]().union(*suitable)
        return self._pools[ticket.lane]

    def _wait_for_room_ms(self, ticket: Ticket, ahead: dict[Lane, int]) -> float:
        pools = self._pools_of(ticket)
        resource = GPU if ticket.lane.amounts[GPU] else CPU
        if (pools, resource) not in self._running:
            self._running[pools, resource] = self._remaining(self._held_in(pools), resource)
        unlimited = {lane: count for lane, count in ahead.items() if not self._is_short_of_quota(lane)}
        free = self._free(ticket, pools, resource)
        work = self._work(unlimited, resource)
        needed = ticket.lane.amounts[resource]
        if not unlimited and self._situation.room(ticket, self._situation.routes(ticket)[0]):
            return 0
        return draining.wait_ms(self._running[pools, resource], work, min(free, needed / 2), needed)

    def _held_in(self, pools: frozenset[str]) -> Iterable[Holding]:
        ledger, holdings = self._state.ledger, self._state.usage.holdings
        names = {name for name, node in ledger.nodes.items() if node.node.pool in pools}
        # A job that waits for machines holds quota and no slot.
        return [
            holdings[job] for job, (_, slots) in ledger.holdings.items() if slots and slots[0].node in names
        ]

    def _is_short_of_quota(self, lane: Lane) -> bool:
        if lane not in self._short_of_quota:
            situation, head = self._situation, lane.by_turn[0]
            self._short_of_quota[lane] = all(
                situation.shortfall(head, each) for each in situation.routes(head)
            )
        return self._short_of_quota[lane]

    def _free(self, ticket: Ticket, pools: frozenset[str], resource: str) -> float:
        """In pieces that a replica could use."""
        least, spread = ticket.lane.least_milli, is_spread(ticket.job.spec)
        return sum(
            (least if spread else width) * len(names)
            for shape, by_width in self._state.ledger.shelves.items()
            if resource == GPU and shape.node.pool in pools
            for width, names in by_width.items()
            if width >= least and ticket.job.spec.replicas > 1
        )

    def _wait_for_quota_ms(self, ticket: Ticket, ahead: dict[Lane, int], shortfall: Shortfall) -> float:
        usage, resource = self._state.usage, shortfall.resource
        held = (
            each
            for team in shortfall.teams
            for each in usage.of(team).holdings.values()
            if shortfall.counts(each)
        )
        own = {lane: count for lane, count in ahead.items() if lane.line.team in shortfall.teams}
        return draining.wait_ms(
            self._remaining(held, resource), self._work(own, resource), 0, shortfall.amount
        )

    def _remaining(self, holdings: Iterable[Holding], resource: str) -> draining.Loads:
        """A run ends at any moment within twice its expected length, or the rest of its timeout."""
        held = list(holdings)
        left_ms = np.array([each.ends_ms for each in held], float) - self._situation.now_ms
        expected_ms = np.array([self._expected_ms(each.timeout_ms) for each in held], float)
        amounts = [amount_of(each.amounts, resource) for each in held]
        return draining.binned(np.minimum(left_ms, 2 * expected_ms), amounts)

    def _work(self, ahead: dict[Lane, int], resource: str) -> draining.Loads:
        spans, amounts = [], []
        for lane, count in ahead.items():
            samples = lane.by_turn[: count : -(-count // _SAMPLES_OF_A_LANE)]
            spans += [self._expected_ms(each.timeout_ms) for each in samples]
            amounts += [amount_of(lane.amounts, resource) * count / len(samples)] * len(samples)
        return draining.binned(spans, amounts)

    def _latest_ms(self, ticket: Ticket, shortfall: Shortfall | None, ahead: dict[Lane, int]) -> float:
        """What its reservation promises."""
        reservation = self._state.reservations.by_job.get(ticket.job.id)
        if reservation and (reservation.victims or not shortfall):
            return max(self._situation.now_ms, reservation.start_ms)
        return math.inf

    def _case(self, ticket: Ticket, shortfall: Shortfall | None, basis_ms: float) -> str:
        size = "large" if ticket.lane.load_milli > WHOLE_GPU else "small"
        horizon = next(name for most_ms, name in _HORIZONS if basis_ms < most_ms)
        turn = "late" if ticket.place[0] - self._situation.now_ms > 20 * HOUR_MS else "soon"
        return f"{shortfall.reason.code if shortfall else 'room'}, {size}, {turn}, {horizon}"

    def _corrections(self, case: str) -> list[tuple[float, float]]:
        """For each quantile, a factor and an addition."""
        errors = self._state.history.errors.get(case, ())
        trust = len(errors) / (len(errors) + _FIRST_FACTORS_WEIGHT)
        seen = np.quantile(errors, QUANTILES) if errors else np.zeros(len(QUANTILES))
        factors = np.exp(trust * seen + (1 - trust) * np.log(_FIRST_FACTORS))
        return [(factor, trust * PAD_MS * (factor - 1)) for factor in factors.tolist()]
