"""A fluid model of a queue: capacity comes free, the work ahead takes it, and then it is the job's turn."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Loads = NDArray[np.float64]
"""An amount for each of `TIMES_MS`."""

_STEPS_PER_DOUBLING = 3
_FIRST_MS = 500
TIMES_MS = _FIRST_MS * 2 ** (np.arange(26 * _STEPS_PER_DOUBLING) / _STEPS_PER_DOUBLING)

# Rows are moments from now, and columns are spans.
_AT, _SPAN = TIMES_MS[:, None], TIMES_MS[None, :]
_FREED = np.minimum(1, _AT / _SPAN)
_FREE_FOR = np.where(_AT < _SPAN, _AT * _AT / (2 * _SPAN), _AT - _SPAN / 2)
_HELD_FOR = np.minimum(_SPAN, _AT / 2)


def binned(spans_ms: ArrayLike, amounts: Sequence[float]) -> Loads:
    steps = np.log2(np.maximum(np.array(spans_ms, float), _FIRST_MS) / _FIRST_MS) * _STEPS_PER_DOUBLING
    bins = np.minimum(steps.round(), len(TIMES_MS) - 1).astype(np.intp)
    return np.bincount(bins, np.array(amounts, float), len(TIMES_MS)).astype(float)


def wait_ms(running: Loads, ahead: Loads, free: float, needed: float) -> float:
    """`running` ends at any moment within its spans, and `ahead` holds what it gets for its spans."""
    lacking = max(needed - free, 0) / 2
    supply = _FREE_FOR @ running + (free - min(free, needed)) * TIMES_MS
    enough = (supply >= _HELD_FOR @ ahead) & (_FREED @ running >= lacking)
    if enough.any():
        return float(TIMES_MS[enough.argmax()])
    return float(ahead @ TIMES_MS / max(needed, free + running.sum(), 1))
