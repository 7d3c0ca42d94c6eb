"""How start estimates have fared."""

import math
from array import array
from collections import deque
from typing import NamedTuple

from fabric_schemas.events.policy import Estimated
from fabric_schemas.units import MINUTE_MS

PAD_MS = MINUTE_MS
"""Added to waits before they are compared as ratios, so that a few seconds are no large error."""
FEATURES = 6
_SAMPLES_KEPT = 1500
_SCORES_KEPT = 2000
_BOOTS_KEPT = 50
_MISSES_ON_EACH_SIDE = 0.1
_STRETCH_RATE, _MOST_STRETCH = 0.01, 1.0


class Score(NamedTuple):
    in_range: bool
    error_factor: float
    width_factor: float


def log_wait(wait_ms: float) -> float:
    return math.log(max(0, wait_ms) + PAD_MS)


class History:
    def __init__(self) -> None:
        self.open: dict[str, tuple[Estimated, int]] = {}
        """By waiting job, its estimate and when that was made."""
        self.samples = array("d")
        """For each of the latest waits, its logarithm and then the features of its estimate."""
        self.stretch = 0.0, 0.0
        """The logarithms of the factors by which the low and the high side of a range are stretched."""
        self.scores: deque[Score] = deque(maxlen=_SCORES_KEPT)
        self.supply_asked_ms: dict[str, int] = {}
        self.supply_waits_ms: deque[int] = deque(maxlen=_BOOTS_KEPT)
        """From admission without room until there was some."""

    def add_start(self, told: Estimated, told_ms: int, start_ms: int) -> None:
        times_ms = start_ms, told.low_ms, told.likely_ms, told.high_ms
        waited, low, likely, high = (log_wait(each - told_ms) for each in times_ms)
        self.scores.append(Score(low <= waited <= high, math.exp(abs(waited - likely)), math.exp(high - low)))
        if len(told.features) == FEATURES:
            self.stretch = self._stretched(1, early=waited < low, late=waited > high)
            self.samples.extend((waited, *told.features))
            del self.samples[: -_SAMPLES_KEPT * (1 + FEATURES)]

    def stretch_at(self, now_ms: int) -> tuple[float, float]:
        """A job that still waits past its range has missed already."""
        late = sum(told.high_ms < now_ms for told, _ in self.open.values() if told.features)
        return self._stretched(late, early=0, late=late)

    def _stretched(self, outcomes: int, *, early: int, late: int) -> tuple[float, float]:
        low, high = (
            min(
                _MOST_STRETCH,
                max(-_MOST_STRETCH, side + _STRETCH_RATE * (misses - outcomes * _MISSES_ON_EACH_SIDE)),
            )
            for side, misses in zip(self.stretch, (early, late), strict=True)
        )
        return low, high
