"""Which waits have gone on long enough for another piece of them to be sent."""

import heapq
from collections.abc import Mapping

from fabric_jobs.traces import spans
from fabric_schemas.records import Job


class OpenWaits:
    def __init__(self, jobs: Mapping[str, Job], shown_ms: int) -> None:
        self.shown_ms = shown_ms
        """Every piece that ended by then has been given out."""
        self._jobs = jobs
        self._due: list[tuple[int, str, int]] = []
        for job in jobs.values():
            self.follow(job)

    def follow(self, job: Job) -> None:
        """Its last interval, if that is a wait."""
        cuts = (cut_ms for cut_ms in spans.cuts(job.intervals[-1]) if cut_ms > self.shown_ms)
        if (due_ms := next(cuts, None)) is not None:
            heapq.heappush(self._due, (due_ms, job.id, len(job.intervals) - 1))

    def advance(self, now_ms: int) -> list[tuple[Job, int]]:
        """The jobs that have a new piece by then, each with the index of its interval."""
        self.shown_ms = max(self.shown_ms, now_ms)
        waits = []
        while self._due and self._due[0][0] <= now_ms:
            _, job_id, index = heapq.heappop(self._due)
            if (job := self._jobs.get(job_id)) and index == len(job.intervals) - 1:
                waits.append((job, index))
                self.follow(job)
        return waits
