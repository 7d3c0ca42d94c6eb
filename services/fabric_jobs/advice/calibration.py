"""Corrects the queue model by how its earlier answers fared, so that eight ranges in ten hold.

A ridge regression takes out the model's bias. What it leaves among similar waits gives the scale of a
logistic error, and adaptive conformal prediction stretches each side by how often that side has missed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fabric_jobs.state.history import FEATURES, PAD_MS, History

_RIDGE = 10
_NEIGHBOURHOOD = 3
"""The squared distance between features at which an earlier wait counts for a third."""
_FIRST_SCALE, _FIRST_WAITS = 0.8, 3
"""The error that is assumed where there is little to go by, and how many similar waits it counts as."""
_DOUBT = 2
"""How much wider a range grows with the regression's own uncertainty, far from what it has seen."""
_ROUNDS = 3
_TO_NINTH_DECILE, _MEAN_DEVIATION = math.log(9), math.log(4)
"""Of a logistic distribution, in its scale."""
_LONGEST_LOG = math.log(2**53)


def _uncorrected(features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Between the model's two waits, and later, since it knows of no job that has yet to arrive."""
    return 0.3 + 0.4 * features[..., 0] + 0.6 * features[..., 1]


class Calibration:
    """Waits are the logarithms of padded milliseconds here."""

    def __init__(self, history: History, now_ms: int) -> None:
        ended = np.array(history.samples).reshape(-1, 2 + FEATURES)
        rows = np.concatenate([ended, np.array(history.samples_so_far(now_ms)).reshape(-1, 2 + FEATURES)])
        self._weights, self._features = weights, features = rows[:, 1], rows[:, 2:]
        self._centre = weights @ features / weights.sum() if len(rows) else None
        design = np.column_stack([np.ones(len(rows)), features - (self._centre if len(rows) else 0)])
        weighted = design.T * weights
        self._spread = np.linalg.inv(weighted @ design + _RIDGE * np.eye(1 + FEATURES))

        # In a growing backlog only the short waits have ended. So one that goes on counts too, as what is
        # to be expected of a wait that has lasted so long.
        errors, going_on = rows[:, 0] - _uncorrected(features), slice(len(ended), None)
        so_far, fitted = errors[going_on].copy(), np.zeros(len(rows))
        for _ in range(_ROUNDS):
            odds = np.exp((fitted[going_on] - so_far) / _FIRST_SCALE)
            errors[going_on] = so_far + _FIRST_SCALE * np.log1p(odds) * (1 + 1 / odds)
            self._bias = self._spread @ (weighted @ errors)
            fitted = design @ self._bias
        self._left = errors - fitted
        # It tells of the error's scale only once it has outlasted its estimate.
        self._scale_weights = np.concatenate([np.ones(len(ended)), 1 / (1 + odds)])
        self._stretch = np.exp(history.stretch_at(now_ms))

    def waits_ms(self, features: tuple[float, ...]) -> list[int]:
        """The low, likely and high."""
        own = np.array(features)
        likeness = self._weights * np.exp(-np.square(self._features - own).sum(axis=1) / _NEIGHBOURHOOD)
        middle = likeness @ self._left / (likeness.sum() + _FIRST_WAITS)
        likeness *= self._scale_weights
        deviation = likeness @ abs(self._left - middle) / _MEAN_DEVIATION
        scale = (deviation + _FIRST_WAITS * _FIRST_SCALE) / (likeness.sum() + _FIRST_WAITS)
        design = np.array([1, *own - (own if self._centre is None else self._centre)])
        reach = _TO_NINTH_DECILE * scale * math.sqrt(1 + _DOUBT * design @ self._spread @ design)
        likely = _uncorrected(own) + design @ self._bias + middle
        logs = likely - reach * self._stretch[0], likely, likely + reach * self._stretch[1]
        return [max(0, round(math.exp(min(each, _LONGEST_LOG))) - PAD_MS) for each in logs]
