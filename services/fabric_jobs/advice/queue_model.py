"""A fluid model of a queue: capacity comes free, the work ahead takes it, and then it is the job's turn."""

import math
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fabric_jobs.state.usage import Holding, amount_of
from fabric_schemas.units import MINUTE_MS

_TIMES_MS = (500 * 2 ** (np.arange(78) / 3)).astype(np.float32)
_STEPS_MS = np.diff(_TIMES_MS, prepend=0)
_NEARLY_ALL, _MOST_OF_IT = 0.99, 0.7
_ALIKE = 2
"""Expected run times within this factor of each other."""


class Demand(NamedTuple):
    """Like jobs that wait."""

    amount: float
    """For each."""
    expected_ms: float
    jobs: int
    waited_ms: float
    """By the first."""


class Prospect(NamedTuple):
    """What the model sees ahead of a job."""

    in_turn_ms: float = 0
    """Its wait if every job ahead starts first."""
    passing_ms: float = 0
    """Its wait if it passes the larger ones, for which room takes longer to gather."""
    passing_jobs: float = 0
    """How many are then ahead."""
    oldest_ms: float = 0
    """How long the first of those that are no longer than it has waited."""
    last_start_ms: float = 0
    """Since a run began that is as large and about as long."""


class Releases:
    """What running work is expected to have released of a resource, by each of a range of times."""

    def __init__(self, holdings: Iterable[Holding], resource: str, now_ms: int) -> None:
        held = list(holdings)
        rows = [
            (amount_of(each.amounts, resource), each.expected_ms, each.timeout_ms, each.ends_ms - now_ms)
            for each in held
            if not each.is_endless
        ]
        self.has_endless = len(rows) < len(held)
        self._amounts, self._expected_ms, timeout_ms, left_ms = _columns(rows)
        self._lasted_ms = timeout_ms - left_ms
        likely_ms = np.minimum(left_ms, np.maximum(self._expected_ms, self._lasted_ms)).clip(0)
        # Half have ended by their likely end, a few last very much longer, and all end by their timeouts.
        times_ms = _TIMES_MS[:, None]
        ended = times_ms / (times_ms + likely_ms.astype(np.float32) * (times_ms < left_ms))
        self._released = ended @ self._amounts.astype(np.float32)
        self._free_time = np.cumsum(self._released * _STEPS_MS)

    def prospect(self, job: Demand, lacking: float, ahead: list[Demand]) -> Prospect:
        """`lacking` is what must be released for the job alone."""
        gathering_ms = _first(self._released >= min(_MOST_OF_IT * lacking, _NEARLY_ALL * self._released[-1]))
        amounts, expected_ms, jobs, waited_ms = _columns(ahead)
        taken = np.minimum(expected_ms, _TIMES_MS[:, None] / 2) * amounts
        no_larger = amounts <= job.amount
        like_it = (self._amounts >= job.amount) & (self._expected_ms * _ALIKE >= job.expected_ms)
        return Prospect(
            in_turn_ms=max(gathering_ms, _first(self._free_time >= taken @ jobs)),
            passing_ms=max(gathering_ms, _first(self._free_time >= taken @ (jobs * no_larger))),
            passing_jobs=jobs @ no_larger,
            oldest_ms=waited_ms[no_larger & (expected_ms <= _ALIKE * job.expected_ms)].max(initial=0),
            last_start_ms=self._lasted_ms[like_it].min(initial=self._lasted_ms.max(initial=0)),
        )


class Setting(NamedTuple):
    """What else bears on a wait."""

    expected_ms: float
    gpus: float
    free_gpus: float
    would_fit: bool
    """In what is free, which is then kept for another job."""
    team_waited_ms: float
    """By the oldest job of its team that is ahead."""


def features_of(prospect: Prospect, setting: Setting) -> tuple[float, ...]:
    """Mostly logarithms, of which the first two are the model's waits. A minute is added to each time."""
    times_ms = (
        prospect.in_turn_ms,
        prospect.passing_ms,
        prospect.oldest_ms,
        prospect.last_start_ms,
        setting.expected_ms,
        setting.team_waited_ms,
    )
    counts = 1 + prospect.passing_jobs, max(1, setting.gpus), 1 + setting.free_gpus
    logs = map(math.log, (*(max(0, each) + MINUTE_MS for each in times_ms), *counts))
    return *(round(each, 2) for each in logs), 2.0 * setting.would_fit


def _columns(rows: Iterable[tuple[float, float, float, float]]) -> NDArray[np.float64]:
    """Several times as quick as `np.array`, which examines each row."""
    return np.fromiter(chain.from_iterable(rows), float).reshape(-1, 4).T


def _first(is_enough: NDArray[np.bool_]) -> float:
    return float(_TIMES_MS[is_enough.argmax() if is_enough.any() else -1])
