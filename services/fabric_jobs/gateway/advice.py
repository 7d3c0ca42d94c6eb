"""Asking admission about the queue. The gateway runs none of the policy, so the two cannot disagree."""

import asyncio
import contextlib
import time
from typing import TypeVar

from fabric_jobs.runtime.service import Service, Unanswered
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
    WhyAnswer,
    WhyQuestion,
)
from fabric_schemas.records import Stage
from fabric_schemas.spec import JobSpec

IN_QUEUE = (Stage.QUEUED, Stage.NEEDS_MACHINES)

_PATIENCE_S = 1.5
_RESPITE_S = 2.0
"""After a silence nobody asks, so that callers do not each wait and questions do not pile up."""
_CATCH_UP_S = 0.25
_SILENT = "admission does not answer in time"

_Answer = TypeVar("_Answer", bound=Answer)


class Advice:
    """No question raises. An answer that admission did not give says why in `unavailable`."""

    def __init__(self, service: Service) -> None:
        self._service, self._state = service, service.state
        self._ask_again_at = 0.0

    async def why(self, job: str) -> WhyAnswer:
        return await self._ask("why", WhyQuestion(sequence=self._state.sequence, job=job), WhyAnswer)

    async def preview(self, team: str, spec: JobSpec, submitter: str, name: str) -> WhyAnswer:
        question = PreviewQuestion(
            sequence=self._state.sequence, team=team, spec=spec, submitter=submitter, name=name
        )
        return await self._ask("preview", question, WhyAnswer)

    async def queue(self, offset: int, limit: int, team: str | None) -> QueueAnswer:
        question = QueueQuestion(sequence=self._state.sequence, offset=offset, limit=limit, team=team)
        return await self._ask("queue", question, QueueAnswer)

    async def extension(self, job: str, timeout_ms: int) -> ExtensionAnswer:
        question = ExtensionQuestion(sequence=self._state.sequence, job=job, timeout_ms=timeout_ms)
        return await self._ask("extension", question, ExtensionAnswer)

    async def policy(self) -> PolicyAnswer:
        return await self._ask("policy", PolicyQuestion(sequence=self._state.sequence), PolicyAnswer)

    async def _ask(self, name: str, question: Question, kind: type[_Answer]) -> _Answer:
        if time.monotonic() < self._ask_again_at:
            return kind(unavailable=_SILENT)
        try:
            async with asyncio.timeout(_PATIENCE_S):
                answer = await self._answer_or_excuse(name, question, kind)
        except TimeoutError:
            self._ask_again_at = time.monotonic() + _RESPITE_S
            return kind(unavailable=_SILENT)
        # Admission may be ahead, and speak of jobs or changes that this gateway has not read yet.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                await self._service.folded(answer.sequence)
        return answer

    async def _answer_or_excuse(self, name: str, question: Question, kind: type[_Answer]) -> _Answer:
        service = self._service
        with contextlib.suppress(Unanswered):
            return await service.ask("admission", name, question, kind)
        if not service.bus.client.is_connected:
            return kind(unavailable="the gateway cannot reach NATS to ask admission")
        if await service.leader_of("admission") is None:
            return kind(unavailable="admission is not running")
        return kind(
            unavailable="admission runs but cannot answer; it may be starting, or of an older release"
        )
