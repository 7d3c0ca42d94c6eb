"""Who waits, why, and in what order."""

import heapq
from collections.abc import Iterator
from operator import attrgetter

from fastapi import APIRouter

from fabric_jobs.gateway.advice import IN_QUEUE
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Limit, Live, Position, Team
from fabric_jobs.gateway.explaining import current_interval
from fabric_jobs.gateway.present import message_of
from fabric_jobs.state import State
from fabric_jobs.state.intervals import code_of, layer_of
from fabric_schemas.advice import QueueAnswer, QueueRow
from fabric_schemas.api.access import Caller
from fabric_schemas.api.queue import QueuedJob, QueuePage
from fabric_schemas.records import Job

router = APIRouter(prefix="/v1", tags=["jobs"])


@router.get("/queue")
async def queue(
    gateway: Live, caller: Anyone, team: Team = None, offset: Position = 0, limit: Limit = 100
) -> QueuePage:
    """Queued jobs in the order in which the policy would take them, with their likely starts.

    While admission cannot be asked they are in the order of submission, and `order` and `note` say so.
    """
    state = gateway.state
    total, counted_at = _count(state, team), state.sequence
    if offset >= total:
        return QueuePage(items=(), total=total)
    answer = await gateway.advice.queue(offset, limit, team or None)
    if state.sequence != counted_at:
        total = _count(state, team)
    if answer.unavailable:
        jobs = heapq.nsmallest(offset + limit, _waiting(state, team), key=attrgetter("sequence"))[offset:]
        plain = QueueAnswer(rows=tuple(QueueRow(job=job.id) for job in jobs))
        note = f"in the order of submission and without estimates, because {answer.unavailable}"
        items = tuple(_items(gateway, plain, offset, caller))
        return QueuePage(items=items, total=total, order="submission", note=note)
    cut = (
        f"admission made no estimates for the last {answer.unexplained:,} of this page: ask for fewer at once"
    )
    items = tuple(_items(gateway, answer, offset, caller))
    return QueuePage(items=items, total=total, note=cut if answer.unexplained else None)


def _waiting(state: State, team: str | None) -> Iterator[Job]:
    return (
        job for stage in IN_QUEUE for job in state.in_stage[stage].values() if not team or job.team == team
    )


def _count(state: State, team: str | None) -> int:
    return sum(1 for _ in _waiting(state, team)) if team else sum(len(state.in_stage[s]) for s in IN_QUEUE)


def _items(gateway: Gateway, answer: QueueAnswer, offset: int, caller: Caller) -> Iterator[QueuedJob]:
    for position, row in enumerate(answer.rows, offset + 1):
        job = gateway.state.jobs.get(row.job)
        if job is None or job.stage not in IN_QUEUE:
            continue  # it has left the queue since admission answered
        interval = current_interval(job, None if row.reason is None else answer.reasons[row.reason])
        fresh = {
            "code": code_of(interval),
            "layer": layer_of(interval),
            "message": message_of(interval, job, caller),
        }
        view = dict(gateway.show_among_others(job, caller)) | fresh
        yield QueuedJob(**view, position=position, estimate=row.estimate)
