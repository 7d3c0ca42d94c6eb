"""What admission writes about a job that goes on waiting: only what its owner does not know yet."""

from collections.abc import Iterator
from zlib import crc32

from fabric_jobs.advice.estimates import HOPELESS, Forecast
from fabric_jobs.advice.explanation import Explainer
from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.lanes import Ticket
from fabric_jobs.policy.queue import gives_up_ms
from fabric_jobs.state.health import CHECK_PREFIX
from fabric_jobs.state.precedence import never_starts
from fabric_schemas.claim import NODE_LABEL
from fabric_schemas.events import JobEvent
from fabric_schemas.events.jobs import Abandoned, Noted, Waiting
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import (
    CannotClear,
    DeadlineAtRisk,
    Preempting,
    WaitedTooLong,
)
from fabric_schemas.reasons.executor import NodeLost
from fabric_schemas.reasons.lifecycle import Requeued
from fabric_schemas.reasons.placement import NodesUnavailable, NoRoom
from fabric_schemas.reasons.provisioner import PoolAtMaximum
from fabric_schemas.reasons.sweeps import NotNeeded
from fabric_schemas.records import Job, Stage

_JOBS_TO_A_STRIDE = 128
_MOST_ESTIMATED_AT_ONCE = 16
_FLEET_IS_BUSY = (NoRoom, CannotClear, Requeued)
"""These give way to one another as the queue moves, which is no news."""
_LACKS_ROOM = (*_FLEET_IS_BUSY, NodesUnavailable, PoolAtMaximum)


def may_have_news(job: Job, refusal: Reason | None) -> bool:
    """From a cycle's cheap refusal, where None is a lack of room."""
    return _is_news(job, refusal) if refusal else not isinstance(job.reason, _LACKS_ROOM)


def _is_news(job: Job, reason: Reason) -> bool:
    told = job.reason
    if isinstance(told, _FLEET_IS_BUSY) and isinstance(reason, _FLEET_IS_BUSY):
        return False
    # A limit that the operator has changed is news too.
    return (
        told is None or told.code != reason.code or getattr(told, "limit", 0) != getattr(reason, "limit", 0)
    )


class WaitReasons:
    """After a cycle, whose admissions the context still holds."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context, self._explainer = context, Explainer(context)

    def news(self, job: Job) -> Iterator[JobEvent]:
        context = self._context
        if job.stage not in (Stage.QUEUED, Stage.NEEDS_MACHINES):
            return
        if end := never_starts(context.state, job) or self._lost_its_node(job) or self._waited_too_long(job):
            yield Abandoned(
                job=job.id, reason=end, outcome="cancelled" if type(end) is NotNeeded else "failed"
            )
            return
        reason = self._reason(job)
        if reason and _is_news(job, reason):
            yield Waiting(job=job.id, reason=reason)

    def _reason(self, job: Job) -> Reason | None:
        if job.stage is not Stage.QUEUED or job.hold:
            return None
        if others := self._context.queue.waits_on_others(job):
            return others
        ticket = self._context.queue.tickets.get(job.id)
        return self._explainer.obstacle(ticket) if ticket else None

    def _lost_its_node(self, job: Job) -> NodeLost | None:
        """A health check is of no use on other hardware that takes the node's name."""
        node = dict(job.spec.claim.node_labels).get(NODE_LABEL) if job.id.startswith(CHECK_PREFIX) else None
        return NodeLost(node=node) if node and node not in self._context.state.ledger.nodes else None

    def _waited_too_long(self, job: Job) -> Reason | None:
        limit_ms = gives_up_ms(job)
        if limit_ms is None or self._context.now_ms < limit_ms:
            return None
        return WaitedTooLong(max_wait_ms=limit_ms - job.submitted_ms, cause=job.reason or self._reason(job))


def estimates_for(
    context: SchedulingContext, arrivals: list[Ticket], decided: list[JobEvent]
) -> Iterator[JobEvent]:
    """Estimates for new jobs that must wait. The longer the queue, the smaller the sample that gets one."""
    stride = 1 + len(context.queue.tickets) // _JOBS_TO_A_STRIDE
    chosen = [each for each in arrivals if crc32(each.job.id.encode()) % stride == 0][
        :_MOST_ESTIMATED_AT_ONCE
    ]
    if not chosen:
        return
    forecast = Forecast(context)
    reasons = {event.job: event.reason for event in decided if isinstance(event, Waiting)}
    warned = {event.job for event in decided if isinstance(event, Noted)}
    for ticket in chosen:
        job, reason = ticket.job, reasons.get(ticket.job.id)
        if reason is None or isinstance(reason, (*HOPELESS, Preempting)):
            continue
        if told := context.state.boundary.attempt(job.id, forecast.estimate, ticket):
            yield told
            if job.id not in warned:
                yield from warn_of_deadline(job, told.low_ms)


def warn_of_deadline(job: Job, start_ms: int) -> Iterator[Noted]:
    deadline_ms, timeout_ms = job.spec.deadline_ms, job.spec.timeout_ms
    if deadline_ms is None or start_ms + timeout_ms <= deadline_ms:
        return
    if not any(isinstance(note, DeadlineAtRisk) for note in job.notes):
        reason = DeadlineAtRisk(deadline_ms=deadline_ms, timeout_ms=timeout_ms, start_ms=start_ms)
        yield Noted(job=job.id, reason=reason)
