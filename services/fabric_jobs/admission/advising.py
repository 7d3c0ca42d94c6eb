"""Answers the gateway's questions about the queue, in the time that decisions can spare."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic_core import to_json

from fabric_jobs.admission.extensions import objection_to
from fabric_jobs.advice.advisor import Advisor
from fabric_jobs.advice.description import describe
from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.service import Service
from fabric_schemas.advice import (
    Answer,
    ExtensionAnswer,
    ExtensionQuestion,
    PolicyAnswer,
    PolicyQuestion,
    PreviewQuestion,
    Question,
    QueueAnswer,
    QueueQuestion,
    QueueRow,
    WhyAnswer,
    WhyQuestion,
)
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Stage

_PATIENCE_S = 0.75
"""For the log and for a turn. With `_PAGE_S` it is less than the gateway waits."""
_PAGE_S = 0.5
_PAGE_REASONS_BYTES = 512 * 1024
"""With the longest page's rows, well under the 1 MiB that NATS allows a message."""
_SHARE_OF_TIME = 0.5
"""Anybody may ask, so a flood of questions must not stop admissions."""
_BURST_S = 1.0

_Question = TypeVar("_Question", bound=Question)


class Advising:
    advisor: Advisor
    """On the indexes of the rules, and replaced whenever those are built."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._turn = asyncio.Lock()
        self._rested_at = 0.0

    async def run(self) -> None:
        """Answer until cancelled."""
        answering = self._service.answering
        async with (
            answering("why", WhyQuestion, self._in_turn(self._why)),
            answering("preview", PreviewQuestion, self._in_turn(self._preview)),
            answering("queue", QueueQuestion, self._in_turn(self._queue)),
            answering("extension", ExtensionQuestion, self._in_turn(self._extension)),
            answering("policy", PolicyQuestion, self._in_turn(self._policy)),
        ):
            await asyncio.Future()

    def _in_turn(
        self, answer: Callable[[_Question, int], Answer]
    ) -> Callable[[_Question], Awaitable[Answer]]:
        """`answer` never awaits, so no entry is folded and no decision made while it tries things out."""

        async def respond(question: _Question) -> Answer:
            service, obstacle = self._service, "admission is behind with the log"
            try:
                async with asyncio.timeout(_PATIENCE_S):
                    await service.folded(question.sequence)
                    obstacle = "admission has more questions than it has time for"
                    async with self._turn:
                        await asyncio.sleep(max(0, self._rested_at - time.monotonic()))
                        began = time.monotonic()
                        found = answer(question, service.now_ms())
                        earned_s = (time.monotonic() - began) / _SHARE_OF_TIME
                        self._rested_at = max(self._rested_at, began - _BURST_S) + earned_s
            except TimeoutError:
                found = Answer(unavailable=obstacle)
            return found.model_copy(update={"sequence": service.state.sequence})

        return respond

    def _why(self, question: WhyQuestion, now_ms: int) -> WhyAnswer:
        if (job := self._service.state.jobs.get(question.job)) is None:
            return WhyAnswer()
        if job.id in self._service.state.boundary.suspended:
            return WhyAnswer(reason=job_faults.last_fault(job, "admission", "placement"))
        try:
            reason, outlook = self.advisor.explain(job, now_ms)
        except Exception as error:
            return WhyAnswer(unavailable=job_faults.report("admission", job.id, error).message)
        return WhyAnswer(reason=reason, outlook=outlook)

    def _preview(self, question: PreviewQuestion, now_ms: int) -> WhyAnswer:
        reason, outlook = self.advisor.preview(
            question.team, question.spec, now_ms, question.submitter, question.name
        )
        return WhyAnswer(reason=reason, outlook=outlook)

    def _queue(self, question: QueueQuestion, now_ms: int) -> QueueAnswer:
        deadline = time.monotonic() + _PAGE_S
        jobs = self.advisor.order(now_ms, question.offset, question.limit, question.team)
        rows: list[QueueRow] = []
        reasons = _Reasons()
        try:
            with contextlib.closing(self.advisor.prospects(jobs, now_ms)) as prospects:
                for job, reason, estimate in prospects:
                    rows.append(QueueRow(job=job.id, reason=reasons.index(reason), estimate=estimate))
                    if time.monotonic() > deadline or reasons.size_bytes > _PAGE_REASONS_BYTES:
                        break
        except Exception as error:
            job_faults.report("admission", jobs[len(rows)].id, error)
        rest = [QueueRow(job=job.id) for job in jobs[len(rows) :]]
        return QueueAnswer(rows=(*rows, *rest), reasons=tuple(reasons.distinct), unexplained=len(rest))

    def _extension(self, question: ExtensionQuestion, now_ms: int) -> ExtensionAnswer:
        if (job := self._service.state.in_stage[Stage.PLACED].get(question.job)) is None:
            return ExtensionAnswer(objection="its run has ended")
        with self.advisor.at(now_ms) as context:
            return ExtensionAnswer(objection=objection_to(context, job, question.timeout_ms))

    def _policy(self, _: PolicyQuestion, now_ms: int) -> PolicyAnswer:
        with self.advisor.at(now_ms) as context:
            return PolicyAnswer(policy=describe(context))


class _Reasons:
    """The distinct reasons of a page, and their size on the wire."""

    def __init__(self) -> None:
        self.distinct: list[Reason] = []
        self.size_bytes = 0
        self._indexes: dict[bytes, int] = {}

    def index(self, reason: Reason | None) -> int | None:
        if reason is None:
            return None
        if (written := to_json(reason.to_json())) not in self._indexes:
            self._indexes[written] = len(self.distinct)
            self.distinct.append(reason)
            self.size_bytes += len(written)
        return self._indexes[written]
