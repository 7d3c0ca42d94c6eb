"""What a search asks of a job beyond its team and phase. Live and ended jobs take the same test."""

import fnmatch
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from fabric_jobs.gateway.accounts import Period
from fabric_schemas.labels import Labels
from fabric_schemas.records import Job, Phase

ALWAYS = Period(0, sys.maxsize)


class Listing(NamedTuple):
    """An ended job, cut down to what a search needs. Its fields have the names of the record's."""

    id: str
    team: str
    phase: Phase
    sequence: int
    name: str
    submitter: str | None
    submitted_ms: int
    labels: Labels
    nodes: tuple[str, ...]

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(*(getattr(job, name) for name in cls._fields))


@dataclass(frozen=True, slots=True)
class Criteria:
    name: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    """Each key, with a pattern for its value."""
    submitter: str | None = None
    node: str | None = None
    submitted: Period = ALWAYS

    def are_met(self, job: Job | Listing) -> bool:
        return (
            self.submitted.start_ms <= job.submitted_ms < self.submitted.end_ms
            and self.submitter in (None, job.submitter)
            and (self.name is None or bool(_matcher(self.name)(job.name)))
            and (not self.labels or all(_has(job.labels, *wanted) for wanted in self.labels))
            and (self.node is None or any(map(_matcher(self.node), job.nodes)))
        )


def _has(labels: Labels, key: str, pattern: str) -> bool:
    return any(own == key and _matcher(pattern)(value) for own, value in labels)


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Brackets stand for themselves, since names such as `train[3]` have them."""
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")), re.IGNORECASE).match
