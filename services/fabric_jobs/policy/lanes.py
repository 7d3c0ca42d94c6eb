"""Lanes of like jobs, so that a decision looks at the head of each, and deeper only where that can help."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, lru_cache
from operator import attrgetter, le
from typing import NamedTuple

from fabric_jobs.state.run_times import Kinds
from fabric_jobs.state.usage import Amounts, amounts_for, load_of
from fabric_schemas.claim import Claim
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec

_PLACE = attrgetter("place")
_FEW = 8


class JobClass(NamedTuple):
    name: str
    rank: int
    has_quota: bool = True
    """Without any, its jobs need no team, count as guaranteed, and preempt nothing."""


class Urgency(Enum):
    NONE, OVERDUE, STARVED, DEADLINE, REPAIR = range(5)

    __hash__ = object.__hash__


class Line(NamedTuple):
    team: str
    job_class: JobClass
    urgency: Urgency


class Size(NamedTuple):
    """What differs within a lane. Where a job cannot start, nor can one that needs as much of each."""

    cpu_milli: int
    memory_bytes: int
    scratch_bytes: int
    timeout_ms: int

    def is_within(self, other: "Size") -> bool:
        return all(map(le, self, other))


def size_of(spec: JobSpec) -> Size:
    return Size(spec.claim.cpu_milli, spec.claim.memory_bytes, spec.claim.scratch_bytes, spec.timeout_ms)


@lru_cache(maxsize=4096)
def resized(claim: Claim, cpu_milli: int, memory_bytes: int, scratch_bytes: int) -> Claim:
    sizes = {"cpu_milli": cpu_milli, "memory_bytes": memory_bytes, "scratch_bytes": scratch_bytes}
    return claim.model_copy(update=sizes)


@dataclass(slots=True, eq=False)
class Ticket:
    """A job in its lane."""

    job: Job
    lane: "Lane"
    place: int
    size: Size
    _amounts: Amounts | None = None
    counted_milli: int = 0
    """Its load as it was filed. An update changes the job before its ticket goes."""

    @property
    def amounts(self) -> Amounts:
        """The least that it would hold."""
        if self._amounts is None:
            self._amounts = amounts_for(self.job.spec)
        return self._amounts

    @property
    def load_milli(self) -> int:
        return load_of(self.amounts)


class Lane:
    """Jobs that differ only in their place and their size, in order of place.

    The places form a binary trie. Each branch knows its floor, the least of each part of a size in it, so a
    search passes over a whole branch in one test.
    """

    def __init__(self, line: Line, key: Hashable, shape: Hashable, kinds: Kinds, spec: JobSpec) -> None:
        self.line, self.key, self.kinds = line, key, kinds
        self.shape = shape
        """The same for lanes whose jobs fit in the same places, size for size."""
        self.tickets: list[Ticket] = []
        self.is_mixed = False
        self.first_size = size_of(spec)
        claim = spec.claim
        self.gpu_milli, self.is_gang = claim.gpu_milli * spec.replicas, spec.replicas > 1
        self.least_milli = 1 if claim.is_slice or claim.mig_profile else claim.gpu_milli
        """No node with less GPU than this in one piece has room."""
        self._floors: dict[int, Size] = {}
        """By the place at which the branch forks."""
        self._stand_in: Ticket | None = None

    def add(self, ticket: Ticket) -> None:
        insort(self.tickets, ticket, key=_PLACE)
        self.is_mixed |= ticket.size != self.first_size
        self._forget_floors(ticket)

    def remove(self, ticket: Ticket) -> None:
        self._forget_floors(ticket)
        del self.tickets[bisect_left(self.tickets, ticket.place, key=_PLACE)]

    def next_after(self, ticket: Ticket) -> Ticket | None:
        index = bisect_right(self.tickets, ticket.place, key=_PLACE)
        return self.tickets[index] if index < len(self.tickets) else None

    def first_smaller(self, than: Ticket, passes: Callable[[Ticket], object]) -> Ticket | None:
        """The next that passes a test which `than` has failed, and which no larger job would pass."""
        if not self.is_mixed:
            return None
        begin = bisect_right(self.tickets, than.place, key=_PLACE)

        @cache
        def is_hopeful(size: Size) -> bool:
            return not than.size.is_within(size) and bool(passes(self._ticket_of(size, than)))

        def search(start: int, end: int) -> Ticket | None:
            if end <= begin or not is_hopeful(self._floor(start, end)):
                return None
            if end - start == 1:
                return self.tickets[start]
            middle = self._fork(start, end)[0]
            return search(start, middle) or search(middle, end)

        return search(0, len(self.tickets))

    def _fork(self, start: int, end: int) -> tuple[int, int]:
        """The index and the place at which the highest bit that differs in these places turns to 1."""
        first, last = self.tickets[start].place, self.tickets[end - 1].place
        bit = (first ^ last).bit_length() - 1
        place = 0 if first < 0 <= last else last >> bit << bit
        return bisect_left(self.tickets, place, start, end, key=_PLACE), place

    def _floor(self, start: int, end: int) -> Size:
        if end - start <= _FEW:
            return _least(ticket.size for ticket in self.tickets[start:end])
        middle, place = self._fork(start, end)
        if place not in self._floors:
            self._floors[place] = _least((self._floor(start, middle), self._floor(middle, end)))
        return self._floors[place]

    def _forget_floors(self, ticket: Ticket) -> None:
        start, end = 0, len(self.tickets)
        while self._floors and end - start > _FEW:
            middle, place = self._fork(start, end)
            self._floors.pop(place, None)
            start, end = (start, middle) if ticket.place < place else (middle, end)

    def _ticket_of(self, size: Size, like: Ticket) -> Ticket:
        """A job of this size that is not in the queue."""
        known = self._stand_in
        if known is None or known.size != size or known.place != like.place:
            spec = like.job.spec
            changes = {"claim": resized(spec.claim, *size[:-1]), "timeout_ms": size.timeout_ms}
            job = replace(like.job, id="", accepted=spec.model_copy(update=changes))
            known = self._stand_in = Ticket(job, self, like.place, size)
        return known


def _least(sizes: Iterable[Size]) -> Size:
    return Size(*map(min, zip(*sizes, strict=True)))
