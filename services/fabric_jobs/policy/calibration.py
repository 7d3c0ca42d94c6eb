"""Corrects the queue model by how its earlier answers fared, so that eight ranges in ten hold.

A ridge regression takes out the model's bias. What it leaves among similar waits gives the range, and
adaptive conformal prediction stretches each side by how often that side has missed.
"""

import math
from statistics import NormalDist

import numpy as np

from fabric_jobs.state.history import FEATURES, PAD_MS, History

_QUANTILES = (0.1, 0.5, 0.9)
_RIDGE = 10
_NEIGHBOURHOOD = 4
"""The squared distance between features at which an earlier wait counts for a third."""
_FIRST_ERRORS = np.array([NormalDist(0, 2).inv_cdf((index + 0.5) / 10) for index in range(10)])
"""Assumed where there are few similar waits to go by, as in a sudden burst of unknown jobs."""
_FIRST_WEIGHTS = np.full(10, 0.5)
_LONGEST_LOG = math.log(2**53)


class Calibration:
    """Waits are the logarithms of padded milliseconds here. The first feature is the model's wait."""

    def __init__(self, history: History, now_ms: int) -> None:
        samples = np.array(history.samples).reshape(-1, 1 + FEATURES)
        features, errors = samples[:, 1:], samples[:, 0] - samples[:, 1]
        self._centre = features.sum(axis=0) / max(1, len(features))
        design = np.column_stack([np.ones(len(features)), features - self._centre])
        self._bias = np.linalg.solve(design.T @ design + _RIDGE * np.eye(1 + FEATURES), design.T @ errors)
        left = np.concatenate([_FIRST_ERRORS, errors - design @ self._bias])
        self._order = np.argsort(left)
        self._features, self._left = features, left[self._order]
        self._stretch = np.exp(history.stretch_at(now_ms))

    def waits_ms(self, features: tuple[float, ...]) -> list[int]:
        """The low, likely and high."""
        likeness = np.exp(-np.square(self._features - features).sum(axis=1) / _NEIGHBOURHOOD)
        weights = np.concatenate([_FIRST_WEIGHTS, likeness])[self._order].cumsum()
        low, middle, high = self._left[np.searchsorted(weights, np.multiply(_QUANTILES, weights[-1]))]
        # Far from what it has seen, the regression is not to be trusted.
        bias = (self._bias[0] + self._bias[1:] @ (features - self._centre)) * likeness.sum() / weights[-1]
        likely = features[0] + bias + middle
        logs = likely + (low - middle) * self._stretch[0], likely, likely + (high - middle) * self._stretch[1]
        return [max(0, round(math.exp(min(each, _LONGEST_LOG))) - PAD_MS) for each in logs]
