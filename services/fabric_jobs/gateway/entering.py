"""The gateway's side of streams into a run. The executor holds them, so any gateway serves any request."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, TypeVar

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.runtime.pacing import Pacer
from fabric_jobs.runtime.service import Unanswered
from fabric_schemas import streams
from fabric_schemas.api.access import Caller
from fabric_schemas.api.inside import Input, Output, StreamView, Taken
from fabric_schemas.events.runs import Entered
from fabric_schemas.model import Model
from fabric_schemas.records import Job, Stage
from fabric_schemas.streams import OpenQuestion, ReadQuestion, StreamAnswer, StreamQuestion, WriteQuestion

_STATUSES = {"no_such_stream": 404, "no_such_file": 404, "too_many_streams": 429, "no_way_in": 502}
_ANSWER_S = 15
_LONGEST_WAIT_S = 10
_FORWARD_NOTED_FOR_S = 3600

_Result = TypeVar("_Result")


def require_replica(job: Job, replica: int, kubectl: str) -> None:
    """`kubectl` is the command that does the same for the pod of an adopted workload."""
    if job.accepted and (workload := job.spec.workload):
        instead = f"kubectl {kubectl} --namespace {workload.namespace} POD"
        raise Refusal(409, "is_a_workload", f"{job.id} is {workload}, with pods of its own. Use `{instead}`.")
    if job.accepted and replica >= job.spec.size:
        raise Refusal(404, "no_such_replica", f"The replicas of {job.id} are 0 to {job.spec.size - 1}.")


def require_running(job: Job, replica: int, kubectl: str) -> None:
    require_replica(job, replica, kubectl)
    if job.stage is not Stage.PLACED:
        what_now = (
            f"`fabctl download {job.id}` has what it left" if job.outcome else f"See `fabctl why {job.id}`"
        )
        raise Refusal(409, "not_running", f"{job.id} is not running: its phase is {job.phase}. {what_now}.")


class Entrance:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._pacer = Pacer(streams.TEAM_BYTES_PER_S)
        self._forwards: dict[tuple[Entered, str], float] = {}
        """When each was recorded, the oldest first."""

    async def record(self, job: Job, event: Entered, caller: Caller) -> None:
        """Nobody gets in unrecorded. A browser makes many connections, which count as one for an hour."""
        gateway, now_s = self._gateway, time.monotonic()
        while (
            self._forwards
            and now_s - self._forwards[old := next(iter(self._forwards))] > _FORWARD_NOTED_FOR_S
        ):
            del self._forwards[old]
        if (event, caller.name) in self._forwards:
            return
        if gateway.state.rules_version < 2:
            detail = "Jobs cannot be entered until an operator has run `fabctl upgrade --finish`."
            raise Refusal(409, "upgrade_unfinished", detail)
        gateway.spend(job.team)
        if not await gateway.record(event, caller):
            raise Refusal(409, "not_running", f"Run {event.run} of {job.id} has ended.")
        if event.port:
            self._forwards[event, caller.name] = now_s

    async def open(self, job: Job, run: int, replica: int, caller: Caller, **request: Any) -> StreamView:
        question = OpenQuestion(job=job.id, run=run, replica=replica, owner=caller.name, request=request)
        name = await self._ask(streams.OPEN, question, StreamAnswer[str], streams.OPENING_S)
        return StreamView(id=name, job=job.id, run=run)

    async def read(self, stream: StreamQuestion, after: int, wait_s: float) -> Output:
        question = ReadQuestion(**dict(stream), after=after, wait_s=min(wait_s, _LONGEST_WAIT_S))
        return await self._ask(streams.READ, question, StreamAnswer[Output], question.wait_s)

    async def write(self, stream: StreamQuestion, team: str, given: Input, wait_s: float) -> Taken:
        await self._pacer.before_sending(team, len(given.data))
        question = WriteQuestion(**dict(stream), input=given, wait_s=min(wait_s, _LONGEST_WAIT_S))
        return await self._ask(streams.WRITE, question, StreamAnswer[Taken], question.wait_s)

    async def close(self, stream: StreamQuestion) -> None:
        await self._ask(streams.CLOSE, stream, StreamAnswer[bool], 0)

    async def all_of(self, opened: StreamView, caller: Caller) -> AsyncGenerator[bytes, None]:
        stream, output = StreamQuestion(job=opened.job, stream=opened.id, owner=caller.name), Output()
        try:
            while output.state == "open":
                output = await self.read(stream, output.next, _LONGEST_WAIT_S)
                yield b"".join(piece.data for piece in output.pieces)
        finally:
            with suppress(Refusal, Unanswered):
                await self.close(stream)
        if output.state == "broken":
            raise Refusal(409, "not_running", f"The run of {opened.job} ended while its file was read.")

    async def _ask(
        self, name: str, question: Model, form: type[StreamAnswer[_Result]], takes_s: float
    ) -> _Result:
        answer = await self._gateway.service.ask("executor", name, question, form, takes_s + _ANSWER_S)
        if answer.result is None:
            code, detail = answer.refusal or ("no_way_in", "The executor gave no answer.")
            raise Refusal(_STATUSES.get(code, 409), code, detail)
        return answer.result
