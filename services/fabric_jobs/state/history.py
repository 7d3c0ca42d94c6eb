"""How start estimates have fared."""

import math
from array import array
from collections import deque
from itertools import islice
from typing import NamedTuple

from fabric_schemas.events.policy import Estimated
from fabric_schemas.units import MINUTE_MS

PAD_MS = 5 * MINUTE_MS
"""Added to waits before they are compared as ratios, so that a minute is no large error."""
FEATURES = 10
_SAMPLES_KEPT = 1200
_SCORES_KEPT = 2000
_BOOTS_KEPT = 50
_MISSES_ON_A_SIDE = 0.1
_LEAST_WEIGHT = 0.05
_STRETCH_RATE, _MOST_STRETCH = 0.01, 0.7


class Score(NamedTuple):
    in_range: bool
    error_factor: float
    width_factor: float


class OpenEstimate(NamedTuple):
    told: Estimated
    told_ms: int
    weight: float = 0
    """How much its outcome will teach."""


def _log_wait(wait_ms: float) -> float:
    return math.log(max(0, wait_ms) + PAD_MS)


class History:
    def __init__(self) -> None:
        self.open: dict[str, OpenEstimate] = {}
        """By waiting job."""
        self.samples = array("d")
        """For each of the latest waits, its logarithm, its weight and then the features of its estimate."""
        self.stretch = 0.0, 0.0
        """The logarithms of the factors by which the low and the high side of a range are stretched."""
        self.scores: deque[Score] = deque(maxlen=_SCORES_KEPT)
        self.supply_asked_ms: dict[str, int] = {}
        self.supply_waits_ms: deque[int] = deque(maxlen=_BOOTS_KEPT)
        """From admission without room until there was some."""

    def add_estimate(self, told: Estimated, told_ms: int) -> None:
        """The jobs of one burst fare alike, so one that is like the last counts for little."""
        last = next(reversed(self.open.values())).told.features if self.open else ()
        weight = 0.0
        if len(told.features) == FEATURES:
            distance = math.dist(told.features, last) if len(last) == FEATURES else 1
            weight = min(1, max(_LEAST_WEIGHT, distance**2))
        self.open.setdefault(told.job, OpenEstimate(told, told_ms, weight))

    def add_start(self, estimate: OpenEstimate, start_ms: int) -> None:
        told, told_ms, weight = estimate
        times_ms = start_ms, told.low_ms, told.likely_ms, told.high_ms
        waited, low, likely, high = (_log_wait(each - told_ms) for each in times_ms)
        self.scores.append(Score(low <= waited <= high, math.exp(abs(waited - likely)), math.exp(high - low)))
        if weight:
            self.stretch = self._stretched(weight, early=waited < low, late=waited > high)
            self.samples.extend((waited, weight, *told.features))
            del self.samples[: -_SAMPLES_KEPT * (2 + FEATURES)]

    def samples_so_far(self, now_ms: int) -> list[tuple[float, ...]]:
        """The same as `samples`, of the latest waits that go on."""
        latest = islice(reversed(self.open.values()), _SAMPLES_KEPT)
        return [
            (_log_wait(now_ms - at_ms), weight, *told.features) for told, at_ms, weight in latest if weight
        ]

    def stretch_at(self, now_ms: int) -> tuple[float, float]:
        """A job that still waits past its range has missed already."""
        late = sum(weight for told, _, weight in self.open.values() if told.high_ms < now_ms)
        return self._stretched(late, early=False, late=True)

    def _stretched(self, weight: float, *, early: bool, late: bool) -> tuple[float, float]:
        low, high = (
            min(
                _MOST_STRETCH,
                max(-_MOST_STRETCH, side + _STRETCH_RATE * weight * (missed - _MISSES_ON_A_SIDE)),
            )
            for side, missed in zip(self.stretch, (early, late), strict=True)
        )
        return low, high
