"""Who goes first, at one moment. Every order has the same bands, and its own way within one."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache, cached_property
from typing import NamedTuple

from fabric_jobs.policy.lanes import Lane, Line, Ticket, Urgency
from fabric_jobs.policy.shares import Shares
from fabric_jobs.state.usage import Usage
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.policy import OrderName, Policy
from fabric_schemas.records import Job
from fabric_schemas.units import DAY_MS, HOUR_MS, MINUTE_MS


class Band(NamedTuple):
    """The lower goes first."""

    beyond_guarantee: bool
    negated_rank: int
    has_slack: bool

    @property
    def urgency(self) -> tuple[int, bool]:
        return self.negated_rank, self.has_slack


Key = tuple[Band, float, float, int]
"""A band, a score within it, what settles a tie, and a place in the lane."""


_band = cache(Band)


def doublings(amount: float, of: float) -> float:
    return math.log2(amount / of) if amount > of else 0


class Order:
    """`fifo`: by arrival."""

    name = "fifo"
    """Of the rule that admits a job by its place in its band."""
    preempts_by_age = True

    def __init__(
        self, usage: Usage, lines: Collection[Line], shares: Shares, is_owed: Callable[[Ticket], object]
    ) -> None:
        self._usage, self._policy, self._now_ms = usage, usage.policy, shares.now_ms
        self._lines, self._shares, self._is_owed = lines, shares, is_owed
        self._keys: dict[str, dict[Ticket, Key]] = defaultdict(dict)
        """By team."""
        self._expected_ms: dict[Lane, float] = {}

    @staticmethod
    def place_ms(job: Job, urgency: Urgency, policy: Policy) -> int:
        """What orders the jobs of one lane."""
        if urgency is Urgency.DEADLINE and job.spec.deadline_ms is not None:
            return job.spec.deadline_ms - job.spec.timeout_ms
        return job.arrival_ms

    def key(self, ticket: Ticket) -> Key:
        known = self._keys[ticket.lane.line.team]
        return known.get(ticket) or known.setdefault(ticket, self._key(ticket))

    def band(self, ticket: Ticket) -> Band:
        return self.key(ticket)[0]

    def expected_ms(self, lane: Lane) -> float:
        if (known := self._expected_ms.get(lane)) is None:
            known = self._expected_ms[lane] = self._usage.run_times.expected_ms(lane.kinds, self._now_ms)
        return known

    def reconsider(self, team: str) -> None:
        """The team has just come to hold more."""
        self._keys.pop(team, None)
        self._shares.recount(team)

    def rule(self, ticket: Ticket) -> str:
        """What puts the job where it is."""
        band = self.band(ticket)
        if ticket.job.keep:
            return "repair"
        if not band.beyond_guarantee:
            return "guarantee"
        if self.is_first_by_age(ticket.lane.line):
            return "overdue"
        if not band.has_slack:
            return "deadline"
        return "priority" if band.negated_rank < 0 else self.name

    def is_first_by_age(self, line: Line) -> bool:
        return line.urgency is Urgency.STARVED and not self._shares.has_had_enough_by_age(line.team)

    def keeps_reservation(self, ticket: Ticket) -> bool:
        """Whether only a higher band can take it."""
        return True

    def setback(self, team: str) -> float:
        """Fair share preempts only for a team with less of this."""
        return 0

    @cached_property
    def greatest_setback(self) -> float:
        return max(map(self.setback, self._usage.holders), default=0)

    @property
    def backfill_margin(self) -> float | None:
        """None if only timeouts count."""
        return None

    def _key(self, ticket: Ticket) -> Key:
        _, job_class, urgency = line = ticket.lane.line
        beyond_guarantee = job_class.has_quota and not self._is_owed(ticket)
        if urgency is Urgency.DEADLINE or urgency is Urgency.REPAIR:
            score = -math.inf if urgency is Urgency.REPAIR else 0
            return _band(beyond_guarantee, -job_class.rank, False), score, 0, ticket.place
        if urgency is not Urgency.NONE and self.is_first_by_age(line):
            return (
                _band(beyond_guarantee, *self._band_by_age(line)),
                self._score_by_age(ticket),
                0,
                ticket.place,
            )
        score, tie_break = self._score(ticket)
        return _band(beyond_guarantee, -job_class.rank, True), score, tie_break, ticket.place

    def _band_by_age(self, line: Line) -> tuple[int, bool]:
        return self._first_band

    @cached_property
    def _first_band(self) -> tuple[int, bool]:
        lines = (line for line in self._lines if line.job_class.has_quota)
        bands = ((-line.job_class.rank, line.urgency is not Urgency.DEADLINE) for line in lines)
        return min(bands, default=(0, True))

    def _score(self, ticket: Ticket) -> tuple[float, float]:
        return 0, 0

    def _score_by_age(self, ticket: Ticket) -> float:
        return -math.inf


class FairShare(Order):
    """The team that has had the least of its share, and in it the submitter who has; then by arrival."""

    name = "fair_share"

    def setback(self, team: str) -> float:
        return self._shares.ratio(team)

    def _score(self, ticket: Ticket) -> tuple[float, float]:
        team = ticket.job.team
        return self.setback(team), self._shares.submitter_ratio(team, ticket.job.submitter)


class Learnt(Order):
    """By turn: arrival, later for a long expected run or an excess of use, and earlier for a large size."""

    name = "fair_share"

    def keeps_reservation(self, ticket: Ticket) -> bool:
        return self._score_by_age(ticket) <= 0

    def setback(self, team: str) -> float:
        return self._setback_ms(self._shares.ratio(team))

    @property
    def backfill_margin(self) -> float | None:
        return self._policy.learnt.backfill_margin

    def _score(self, ticket: Ticket) -> tuple[float, float]:
        job, shares, settings = ticket.job, self._shares, self._policy.learnt
        age_ms, setback_ms = self._now_ms - job.arrival_ms, self.setback(job.team)
        if setback_ms and shares.is_flooding(job.team, settings.flood):
            age_ms = min(age_ms, settings.flood_age_ms)
        if (ratio := shares.submitter_ratio(job.team, job.submitter)) > 1:
            age_ms, setback_ms = 0, setback_ms + self._setback_ms(ratio)
        return self._handicap_ms(ticket.lane) + setback_ms - age_ms, 0

    def _score_by_age(self, ticket: Ticket) -> float:
        return ticket.job.arrival_ms + self._handicap_ms(ticket.lane) - self._now_ms

    def _setback_ms(self, ratio: float) -> float:
        settings = self._policy.learnt
        return settings.setback_ms * min(1, (ratio - 1) / settings.tolerance) if ratio > 1 else 0

    def _handicap_ms(self, lane: Lane) -> float:
        if lane not in self._handicaps_ms:
            settings = self._policy.learnt
            expected_ms = min(self.expected_ms(lane), settings.long_ms)
            self._handicaps_ms[lane] = (
                settings.handicap_ms * doublings(expected_ms, settings.short_ms)
                - settings.head_start_ms * doublings(lane.gpu_milli, WHOLE_GPU)
                - settings.gang_head_start_ms * lane.is_gang
            )
        return self._handicaps_ms[lane]

    @cached_property
    def _handicaps_ms(self) -> dict[Lane, float]:
        return {}


class ByTimeout(Order):
    """The order of release 0.1.0. Its numbers are fixed, so that a file tuned for it means what it did."""

    name = "fair_share"
    preempts_by_age = False
    SHORT_MS, MOST_DOUBLINGS, HEAD_START_MS = 15 * MINUTE_MS, 12, 2 * HOUR_MS
    SETBACK_FOR_USE_MS, LEAST_USE = 3 * HOUR_MS, 0.01
    SETBACK_FOR_EXCESS_MS, FULL_EXCESS = 2 * DAY_MS, 0.1
    MOST_SENIORITY_MS, MOST_GANG_SENIORITY_MS = DAY_MS, 3 * DAY_MS
    FLOOD_JOBS, FEW_GANGS, ABOVE_EVERY_RANK = 50, 8, 1001

    @staticmethod
    def place_ms(job: Job, urgency: Urgency, policy: Policy) -> int:
        if urgency is not Urgency.NONE:
            return Order.place_ms(job, urgency, policy)
        spec = job.spec
        long = min(ByTimeout.MOST_DOUBLINGS, doublings(spec.timeout_ms, ByTimeout.SHORT_MS))
        large = doublings(spec.claim.gpu_milli * spec.replicas, WHOLE_GPU)
        handicap_ms = max(0, policy.handicap_ms * long - ByTimeout.HEAD_START_MS * large)
        return job.arrival_ms + round(handicap_ms) - policy.gang_head_start_ms * (spec.replicas > 1)

    def is_first_by_age(self, line: Line) -> bool:
        return (
            line.urgency in (Urgency.OVERDUE, Urgency.STARVED)
            and not self._shares.floods_class(line, self.FLOOD_JOBS)
            and not self._shares.has_had_enough_by_age(line.team)
        )

    def keeps_reservation(self, ticket: Ticket) -> bool:
        return self._early_ms(ticket) <= 0 and not self._is_hogging(ticket)

    def setback(self, team: str, timeout_ms: int = 0) -> float:
        shares = self._shares
        excess = min(1, max(0, shares.ratio(team) - 1) / self.FULL_EXCESS)
        if timeout_ms > self._policy.half_life_ms and shares.surplus_milli(team) >= 0:
            excess = 1
        use = math.log2(1 + shares.use_for_weight(team) / self.LEAST_USE)
        return self.SETBACK_FOR_USE_MS * use + self.SETBACK_FOR_EXCESS_MS * excess

    def _band_by_age(self, line: Line) -> tuple[int, bool]:
        return -(self.ABOVE_EVERY_RANK if line.urgency is Urgency.STARVED else line.job_class.rank), True

    def _score(self, ticket: Ticket) -> tuple[float, float]:
        job, early_ms = ticket.job, self._early_ms(ticket)
        if early_ms < 0:
            most_ms = self.MOST_SENIORITY_MS if job.spec.replicas == 1 else self.MOST_GANG_SENIORITY_MS
            early_ms = 0 if self._is_hogging(ticket) else max(early_ms, -most_ms)
        return early_ms + self.setback(job.team, job.spec.timeout_ms) * self._shares.is_contested, 0

    def _early_ms(self, ticket: Ticket) -> int:
        return self.place_ms(ticket.job, ticket.lane.line.urgency, self._policy) - self._now_ms

    def _is_hogging(self, ticket: Ticket) -> bool:
        few_gangs = ticket.job.spec.replicas > 1 and len(ticket.lane.tickets) <= self.FEW_GANGS
        return not few_gangs and self._shares.is_over(ticket.job.team)


ORDERS: dict[OrderName, type[Order]] = {
    "learnt": Learnt,
    "fifo": Order,
    "fair_share": FairShare,
    "by_timeout": ByTimeout,
}
