"""Enough about a volume or an index to tell whether a question needs it opened."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fabric_jobs.gateway.accounts import Period
from fabric_schemas.records import Job, Phase

_RANGES = 8


@dataclass(frozen=True, slots=True)
class Summary:
    name: str
    volumes: int
    """One for a volume, and more for an index."""
    sequences: list[tuple[int, int]]
    """Ranges that hold its jobs' submissions. With only one, a job that lived long would stretch it."""
    first_ms: int
    last_ms: int
    outcomes: dict[str, list[Phase]]
    """By team."""

    @property
    def is_index(self) -> bool:
        return self.volumes > 1

    def has(self, team: str | None, outcome: Phase | None = None) -> bool:
        return any(
            team in (None, name) and outcome in (None, *outcomes) for name, outcomes in self.outcomes.items()
        )

    def overlaps(self, period: Period) -> bool:
        return self.first_ms <= period.end_ms and self.last_ms >= period.start_ms

    def newest_before(self, sequence: int) -> int:
        """None of its jobs was submitted between the result and `sequence`. Zero if none was before."""
        return max((min(last, sequence - 1) for first, last in self.sequences if first < sequence), default=0)


def of_jobs(name: str, jobs: Sequence[Job]) -> Summary:
    return Summary(
        name,
        1,
        _widened((job.sequence, job.sequence) for job in jobs),
        min(job.submitted_ms for job in jobs),
        max(job.updated_ms for job in jobs),
        _by_team((job.team, job.phase) for job in jobs),
    )


def of_parts(name: str, parts: Sequence[Summary]) -> Summary:
    return Summary(
        name,
        sum(part.volumes for part in parts),
        _widened(each for part in parts for each in part.sequences),
        min(part.first_ms for part in parts),
        max(part.last_ms for part in parts),
        _by_team((team, each) for part in parts for team, found in part.outcomes.items() for each in found),
    )


def _by_team(outcomes: Iterable[tuple[str, Phase]]) -> dict[str, list[Phase]]:
    found = defaultdict(list)
    for team, outcome in sorted(set(outcomes)):
        found[team].append(outcome)
    return dict(found)


def _widened(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """A few ranges that cover these, and leave out the widest gaps."""
    ordered = sorted(ranges)
    gaps, reached = [], ordered[0][1]
    for first, last in ordered:
        if first > reached:
            gaps.append((reached, first))
        reached = max(reached, last)
    widest = sorted(heapq.nlargest(_RANGES - 1, gaps, key=lambda gap: gap[1] - gap[0]))
    edges = [(0, ordered[0][0]), *widest, (reached, 0)]
    return [(first, last) for (_, first), (last, _) in pairwise(edges)]
