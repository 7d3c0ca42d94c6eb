"""Fair share: what each team and submitter has used of late, against what is theirs."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter

from fabric_jobs.policy.entitlements import Account, Entitlements
from fabric_jobs.policy.lanes import Line, Ticket
from fabric_jobs.state.usage import Usage, Use

_LEAST_USE = 0.01
"""As a part of the fleet. While all teams together have used less, nobody has had too much."""


class Backlog:
    """What waits: by team, and by team and class."""

    def __init__(self) -> None:
        self.load_milli: Counter[str] = Counter()
        self.submitters: dict[str, Counter[str | None]] = defaultdict(Counter)
        self.class_load_milli: Counter[tuple[str, str]] = Counter()
        self.class_jobs: Counter[tuple[str, str]] = Counter()

    def count(self, ticket: Ticket, sign: int) -> None:
        job, load_milli = ticket.job, sign * ticket.counted_milli
        in_class, submitters = (job.team, ticket.lane.line.job_class.name), self.submitters[job.team]
        self.load_milli[job.team] += load_milli
        self.class_load_milli[in_class] += load_milli
        self.class_jobs[in_class] += sign
        submitters[job.submitter] += sign
        if not submitters[job.submitter]:
            del submitters[job.submitter]
        if not submitters:
            del self.submitters[job.team], self.load_milli[job.team]


@dataclass(slots=True)
class _Share:
    demand_milli: int
    used_milli: float
    fair_milli: float = 0
    """What is its own if it wants it, given what the others want."""


class Shares:
    """At one moment, among the teams that hold or want something. Each part is worked out on demand."""

    def __init__(
        self,
        entitlements: Entitlements,
        backlog: Backlog,
        fleet_milli: int,
        now_ms: int,
        joining: Ticket | None,
    ) -> None:
        """`joining` is a job that is not in the queue, to be counted as if it were."""
        self._entitlements, self._backlog, self._joining = entitlements, backlog, joining
        self._usage: Usage = entitlements.usage
        self._fleet_milli, self.now_ms = max(1, fleet_milli), now_ms
        self._total_milli = 0.0
        self._submitter_ratios: dict[str, dict[str | None, float]] = {}

    @cached_property
    def is_contested(self) -> bool:
        return sum(load_milli > 0 for load_milli in self._waiting_milli.values()) > 1

    def ratio(self, team: str) -> float:
        """Its part of all recent use, over its fair part of the fleet."""
        if (share := self._shares.get(team)) is None:
            return 0
        total_milli = max(self._total_milli, _LEAST_USE * self._fleet_milli)
        return share.used_milli / total_milli * self._fleet_milli / share.fair_milli

    def submitter_ratio(self, team: str, submitter: str | None) -> float:
        """Recent use, over the mean of the team's submitters who wait."""
        if not self._joining and len(self._backlog.submitters.get(team, ())) < 2:
            return 0
        if team not in self._submitter_ratios:
            self._submitter_ratios[team] = self._ratios_within(team)
        return self._submitter_ratios[team].get(submitter, 0)

    def use_for_weight(self, team: str) -> float:
        """As a part of the fleet, for a team of the mean weight."""
        if (share := self._shares.get(team)) is None:
            return 0
        return share.used_milli / self._fleet_milli * self._mean_weight / self._weight(team)

    def surplus_milli(self, team: str) -> float:
        """What it holds beyond its fair share. Negative if it holds less."""
        share = self._shares.get(team)
        return self._usage.of(team).load_milli - (share.fair_milli if share else 0)

    def is_over(self, team: str) -> bool:
        """It has had more than its fair share of late, and holds all of that now, while others wait."""
        return self.is_contested and self.ratio(team) > 1 and self.surplus_milli(team) >= 0

    def is_under(self, team: str, more_milli: int) -> bool:
        """It has had less than its fair share of late, or would be within it with this much more."""
        return self.surplus_milli(team) + more_milli <= 0 or (team in self._shares and self.ratio(team) < 1)

    def is_flooding(self, team: str, fleets: float) -> bool:
        return self._waiting_milli.get(team, 0) >= fleets * self._fleet_milli and self.is_over(team)

    def floods_class(self, line: Line, most_jobs: int) -> bool:
        backlog, in_class = self._backlog, (line.team, line.job_class.name)
        return (
            backlog.class_jobs[in_class] > most_jobs
            and backlog.class_load_milli[in_class] > self._fleet_milli
        )

    def has_had_enough_by_age(self, team: str) -> bool:
        """Or a team could take the fleet by queueing so much that its jobs are always old."""
        if not self.is_contested or (share := self._shares.get(team)) is None:
            return False
        use = self._usage.of(team)
        of_late_milli = use.recent_overdue_milli(self.now_ms, self._usage.policy.half_life_ms)
        return max(use.overdue_milli, of_late_milli) >= share.fair_milli

    def recount(self, team: str) -> None:
        """Take in what the team holds now."""
        self._submitter_ratios.pop(team, None)
        if "_shares" in vars(self) and (share := self._shares.get(team)):
            before_milli, share.used_milli = share.used_milli, self._used_milli(self._usage.of(team))
            self._total_milli += share.used_milli - before_milli

    @cached_property
    def _waiting_milli(self) -> Mapping[str, int]:
        waiting, joining = self._backlog.load_milli, self._joining
        return waiting + Counter({joining.job.team: joining.load_milli}) if joining else waiting

    @cached_property
    def _shares(self) -> dict[str, _Share]:
        shares, chains, waiting_milli = {}, self._entitlements.chains, self._waiting_milli
        for team in sorted(chains.keys() & (waiting_milli.keys() | self._usage.holders)):
            use = self._usage.of(team)
            if demand_milli := waiting_milli.get(team, 0) + use.load_milli:
                shares[team] = _Share(demand_milli, self._used_milli(use))
        self._total_milli = sum(share.used_milli for share in shares.values())
        _divide(self._fleet_milli, [chains[team][-1] for team in shares], shares)
        return shares

    @cached_property
    def _mean_weight(self) -> float:
        return sum(map(self._weight, self._shares)) / len(self._shares)

    def _ratios_within(self, team: str) -> dict[str | None, float]:
        names: Collection[str | None] = self._backlog.submitters.get(team, ())
        if self._joining and self._joining.job.team == team:
            names = [*names, self._joining.job.submitter]
        if len(names) < 2:
            return {}
        used = {name: self._used_milli(self._usage.of_submitter(team, name)) for name in names}
        total = sum(used.values()) or 1
        return {name: each * len(used) / total for name, each in used.items()}

    def _weight(self, team: str) -> float:
        return self._entitlements.chains[team][0].weight

    def _used_milli(self, use: Use) -> float:
        """What it holds counts at once, so that one cycle shares too."""
        policy = self._usage.policy
        recent_milli = use.recent_milli(self.now_ms, policy.half_life_ms)
        return recent_milli + use.load_milli * policy.look_ahead_ms / policy.half_life_ms


def _divide(whole_milli: float, peers: Iterable[Account], shares: Mapping[str, _Share]) -> None:
    """By weight, with what the modest leave going to the others."""
    wanting, weights = [], 0.0
    for peer in dict.fromkeys(peers):
        demand_milli = 0
        for team in peer.teams:
            if team in shares:
                demand_milli += shares[team].demand_milli
        if demand_milli:
            wanting.append((demand_milli / peer.weight, peer))
            weights += peer.weight
    wanting.sort(key=itemgetter(0))
    left_milli, level = whole_milli, math.inf
    for wanted, peer in wanting:
        if wanted * weights >= left_milli:
            level = left_milli / weights
            break
        left_milli, weights = left_milli - wanted * peer.weight, weights - peer.weight
    for _, peer in wanting:
        fair_milli = max(1, min(whole_milli, level * peer.weight))
        if peer.members:
            _divide(fair_milli, peer.members, shares)
        else:
            shares[peer.name].fair_milli = fair_milli
