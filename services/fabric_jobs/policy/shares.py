"""Fair share: how far a team's recent use sets its jobs back."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter

from fabric_jobs.policy.entitlements import Account, Entitlements
from fabric_jobs.state.usage import TeamUse, Usage
from fabric_schemas.units import DAY_MS, HOUR_MS

SETBACK_PER_DOUBLING_MS = 3 * HOUR_MS
"""Of a team's recent use for its weight."""
LEAST_USE = 0.01
"""As a part of the fleet. Differences well below this hardly count."""
SETBACK_FOR_EXCESS_MS = 2 * DAY_MS
FULL_EXCESS = 0.1
"""A team gets all of that setback for having had this part more than its fair share, and some for less."""
LOOK_AHEAD = 1 / 24
"""What a team holds counts at once, as if for this part of a half-life, so that one pass shares too."""


class _Share:
    """Of one team that holds or wants something."""

    __slots__ = ("demand_milli", "fair_milli", "recent_milli", "setbacks_ms", "use", "weight")

    def __init__(self, use: TeamUse, weight: float, demand_milli: int, recent_milli: float) -> None:
        self.use, self.weight, self.demand_milli, self.recent_milli = use, weight, demand_milli, recent_milli
        self.fair_milli = 0.0
        """What is its own if it wants it, given what the others want."""
        self.setbacks_ms: tuple[float, float] | None = None


class Shares:
    """At one moment, among the teams that hold or want something."""

    def __init__(
        self,
        entitlements: Entitlements,
        usage: Usage,
        waiting: Mapping[str, int],
        fleet_milli: int,
        now_ms: int,
    ) -> None:
        self._usage, self._now_ms, self._half_life_ms = usage, now_ms, usage.policy.half_life_ms
        self._fleet_milli = max(1, fleet_milli)
        self._shares: dict[str, _Share] = {}
        self._total_milli = weights = 0.0
        for team, chain in entitlements.chains.items():
            use = usage.of(team)
            if demand_milli := waiting.get(team, 0) + use.load_milli:
                recent_milli = use.recent_milli(now_ms, self._half_life_ms)
                self._shares[team] = _Share(use, chain[0].weight, demand_milli, recent_milli)
                self._total_milli += recent_milli + use.load_milli * LOOK_AHEAD
                weights += chain[0].weight
        self._mean_weight = weights / max(1, len(self._shares))
        self._divide(entitlements.top, self._fleet_milli)

    def setback_ms(self, team: str, timeout_ms: int = 0) -> float:
        """For a job of the team with this timeout."""
        if (share := self._shares.get(team)) is None:
            return 0
        if share.setbacks_ms is None:
            share.setbacks_ms = self._setbacks_ms(share)
        return share.setbacks_ms[timeout_ms > self._half_life_ms]

    def surplus_milli(self, team: str) -> float:
        """What it holds beyond its fair share. Negative if it holds less."""
        share = self._shares.get(team)
        return share.use.load_milli - share.fair_milli if share else self._usage.of(team).load_milli

    def is_overfed(self, team: str) -> bool:
        """It has had more than its fair share of late, and holds all of that now."""
        share = self._shares.get(team)
        return share is not None and share.use.load_milli >= share.fair_milli and self._fed(share) > 1

    def is_underfed(self, team: str, more_milli: int) -> bool:
        """It has had less than its fair share of late, or would be within it with this much more."""
        if (share := self._shares.get(team)) is None:
            return self._usage.of(team).load_milli + more_milli <= 0
        return share.use.load_milli + more_milli <= share.fair_milli or self._fed(share) < 1

    def has_had_enough_by_age(self, team: str) -> bool:
        """Or a team could take the fleet by queueing so much that its jobs are always overdue."""
        if (share := self._shares.get(team)) is None:
            return False
        of_late_milli = share.use.recent_overdue_milli(self._now_ms, self._half_life_ms)
        return max(share.use.overdue_milli, of_late_milli) >= share.fair_milli

    def count(self, team: str, load_milli: int) -> None:
        """Take in that the team has just come to hold this much more."""
        self._total_milli += load_milli * LOOK_AHEAD
        if share := self._shares.get(team):
            share.use, share.setbacks_ms = self._usage.of(team), None

    def _fed(self, share: _Share) -> float:
        """Its part of all recent use, over its fair part of the fleet."""
        total_milli = max(self._total_milli, LEAST_USE * self._fleet_milli)
        use_milli = share.recent_milli + share.use.load_milli * LOOK_AHEAD
        return use_milli / total_milli / (share.fair_milli / self._fleet_milli)

    def _setbacks_ms(self, share: _Share) -> tuple[float, float]:
        """For a short job, and for one that may last so long that what it adds is an excess already."""
        use_milli = share.recent_milli + share.use.load_milli * LOOK_AHEAD
        use = use_milli / self._fleet_milli * self._mean_weight / share.weight
        for_use_ms = SETBACK_PER_DOUBLING_MS * math.log2(1 + use / LEAST_USE)
        excess = min(1, max(0, self._fed(share) - 1) / FULL_EXCESS)
        coming_excess = 1 if share.use.load_milli >= share.fair_milli else excess
        return for_use_ms + SETBACK_FOR_EXCESS_MS * excess, for_use_ms + SETBACK_FOR_EXCESS_MS * coming_excess

    def _divide(self, peers: Sequence[Account], whole_milli: float) -> None:
        """By weight, with what the modest leave going to the others."""
        shares, wanting, weights = self._shares, [], 0.0
        for peer in peers:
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
                self._divide(peer.members, fair_milli)
            else:
                shares[peer.name].fair_milli = fair_milli
