"""Which jobs of a sweep with `max_parallel` may compete for room."""

from bisect import bisect_left
from dataclasses import dataclass, field

from fabric_schemas.reasons.sweeps import SweepAtLimit
from fabric_schemas.records import Job, Stage

ADMITTED = (Stage.NEEDS_MACHINES, Stage.HAS_ROOM, Stage.PLACED)


@dataclass(slots=True)
class _Sweep:
    most: int
    admitted: set[str] = field(default_factory=set)
    ready: list[Job] = field(default_factory=list)
    """Queued, with nothing else to wait for, in order of submission."""

    @property
    def free(self) -> int:
        return max(0, self.most - len(self.admitted))

    def place_of(self, job: Job) -> int:
        return bisect_left(self.ready, job.sequence, key=lambda each: each.sequence)

    def is_ready(self, job: Job) -> bool:
        place = self.place_of(job)
        return place < len(self.ready) and self.ready[place] is job


class Turns:
    def __init__(self) -> None:
        self._sweeps: dict[str, _Sweep] = {}

    def update(self, job: Job, *, is_ready: bool) -> list[Job]:
        """Take note of how a job stands, and give the others that gain or lose a turn by it."""
        if not (job.group and job.accepted and job.accepted.max_parallel):
            return []
        sweep = self._sweeps.setdefault(job.group, _Sweep(job.accepted.max_parallel))
        # One job moves the others by one place at most, so only those at the edge can cross it.
        at_edge = [each for each in sweep.ready[max(0, sweep.free - 2) : sweep.free + 2] if each is not job]
        had_turn = list(map(self.has_turn, at_edge))
        place = sweep.place_of(job)
        if sweep.is_ready(job):
            del sweep.ready[place]
        sweep.admitted.discard(job.id)
        if job.stage in ADMITTED:
            sweep.admitted.add(job.id)
        elif is_ready:
            sweep.ready.insert(place, job)
        if not (sweep.admitted or sweep.ready):
            del self._sweeps[job.group]
        return [each for each, had in zip(at_edge, had_turn, strict=True) if had != self.has_turn(each)]

    def has_turn(self, job: Job) -> bool:
        sweep = self._sweeps.get(job.group) if job.group else None
        return sweep is None or job.id in sweep.admitted or sweep.place_of(job) < sweep.free

    def lacking(self, job: Job) -> SweepAtLimit | None:
        if not job.group or self.has_turn(job) or not (sweep := self._sweeps[job.group]).is_ready(job):
            return None
        return SweepAtLimit(sweep=job.group, max_parallel=sweep.most)
