"""How long runs took, and how start estimates fared."""

import math
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from fabric_jobs.state.dispatch import follows
from fabric_schemas.events import Entry, JobEvent, jobs, runs
from fabric_schemas.events.policy import Estimated
from fabric_schemas.units import MINUTE_MS

if TYPE_CHECKING:
    from fabric_jobs.state.fold import State

PAD_MS = MINUTE_MS
"""Added to waits before they are compared as ratios, so that a few seconds are no large error."""
_RUNS_REMEMBERED = 200
_FIRST_GUESS = 0.5
_ERRORS_KEPT = 400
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
        self._used: dict[int, tuple[float, int]] = {}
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
        return timeout_ms * self._used.get(timeout_ms.bit_length(), (_FIRST_GUESS, 1))[0]

    def add_run(self, timeout_ms: int, ran_ms: int) -> None:
        mean, count = self._used.get(timeout_ms.bit_length(), (_FIRST_GUESS, 1))
        count = min(count + 1, _RUNS_REMEMBERED)
        self._used[timeout_ms.bit_length()] = (
            mean + (min(1, ran_ms / max(1, timeout_ms)) - mean) / count,
            count,
        )

    def add_start(self, told: Estimated, told_ms: int, start_ms: int) -> None:
        wait_ms = start_ms - told_ms
        errors = self.errors.setdefault(told.case, deque(maxlen=_ERRORS_KEPT))
        errors.append(math.log(padded_ratio(wait_ms, told.basis_ms)))
        error = padded_ratio(wait_ms, told.likely_ms - told_ms)
        width = padded_ratio(told.high_ms - told_ms, told.low_ms - told_ms)
        self.scores.append(Score(told.low_ms <= start_ms <= told.high_ms, max(error, 1 / error), width))


@follows(Estimated, for_policy=True)
def _foretell(state: "State", event: Estimated, entry: Entry) -> None:
    state.history.open.setdefault(event.job, (event, entry.time_ms))


@follows(jobs.Admitted, for_policy=True)
def _admit(state: "State", event: jobs.Admitted, entry: Entry) -> None:
    history = state.history
    if not event.room:
        history.supply_asked_ms[event.job] = entry.time_ms
    elif (asked_ms := history.supply_asked_ms.pop(event.job, None)) is not None:
        history.supply_waits_ms.append(max(0, entry.time_ms - asked_ms))


@follows(runs.Placed, for_policy=True)
def _start(state: "State", event: runs.Placed, entry: Entry) -> None:
    if told := state.history.open.pop(event.job, None):
        state.history.add_start(*told, entry.time_ms)


@follows(runs.Exited, for_policy=True)
def _end(state: "State", event: runs.Exited, entry: Entry) -> None:
    job = state.jobs[event.job]
    if job.run.stop is None and event.ending != "lost":
        state.history.add_run(job.spec.timeout_ms, job.run.held_ms(entry.time_ms))


@follows(jobs.Abandoned, jobs.CancelRequested, jobs.Held, jobs.Reprioritised, jobs.Withdrawn, for_policy=True)
def _forget(state: "State", event: JobEvent, _: Entry) -> None:
    state.history.open.pop(event.job, None)
    state.history.supply_asked_ms.pop(event.job, None)
