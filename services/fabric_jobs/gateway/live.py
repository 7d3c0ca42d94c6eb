"""Indexes of the state's jobs, so that a long queue slows no search and no list."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from fabric_jobs.gateway.prefixes import PrefixMap
from fabric_jobs.state import State
from fabric_schemas.records import Job

by_submission = attrgetter("sequence")


class LiveJobs:
    def __init__(self, state: State) -> None:
        self.ids: PrefixMap[Job] = PrefixMap()
        self._of_team: dict[str, list[Job]] = defaultdict(list)
        for job in sorted(state.jobs.values(), key=by_submission):
            self.add(job)

    def add(self, job: Job) -> None:
        self.ids.put(job.id, job)
        self._of_team[job.team].append(job)

    def remove(self, job_id: str) -> Job:
        job = self.ids.pop(job_id)
        jobs = self._of_team[job.team]
        del jobs[bisect_left(jobs, job.sequence, key=by_submission)]
        if not jobs:
            del self._of_team[job.team]
        return job

    def newest_first(self, team: str | None, before: int) -> Iterator[Job]:
        """Those submitted before a sequence. The next entry of the log spoils the iterator."""
        lists = [self._of_team.get(team, [])] if team else self._of_team.values()
        return heapq.merge(*(_backwards(jobs, before) for jobs in lists), key=by_submission, reverse=True)


def _backwards(jobs: list[Job], before: int) -> Iterator[Job]:
    return map(jobs.__getitem__, reversed(range(bisect_left(jobs, before, key=by_submission))))
