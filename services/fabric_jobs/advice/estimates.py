"""Start estimates: a model of the queue, corrected by how its earlier answers fared."""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import takewhile
from operator import itemgetter

from fabric_jobs.advice.calibration import Calibration
from fabric_jobs.advice.queue_model import Demand, Prospect, Releases, Setting, features_of
from fabric_jobs.advice.windows import clear_of_windows_ms
from fabric_jobs.capacity.topology import is_spread
from fabric_jobs.policy import gates
from fabric_jobs.policy.backfill import first_opening, first_relief
from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.entitlements import Scope, Shortfall
from fabric_jobs.policy.lanes import Lane, Ticket
from fabric_jobs.policy.order import Key
from fabric_jobs.state.usage import Holding, amount_of, waiting_since_ms
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.events.policy import Estimated
from fabric_schemas.reasons.admission import CPU, GPU, BudgetSpent, PoolsClosed, TeamRemoved
from fabric_schemas.reasons.placement import NodesUnavailable

HOPELESS = (NodesUnavailable, PoolsClosed, TeamRemoved)
"""Waits that no job's end would finish."""


class Forecast:
    """For any number of jobs at one moment."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context, self._state, self._now_ms = context, context.state, context.now_ms
        self._pools: dict[Hashable, frozenset[str]] = {}
        self._ahead: dict[Ticket, dict[Lane, int]] = {}
        self._short_of_quota: dict[Lane, bool] = {}
        self._releases: dict[tuple[object, str], Releases] = {}

    def jobs_ahead(self, ticket: Ticket) -> int:
        """Those that a quota holds back take nothing from it, unless it waits for the same quota."""
        ahead = self._lanes_ahead(ticket)
        lack = gates.shortfall(self._context, ticket, self._context.routes(ticket)[0])
        rivals = self._rivals(ahead, lack) if lack else {}
        return sum(
            count for lane, count in ahead.items() if lane in rivals or not self._is_short_of_quota(lane)
        )

    def estimate(self, ticket: Ticket) -> Estimated | None:
        """None if no job's end would let it start."""
        context, now_ms, ahead = self._context, self._now_ms, self._lanes_ahead(ticket)
        shortfall = gates.shortfall(context, ticket, context.routes(ticket)[0])
        if (prospect := self._prospect_of_room(ticket, ahead)) is None:
            return None
        earliest_ms = now_ms
        if shortfall and isinstance(shortfall.reason, BudgetSpent):
            earliest_ms = shortfall.reason.renews_ms
        elif shortfall:
            if (of_quota := self._prospect_of_quota(ticket, ahead, shortfall)) is None:
                return None
            prospect = max(prospect, of_quota)
        features = features_of(prospect, self._setting(ticket, ahead))
        latest_ms = self._latest_ms(ticket, shortfall)
        starts_ms = [
            round(min(latest_ms, earliest_ms + each)) for each in self._calibration.waits_ms(features)
        ]
        low_ms, likely_ms, high_ms = (clear_of_windows_ms(context, ticket, each) for each in starts_ms)
        return Estimated(
            job=ticket.job.id,
            low_ms=low_ms,
            likely_ms=likely_ms,
            high_ms=high_ms,
            basis_ms=round(earliest_ms - now_ms + prospect.in_turn_ms),
            case=shortfall.reason.code if shortfall else "room",
            features=features if earliest_ms == now_ms and likely_ms == starts_ms[1] else (),
        )

    @cached_property
    def _calibration(self) -> Calibration:
        return Calibration(self._state.history, self._now_ms)

    @cached_property
    def _heads(self) -> list[tuple[Key, Lane]]:
        key_of, lanes = self._context.order.key, self._context.queue.lanes()
        return sorted(((key_of(lane.tickets[0]), lane) for lane in lanes), key=itemgetter(0))

    def _lanes_ahead(self, ticket: Ticket) -> dict[Lane, int]:
        """By lane, how many jobs the order takes first among those that could take its room or its quota."""
        if ticket not in self._ahead:
            key_of, pools = self._context.order.key, self._pools_of(ticket)
            key = key_of(ticket)
            self._ahead[ticket] = {
                lane: len(lane.tickets)
                if key_of(lane.tickets[-1]) < key
                else bisect_left(lane.tickets, key, key=key_of)
                for _, lane in takewhile(lambda head: head[0] < key, self._heads)
                if bool(lane.least_milli) == bool(ticket.lane.least_milli)
                and (not pools or not pools.isdisjoint(self._pools_of(lane.tickets[0])))
            }
        return self._ahead[ticket]

    def _pools_of(self, ticket: Ticket) -> frozenset[str]:
        """Those that suit the head of its lane."""
        context, head = self._context, (ticket.lane.tickets or [ticket])[0]
        if (like := (head.lane.shape, head.size, routes := context.routes(ticket))) not in self._pools:
            suitable = (context.fleet.suitable_pools(head.job.spec, route) for route in routes)
            self._pools[like] = frozenset[str]().union(*suitable)
        return self._pools[like]

    def _prospect_of_room(self, ticket: Ticket, ahead: dict[Lane, int]) -> Prospect | None:
        pools, resource = self._pools_of(ticket), GPU if ticket.amounts[GPU] else CPU
        unlimited = {lane: count for lane, count in ahead.items() if not self._is_short_of_quota(lane)}
        if not unlimited and self._context.room(ticket, self._context.routes(ticket)[0]):
            return Prospect()
        if (pools, resource) not in self._releases:
            self._releases[pools, resource] = Releases(self._holdings_in(pools), resource, self._now_ms)
        releases, needed = self._releases[pools, resource], ticket.amounts[resource]
        if releases.has_endless and not first_opening(self._state, ticket.job, pools, set(), self._now_ms):
            return None
        lacking = max(needed - self._gathered_milli(ticket, pools), needed / ticket.job.spec.replicas)
        return self._prospect(releases, ticket, resource, lacking, unlimited)

    def _holdings_in(self, pools: frozenset[str]) -> Iterable[Holding]:
        holdings = self._state.usage.holdings
        if pools.issuperset(self._context.fleet.pools):
            return holdings.values()
        nodes = (node for node in self._state.ledger.nodes.values() if node.node.pool in pools)
        return {job: holdings[job] for node in nodes for job in node.holders}.values()

    def _prospect_of_quota(self, ticket: Ticket, ahead: dict[Lane, int], lack: Shortfall) -> Prospect | None:
        entitlements, team = self._context.entitlements, ticket.job.team
        if first_relief(entitlements, team, lack) is None:
            return None
        releases = Releases(
            entitlements.holdings_in(lack.scope, lack.resource, team), lack.resource, self._now_ms
        )
        return self._prospect(releases, ticket, lack.resource, lack.amount, self._rivals(ahead, lack))

    def _rivals(self, ahead: dict[Lane, int], lack: Shortfall) -> dict[Lane, int]:
        """Those that count against the same quota or budget."""
        scopes, jobs = self._context.entitlements.scopes, ((lane, lane.tickets[0].job) for lane in ahead)
        return {
            lane: ahead[lane]
            for lane, job in jobs
            if lack.scope in (Scope("budget", job.team), *scopes(job.team, job.priority, job.submitter))
        }

    def _is_short_of_quota(self, lane: Lane) -> bool:
        if self._context.entitlements.bind and lane not in self._short_of_quota:
            context, head = self._context, lane.tickets[0]
            self._short_of_quota[lane] = all(
                gates.shortfall(context, head, each) for each in context.routes(head)
            )
        return self._short_of_quota.get(lane, False)

    def _setting(self, ticket: Ticket, ahead: dict[Lane, int]) -> Setting:
        pools, own = self._pools_of(ticket), (lane for lane in ahead if lane.line.team == ticket.job.team)
        since_ms = min((waiting_since_ms(lane.tickets[0].job) for lane in own), default=self._now_ms)
        return Setting(
            expected_ms=self._context.order.expected_ms(ticket.lane),
            gpus=ticket.load_milli / WHOLE_GPU,
            free_gpus=self._free_milli(pools, WHOLE_GPU) / WHOLE_GPU,
            would_fit=self._free_milli(pools, ticket.lane.least_milli) >= ticket.amounts[GPU],
            team_waited_ms=self._now_ms - since_ms,
        )

    def _gathered_milli(self, ticket: Ticket, pools: frozenset[str]) -> int:
        """What a gang has of its GPUs already, unless they may be reserved for another."""
        least = ticket.lane.least_milli
        if not least or not ticket.lane.is_gang or self._context.delayed_by(ticket):
            return 0
        return self._free_milli(pools, least, spread=is_spread(ticket.job.spec))

    def _free_milli(self, pools: frozenset[str], least: int, *, spread: bool = False) -> int:
        """On the nodes that have at least so much."""
        shelves = (
            by_width for shape, by_width in self._state.ledger.shelves.items() if shape.node.pool in pools
        )
        return sum(
            (least if spread else width) * len(names)
            for by_width in shelves
            for width, names in by_width.items()
            if width >= least
        )

    def _prospect(
        self, releases: Releases, ticket: Ticket, resource: str, lacking: float, ahead: dict[Lane, int]
    ) -> Prospect:
        def demand(first: Ticket, jobs: int) -> Demand:
            expected_ms = self._context.order.expected_ms(first.lane)
            waited_ms = self._now_ms - waiting_since_ms(first.job)
            return Demand(amount_of(first.amounts, resource), expected_ms, jobs, waited_ms)

        others = [demand(lane.tickets[0], jobs) for lane, jobs in ahead.items()]
        return releases.prospect(demand(ticket, 1), lacking, others)

    def _latest_ms(self, ticket: Ticket, shortfall: Shortfall | None) -> float:
        """What timeouts promise to a job with a reservation, the first in line for quota, or the only one."""
        reservation = self._state.reservations.by_job.get(ticket.job.id)
        if reservation and (reservation.victims or not shortfall):
            return max(self._now_ms, reservation.start_ms)
        context = self._context
        if shortfall and not self.jobs_ahead(ticket) and context.room(ticket, context.routes(ticket)[0]):
            relief = first_relief(context.entitlements, ticket.job.team, shortfall)
            return max(self._now_ms, relief.start_ms) if relief else math.inf
        holdings, waiting = self._state.usage.holdings, context.queue.tickets
        if (
            holdings
            and waiting.keys() <= {ticket.job.id}
            and not (shortfall and shortfall.scope.kind == "budget")
        ):
            return max(self._now_ms, *(each.ends_ms for each in holdings.values()))
        return math.inf
