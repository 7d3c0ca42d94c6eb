"""How long jobs run, learnt from the runs of their like."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from fabric_schemas.records import Job
from fabric_schemas.units import MINUTE_MS

KINDS_KEPT = 10_000
_NUMBERS = re.compile(r"\d+")


Kinds = tuple[str, ...]
"""The kinds of job that one is of, from the narrowest to the widest, which is its timeout's bit length."""


def kinds_of(job: Job, *, by_name: bool = True, less_ms: int = 0) -> Kinds:
    """A name's numbers are left out, so that `train-7` learns from `train-6`."""
    spec, name = job.spec, _NUMBERS.sub("", job.name) if by_name else ""
    shape = f"{spec.replicas}x{spec.claim.gpu_milli}"
    return _kinds(str((spec.timeout_ms - less_ms).bit_length()), job.team, shape, job.submitter or "", name)


@lru_cache(maxsize=KINDS_KEPT)
def _kinds(*traits: str) -> Kinds:
    return tuple("/".join(traits[:count]) for count in range(len(traits), 0, -1) if traits[count - 1])


@dataclass(slots=True)
class Lengths:
    """Of one kind's runs, as sums in which older runs weigh less."""

    runs: float
    total_ms: float
    total_log: float
    running: int = 0
    total_start_ms: int = 0
    """Of those that are running."""


class RunTimes:
    def __init__(self) -> None:
        self.by_kind: dict[str, Lengths] = {}
        """The least recently used comes first."""
        self.running: dict[str, int] = {}
        """By job, when its run began."""

    def expected_ms(self, kinds: Kinds, now_ms: int) -> float:
        """Midway between the mean and the geometric mean of the narrowest kind that has run.

        Runs that are still going count towards the mean, so a record of short runs hides no long one.
        """
        most_ms = 2.0 ** int(kinds[-1])
        for kind in kinds:
            if seen := self.by_kind.get(kind):
                so_far_ms = max(0, seen.running * now_ms - seen.total_start_ms)
                mean_ms = (seen.total_ms + so_far_ms) / seen.runs
                return min(most_ms, math.sqrt(mean_ms * math.exp(seen.total_log / seen.runs)))
        return most_ms * 3 / 16  # a quarter of a timeout in the middle of its doubling

    def start(self, job: Job) -> None:
        """A new kind begins with one run of the length that was expected."""
        kinds, now_ms = kinds_of(job), job.run.placed_ms
        expected_ms = self.expected_ms(kinds, now_ms)
        self.running[job.id] = now_ms
        for kind in kinds:
            seen = self.by_kind.pop(kind, None) or Lengths(1, expected_ms, _log(expected_ms))
            seen.running += 1
            seen.total_start_ms += now_ms
            self.by_kind[kind] = seen
        while len(self.by_kind) > KINDS_KEPT and (idle := self._least_recent_idle()):
            del self.by_kind[idle]

    def end(self, job: Job, ran_ms: int | None, remembered: int) -> None:
        """`ran_ms` is None for a run that was cut short, which tells nothing of its length."""
        if (start_ms := self.running.pop(job.id, None)) is None:
            return
        kept = 1 - 1 / remembered
        # It counts under the timeout that got it its place.
        for seen in map(self.by_kind.__getitem__, kinds_of(job, less_ms=job.run.extended_ms)):
            seen.running -= 1
            seen.total_start_ms -= start_ms
            if ran_ms is not None:
                seen.runs = seen.runs * kept + 1
                seen.total_ms = seen.total_ms * kept + ran_ms
                seen.total_log = seen.total_log * kept + _log(ran_ms)

    def _least_recent_idle(self) -> str | None:
        return next((kind for kind, seen in self.by_kind.items() if not seen.running), None)


def _log(length_ms: float) -> float:
    """Padded, so that runs which fail at once do not swamp the rest."""
    return math.log(length_ms + MINUTE_MS)
