"""Fair share: how far a team's recent use sets its jobs back."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter

from fabric_jobs.policy.entitlements import Account, Entitlements
from fabric_jobs.state.usage import Usage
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
        self._usage, self._teams, self._now_ms = usage, entitlements.config.teams, now_ms
        self._demands: dict[str, int] = {}
        self._recent: dict[str, float] = {}
        self._total_milli, weights, half_life_ms = 0.0, 0.0, usage.policy.half_life_ms
        for team, (account, *_) in entitlements.chains.items():
            use = usage.of(team)
            if demand := waiting.get(team, 0) + use.load_milli:
                self._demands[team] = demand
                recent_milli = self._recent[team] = use.recent_milli(now_ms, half_life_ms)
                self._total_milli += recent_milli + use.load_milli * LOOK_AHEAD
                weights += account.weight
        self._fleet_milli = max(1, fleet_milli)
        self._fair_milli: dict[str, float] = {}
        self._divide(entitlements.top, self._fleet_milli)
        self._mean_weight = weights / max(1, len(self._demands))
        self._setbacks: dict[str, tuple[float, float]] = {}

    def setback_ms(self, team: str, timeout_ms: int = 0) -> float:
        """For a job of the team with this timeout."""
        if team not in self._setbacks:
            self._setbacks[team] = self._setbacks_ms(team) if team in self._demands else (0, 0)
        return self._setbacks[team][timeout_ms > self._usage.policy.half_life_ms]

    def fair_share(self, team: str) -> float:
        """The part of the fleet that is the team's if it wants it, given what the others want."""
        return self._fair_milli.get(team, 0) / self._fleet_milli

    def recent_share(self, team: str) -> float:
        total_milli = max(self._total_milli, LEAST_USE * self._fleet_milli)
        return self._use_milli(team) / total_milli if team in self._demands else 0

    def surplus_milli(self, team: str) -> float:
        """What it holds beyond its fair share. Negative if it holds less."""
        return self._usage.of(team).load_milli - self._fair_milli.get(team, 0)

    def is_overfed(self, team: str) -> bool:
        """It has had more than its fair share of late, and holds all of that now."""
        return self.surplus_milli(team) >= 0 and self.recent_share(team) > self.fair_share(team)

    def is_underfed(self, team: str, more_milli: int) -> bool:
        """It has had less than its fair share of late, or would be within it with this much more."""
        return self.surplus_milli(team) + more_milli <= 0 or self.recent_share(team) < self.fair_share(team)

    def has_had_enough_by_age(self, team: str) -> bool:
        """Or a team could take the fleet by queueing so much that its jobs are always overdue."""
        use = self._usage.of(team)
        by_age_milli = max(
            use.overdue_milli, use.recent_overdue_milli(self._now_ms, self._usage.policy.half_life_ms)
        )
        return by_age_milli >= self._fair_milli.get(team, math.inf)

    def count(self, team: str, load_milli: int) -> None:
        """Take in that the team has just come to hold this much more."""
        self._total_milli += load_milli * LOOK_AHEAD
        self._setbacks.pop(team, None)

    def _use_milli(self, team: str) -> float:
        return self._recent[team] + self._usage.of(team).load_milli * LOOK_AHEAD

    def _setbacks_ms(self, team: str) -> tuple[float, float]:
        """For a short job, and for one that may last so long that what it adds is an excess already."""
        use = self._use_milli(team) / self._fleet_milli * self._mean_weight / self._teams[team].weight
        excess = min(1, max(0, self.recent_share(team) / self.fair_share(team) - 1) / FULL_EXCESS)
        coming_excess = 1 if self.surplus_milli(team) >= 0 else excess
        for_use_ms = SETBACK_PER_DOUBLING_MS * math.log2(1 + use / LEAST_USE)
        return for_use_ms + SETBACK_FOR_EXCESS_MS * excess, for_use_ms + SETBACK_FOR_EXCESS_MS * coming_excess

    def _divide(self, peers: Sequence[Account], whole_milli: float) -> None:
        """By weight, with what the modest leave going to the others."""
        demands, wanting, weights = self._demands, [], 0.0
        for peer in peers:
            demand = (
                sum(demands.get(team, 0) for team in peer.teams) if peer.members else demands.get(peer.name)
            )
            if demand:
                wanting.append((demand / peer.weight, peer))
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
                self._fair_milli[peer.name] = fair_milli
