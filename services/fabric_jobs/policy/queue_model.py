"""A fluid model of a queue: capacity comes free, the work ahead takes it, and then it is the job's turn."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fabric_jobs.state.usage import Holding, amount_of

_TIMES_MS = 500 * 2 ** (np.arange(78) / 3)
_STEPS_MS = np.diff(_TIMES_MS, prepend=0)
_NEARLY_ALL, _MOST_OF_IT = 0.99, 0.7


class Supply:
    """What running work is expected to have released of a resource, by each of a range of times."""

    def __init__(self, holdings: Iterable[Holding], resource: str, now_ms: int) -> None:
        held = list(holdings)
        rows = [
            (amount_of(each.amounts, resource), each.likely_end_ms(now_ms), each.ends_ms)
            for each in held
            if not each.is_endless
        ]
        self.has_endless = len(rows) < len(held)
        amounts, likely_ms, latest_ms = np.array(rows, float).reshape(-1, 3).T
        # Half have ended by their likely end, a few last very much longer, and all end by their timeouts.
        times_ms = _TIMES_MS[:, None]
        ended = np.where(
            times_ms >= latest_ms - now_ms, 1, times_ms / (times_ms + np.maximum(likely_ms - now_ms, 0))
        )
        self._released = ended @ amounts
        self._free_time = np.cumsum(self._released * _STEPS_MS)

    def gathering_ms(self, needed: float) -> float:
        """Until this much has been released."""
        return _first(self._released >= min(_MOST_OF_IT * needed, _NEARLY_ALL * self._released[-1]))

    def serving_ms(self, ahead: list[tuple[float, float]]) -> float:
        """Until work has started, of which each part holds an amount for a time."""
        amounts, spans_ms = np.array(ahead, float).reshape(-1, 2).T
        return _first(self._free_time >= np.minimum(spans_ms, _TIMES_MS[:, None] / 2) @ amounts)


def _first(is_enough: NDArray[np.bool_]) -> float:
    return float(_TIMES_MS[is_enough.argmax() if is_enough.any() else -1])
