"""How long runs took, and how start estimates fared."""

import math
from collections import deque
from typing import NamedTuple

from fabric_schemas.events.policy import Estimated
from fabric_schemas.units import MINUTE_MS

PAD_MS = MINUTE_MS
"""Added to waits before they are compared as ratios, so that a few seconds are no large error."""
_RUNS_REMEMBERED = 200
_FIRST_GUESS = 0.5
ERRORS_KEPT = 400
_SCORES_KEPT = 2000
_BOOTS_KEPT = 50


class Score(NamedTuple):
    in_range: bool
    error_factor: float
    width_factor: float


def padded_ratio(wait_ms: float, other_ms: float) -> float:
    return (max(0, wait_ms) + PAD_MS) / (max(0, other_ms) + PAD_MS)


class History:
    def __init__(self) -> None:
        self.used: dict[int, tuple[float, int]] = {}
        """By the bit length of the timeout, the mean part of it that runs have used, and of how many."""
        self.open: dict[str, tuple[Estimated, int]] = {}
        """By waiting job, its estimate and when that was made."""
        self.errors: dict[str, deque[float]] = {}
        """By case, the logarithms of true waits over what the model gave."""
        self.scores: deque[Score] = deque(maxlen=_SCORES_KEPT)
        self.supply_asked_ms: dict[str, int] = {}
        self.supply_waits_ms: deque[int] = deque(maxlen=_BOOTS_KEPT)
        """From admission without room until there was some."""

    def expected_ms(self, timeout_ms: int) -> float:
        """How long a run with this timeout lasts."""
        return timeout_ms * self.used.get(timeout_ms.bit_length(), (_FIRST_GUESS, 1))[0]

    def add_run(self, timeout_ms: int, ran_ms: int) -> None:
        mean, count = self.used.get(timeout_ms.bit_length(), (_FIRST_GUESS, 1))
        count = min(count + 1, _RUNS_REMEMBERED)
        self.used[timeout_ms.bit_length()] = (
            mean + (min(1, ran_ms / max(1, timeout_ms)) - mean) / count,
            count,
        )

    def add_start(self, told: Estimated, told_ms: int, start_ms: int) -> None:
        wait_ms = start_ms - told_ms
        errors = self.errors.setdefault(told.case, deque(maxlen=ERRORS_KEPT))
        errors.append(math.log(padded_ratio(wait_ms, told.basis_ms)))
        error = padded_ratio(wait_ms, told.likely_ms - told_ms)
        width = padded_ratio(told.high_ms - told_ms, told.low_ms - told_ms)
        self.scores.append(Score(told.low_ms <= start_ms <= told.high_ms, max(error, 1 / error), width))
