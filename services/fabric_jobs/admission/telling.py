"""What admission writes about a job that goes on waiting: only what its owner does not know yet."""

from collections.abc import Iterator
from zlib import crc32

from fabric_jobs.policy.estimates import HOPELESS, Forecast
from fabric_jobs.policy.obstacles import awaiting, obstacle
from fabric_jobs.policy.order import Order
from fabric_jobs.policy.queue import Lane, Ticket, gives_up_ms
from fabric_jobs.policy.situation import Situation
from fabric_schemas.events import JobEvent
from fabric_schemas.events.jobs import Abandoned, Noted, Waiting
from fabric_schemas.events.policy import Estimated
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import (
    CannotClear,
    DeadlineAtRisk,
    DependencyFailed,
    Preempting,
    WaitedTooLong,
)
from fabric_schemas.reasons.lifecycle import Requeued
from fabric_schemas.reasons.placement import NodesUnavailable, NoRoom
from fabric_schemas.reasons.provisioner import PoolAtMaximum
from fabric_schemas.records import Job, Stage

_JOBS_TO_A_STRIDE = 16
_MOST_FORETOLD_AT_ONCE = 16
_FLEET_IS_BUSY = (NoRoom, CannotClear, Requeued)
"""These give way to one another as the queue moves, which is no news."""
_LACKS_ROOM = (*_FLEET_IS_BUSY, NodesUnavailable, PoolAtMaximum)


def may_have_news(job: Job, refusal: Reason | None) -> bool:
    """From a pass's cheap refusal, where None is a lack of room."""
    return _is_news(job, refusal) if refusal else not isinstance(job.reason, _LACKS_ROOM)


def _is_news(job: Job, reason: Reason) -> bool:
    told = job.reason
    if isinstance(told, _FLEET_IS_BUSY) and isinstance(reason, _FLEET_IS_BUSY):
        return False
    # A limit that the operator has changed is news too.
    return (
        told is None or told.code != reason.code or getattr(told, "limit", 0) != getattr(reason, "limit", 0)
    )


class Teller:
    """After a pass, whose admissions the situation still holds."""

    def __init__(self, situation: Situation, refusals: dict[Ticket, Reason | None]) -> None:
        self._situation, self._refusals = situation, refusals
        self._kept = {ticket.lane: reason for ticket, reason in refusals.items() if reason}
        self._obstacles: dict[tuple[Lane, int], Reason | None] = {}

    def tell(self, job: Job) -> Iterator[JobEvent]:
        situation = self._situation
        if job.stage not in (Stage.QUEUED, Stage.NEEDS_MACHINES):
            return
        earlier = situation.queue.unfinished_before(job)
        if failure := self._failure(job, earlier):
            yield Abandoned(job=job.id, reason=failure)
            return
        reason = self._reason(job, earlier)
        if reason and _is_news(job, reason):
            yield Waiting(job=job.id, reason=reason)

    def _reason(self, job: Job, earlier: list[str]) -> Reason | None:
        if job.stage is not Stage.QUEUED or job.hold:
            return None
        if earlier:
            return awaiting(earlier)
        ticket = self._situation.queue.tickets.get(job.id)
        if ticket is None:
            return None
        if job.id in self._situation.clearings or job.id in self._situation.state.reservations.by_job:
            return obstacle(self._situation, ticket) or self._kept.get(ticket.lane)
        like = ticket.lane, job.spec.timeout_ms
        if like not in self._obstacles:
            self._obstacles[like] = obstacle(self._situation, ticket) or self._kept.get(ticket.lane)
        return self._obstacles[like]

    def _failure(self, job: Job, earlier: list[str]) -> Reason | None:
        state = self._situation.state
        for each in earlier:
            if (outcome := state.outcome(each)) or each not in state.jobs:
                return DependencyFailed(job=each, outcome=outcome or "unknown")
        limit_ms = gives_up_ms(job)
        if limit_ms is None or self._situation.now_ms < limit_ms:
            return None
        return WaitedTooLong(
            max_wait_ms=limit_ms - job.submitted_ms, cause=job.reason or self._reason(job, earlier)
        )


def foretell(situation: Situation, arrivals: list[Ticket], decided: list[JobEvent]) -> Iterator[JobEvent]:
    """Estimates for new jobs that must wait. The longer the queue, the smaller the sample that gets one."""
    stride = 1 + len(situation.queue.tickets) // _JOBS_TO_A_STRIDE
    chosen = [each for each in arrivals if crc32(each.job.id.encode()) % stride == 0][:_MOST_FORETOLD_AT_ONCE]
    if not chosen:
        return
    forecast = Forecast(situation, Order(situation))
    reasons = {event.job: event.reason for event in decided if isinstance(event, Waiting)}
    warned = {event.job for event in decided if isinstance(event, Noted)}
    for ticket in chosen:
        job, reason = ticket.job, reasons.get(ticket.job.id)
        if reason is None or isinstance(reason, (*HOPELESS, Preempting)):
            continue
        if told := forecast.estimate(ticket):
            yield Estimated(job=job.id, **told._asdict())
            if job.id not in warned:
                yield from warn_of_deadline(job, told.low_ms)


def warn_of_deadline(job: Job, start_ms: int) -> Iterator[Noted]:
    deadline_ms, timeout_ms = job.spec.deadline_ms, job.spec.timeout_ms
    if deadline_ms is None or start_ms + timeout_ms <= deadline_ms:
        return
    if not any(isinstance(note, DeadlineAtRisk) for note in job.notes):
        reason = DeadlineAtRisk(deadline_ms=deadline_ms, timeout_ms=timeout_ms, start_ms=start_ms)
        yield Noted(job=job.id, reason=reason)
