"""Queued jobs, judged again when the fleet or its rules change."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence

from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.runtime.service import Service
from fabric_jobs.state import State
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.jobs import Noted
from fabric_schemas.problems import ImpossibleJob, Problem, WhatIfAnswer, WhatIfQuestion
from fabric_schemas.reasons.preflight import PossibilityChanged
from fabric_schemas.records import Job, Stage

_JOBS_PER_PASS = 500
_JOBS_NAMED = 200


class Rechecks:
    """Tells a job that it has become impossible. It stays queued, since the change may be undone."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._revision: int | None = None
        self._due: OrderedDict[str, None] = OrderedDict()

    def observe(self, state: State, entry: Entry) -> None:
        # It may have been judged, or have been running, while the fleet changed.
        job = state.jobs.get(entry.event.job) if isinstance(entry.event, JobEvent) else None
        if job and (job.stage is Stage.QUEUED or _told(job)):
            self._due[job.id] = None

    def decide(self, state: State, now_ms: int) -> Sequence[Event]:
        if self._revision != self._fleet.revision:
            self._revision = self._fleet.revision
            self._due = OrderedDict.fromkeys([*self._due, *_waiting(state)])
        events = []
        for _ in range(min(len(self._due), _JOBS_PER_PASS)):
            job_id, _ = self._due.popitem(last=False)
            job = state.jobs.get(job_id)
            if job and (reason := state.boundary.attempt(job_id, self._news, job, state, now_ms)):
                events.append(Noted(job=job_id, reason=reason))
        return events

    def wake_at(self, state: State) -> int | None:
        return 0 if self._due else None

    def _news(self, job: Job, state: State, now_ms: int) -> PossibilityChanged | None:
        problems: tuple[Problem, ...] = ()
        if job.stage in (Stage.QUEUED, Stage.NEEDS_MACHINES):
            verdict = self._fleet.judge(Requirements.of_job(job, state.config), now_ms)
            if verdict.unknown:
                return None
            problems = verdict.problems
        elif job.stage is Stage.DONE:
            return None
        # Only a change of kind is news, or a fleet that shrinks node by node would flood the log.
        changed = {problem.code for problem in problems} != {problem.code for problem in _told(job)}
        return PossibilityChanged(problems=problems) if changed else None


def _told(job: Job) -> tuple[Problem, ...]:
    for note in job.notes:
        if isinstance(note, PossibilityChanged):
            return note.problems
    return ()


async def what_if(service: Service, question: WhatIfQuestion) -> WhatIfAnswer:
    """The waiting jobs that could never run if this file were applied."""
    fleet, named, count = Fleet(service.state, question.config), list[ImpossibleJob](), 0
    for position, job in enumerate(_waiting(service.state).values(), 1):
        if problems := fleet.judge(Requirements.of_job(job, question.config), service.now_ms()).problems:
            count += 1
            if count <= _JOBS_NAMED:
                named.append(ImpossibleJob(job=job.id, team=job.team, problems=problems))
        if position % _JOBS_PER_PASS == 0:
            await asyncio.sleep(0)
    return WhatIfAnswer(impossible=tuple(named), count=count)


def _waiting(state: State) -> dict[str, Job]:
    return state.in_stage[Stage.QUEUED] | state.in_stage[Stage.NEEDS_MACHINES]
