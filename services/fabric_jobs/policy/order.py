"""The order of the queue at one moment."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from fabric_jobs.policy.queue import Lane, Line, Ticket, Urgency
from fabric_jobs.policy.shares import Shares
from fabric_jobs.policy.situation import Situation
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.usage import load_of
from fabric_schemas.units import DAY_MS

MOST_SENIORITY_MS = DAY_MS
"""Time past its turn counts for no more than this against other teams, so an old flood gains nothing."""
MOST_GANG_SENIORITY_MS = 3 * DAY_MS
FLOOD_JOBS = 50
"""A team floods a class with more jobs than this that together need more than the fleet."""
_FEW_GANGS = 8
_TOP_RANK = 1001

Band = tuple[bool, int, bool]
"""Whether a job is beyond every guarantee, its class's rank negated, and whether it has slack."""


class Standing(NamedTuple):
    """What all jobs of a lane have in common in the order. The lower goes first."""

    band: Band
    overdue: bool

    @property
    def rule(self) -> str:
        beyond_guarantee, rank, has_slack = self.band
        if not beyond_guarantee:
            return "guarantee"
        if not has_slack:
            return "deadline"
        if self.overdue:
            return "overdue"
        return "priority" if rank < 0 else "fair_share"


Key = tuple[Band, float, tuple[int, int]]
FIRST_IN_BAND = float("-inf")
_OVERDUE_FIRST = -1e18


class Order:
    def __init__(self, situation: Situation, joining: Ticket | None = None) -> None:
        """`joining` is a job that is not in the queue, to be ranked as if it were."""
        self._situation, self._queue, self._joining = situation, situation.queue, joining
        self._standings: dict[Lane | Line, Standing] = {}
        self._by_lane = bool(situation.entitlements.promised_resources)
        """Without guarantees, a job's size has no part in its standing."""
        self._is_contested = joining is not None or len({line.team for line in self._queue.lines}) > 1

    @cached_property
    def shares(self) -> Shares:
        if self._joining is None:
            return self._situation.shares
        waiting = self._queue.load_milli.copy()
        waiting[self._joining.job.team] += self._joining.lane.load_milli
        return self._situation.shares_with(waiting)

    def standing(self, ticket: Ticket) -> Standing:
        like = ticket.lane if self._by_lane else ticket.lane.line
        return self._standings.get(like) or self._standings.setdefault(like, self._judge(ticket))

    def key(self, ticket: Ticket) -> Key:
        band, overdue = self.standing(ticket)
        if not band[2]:
            return band, 0, ticket.place
        if overdue:
            return band, _OVERDUE_FIRST, ticket.place
        early_ms = ticket.place[0] - self._situation.now_ms
        if early_ms < 0:
            most_ms = MOST_SENIORITY_MS if ticket.job.spec.replicas == 1 else MOST_GANG_SENIORITY_MS
            early_ms = 0 if self.is_hogging(ticket) else max(early_ms, -most_ms)
        setback_ms = self.shares.setback_ms(ticket.job.team, ticket.timeout_ms) if self._is_contested else 0
        return band, early_ms + setback_ms, ticket.place

    def is_hogging(self, ticket: Ticket) -> bool:
        """Its team has more than its share, so its age earns nothing. A few gangs keep their head start."""
        if ticket.job.spec.replicas > 1 and len(ticket.lane.by_turn) <= _FEW_GANGS:
            return False
        return self._is_contested and self.shares.is_overfed(ticket.job.team)

    def count(self, team: str, load_milli: int) -> None:
        """Take in that the team has just come to hold this much more."""
        if "shares" in vars(self):
            self.shares.count(team, load_milli)
        self._standings = {
            like: each for like, each in self._standings.items() if each.band[0] and not each.overdue
        }

    def tickets(self, team: str | None = None) -> Iterator[Ticket]:
        lanes = (lane.by_turn for lane in self._queue.lanes() if team in (None, lane.line.team))
        return heapq.merge(*lanes, key=self.key)

    def _judge(self, ticket: Ticket) -> Standing:
        situation, (team, priority, urgency) = self._situation, ticket.lane.line
        if team == PROBE_TEAM:
            return Standing((False, -_TOP_RANK, True), overdue=False)
        overdue = (
            urgency in (Urgency.OVERDUE, Urgency.STARVED)
            and not self._floods(team, priority)
            and not (self._is_contested and self.shares.has_had_enough_by_age(team))
        )
        rank = _TOP_RANK if overdue and urgency is Urgency.STARVED else situation.rank(priority)
        return Standing((situation.owing(ticket) is None, -rank, urgency is not Urgency.DEADLINE), overdue)

    def _floods(self, team: str, priority: str) -> bool:
        queue, fleet_milli = self._queue, load_of(self._situation.fleet.capacity)
        many = queue.class_jobs[team, priority] > FLOOD_JOBS
        return many and queue.class_load_milli[team, priority] > fleet_milli


class Walk:
    """Tickets in order, where the walker says after each how its lane goes on."""

    def __init__(self, key: Callable[[Ticket], Key], lanes: list[Lane], also: Iterable[Ticket] = ()) -> None:
        self._key = key
        first = dict.fromkeys([*(lane.by_turn[0] for lane in lanes), *also])
        self._heap = [(key(ticket), 0, ticket) for ticket in first]
        heapq.heapify(self._heap)
        self._rests: dict[Lane, Iterator[Ticket]] = {}
        self._refused_ms: dict[Lane, int] = {}
        self._queued = set(first)
        self._served = 0

    def __iter__(self) -> Iterator[Ticket]:
        heap = self._heap
        while heap:
            key, served, ticket = heapq.heappop(heap)
            # What its team has been given since may have set it back.
            if served != self._served and (fresh := self._key(ticket)) > key:
                heapq.heappush(heap, (fresh, self._served, ticket))
            else:
                yield ticket

    def go_on(self, lane: Lane) -> None:
        """After a ticket that got what it needs."""
        self._served += 1
        self._push_next(lane)

    def _push_next(self, lane: Lane) -> None:
        rest = self._rests.setdefault(lane, iter(lane.by_turn))
        ticket = next((each for each in rest if each not in self._queued), None)
        if ticket and (lane not in self._refused_ms or ticket.timeout_ms < self._refused_ms[lane]):
            self._queued.add(ticket)
            heapq.heappush(self._heap, (self._key(ticket), self._served, ticket))

    def go_on_with_shorter(self, refused: Ticket) -> None:
        """Only a shorter timeout can succeed where this ticket failed."""
        lane, timeout_ms = refused.lane, refused.timeout_ms
        if lane not in self._refused_ms:
            self._rests[lane] = iter(lane.by_timeout)
        self._refused_ms[lane] = min(timeout_ms, self._refused_ms.get(lane, timeout_ms))
        if lane.by_timeout[0].timeout_ms < timeout_ms:
            self._push_next(lane)
