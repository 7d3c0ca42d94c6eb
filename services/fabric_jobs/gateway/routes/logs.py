"""What a job prints: from the executor while it has the run, and from the store afterwards."""

import codecs
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from fabric_jobs.gateway.access import require_read
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.deps import Anyone, Live, NamedJob, Position, Wait
from fabric_jobs.gateway.entering import require_replica
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.runtime.service import Unanswered
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.results import find_stored_tail, read_stored_log
from fabric_schemas.api.jobs import LogPiece
from fabric_schemas.questions import LOG_PIECE_BYTES, LogAnswer, LogQuestion
from fabric_schemas.records import Job, Stage
from fabric_schemas.tail import TailFinder

router = APIRouter(prefix="/v1", tags=["jobs"])

_LOOK_EVERY_S = 0.25
_MOST_LINES = 100_000
_SEARCH_S = 25


@router.get("/jobs/{job}/logs")
async def logs(
    job: NamedJob,
    gateway: Live,
    caller: Anyone,
    run: Annotated[int | None, Query(ge=1, description="The latest, by default.")] = None,
    replica: Annotated[int, Query(ge=0)] = 0,
    offset: Position = 0,
    tail: Annotated[
        int | None, Query(ge=0, le=_MOST_LINES, description="Start so many lines from the end.")
    ] = None,
    wait: Wait = 0,
) -> LogPiece:
    """The next piece of a replica's output, from the byte `offset`, or else from its `tail`."""
    require_read(caller, job.team, "logs")
    require_replica(job, replica, "logs")
    if run and run > max(1, len(job.runs)):
        raise Refusal(404, "no_such_run", f"{job.id} has no run {run}: it has had {len(job.runs)}.")
    which = Replica(job.id, run or len(job.runs) or 1, replica)
    if tail is not None and job.runs:
        offset = await _start_of_tail(gateway, job, which, tail)
    piece = await _piece(gateway, job, which, offset)
    for left_s in gateway.patience(wait):
        if piece.text or piece.state != "open":
            break
        is_printing = job.stage in (Stage.PLACED, Stage.PUBLISHING) or _state(job, which.run) != "open"
        await gateway.changed(job.id, min(left_s, _LOOK_EVERY_S) if is_printing else left_s)
        piece = await _piece(gateway, job, which, offset)
    return piece


async def _piece(gateway: Gateway, job: Job, which: Replica, offset: int) -> LogPiece:
    # Taken before the read, so that a log which is called closed has been read to its end.
    state = _state(job, which.run)
    data = await _read(gateway, job, which, offset) if job.runs else b""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    # A character that is cut in two waits for the next piece, unless it is all that will ever come.
    text = decoder.decode(data) or decoder.decode(b"", final=state != "open")
    next_offset = offset + len(data) - len(decoder.getstate()[0])
    return LogPiece(run=which.run, text=text, next_offset=next_offset, state=state)


def _state(job: Job, run: int) -> Literal["open", "superseded", "closed"]:
    if run < len(job.runs):
        return "superseded"
    is_arriving = job.stage is Stage.PUBLISHING and job.run.exit and job.run.exit.staging
    return "closed" if job.outcome and not is_arriving else "open"


async def _start_of_tail(gateway: Gateway, job: Job, which: Replica, lines: int) -> int:
    if not (answer := await _ask(gateway, job, LogQuestion(**which._asdict(), tail=lines), _SEARCH_S)).found:
        find = partial(find_stored_tail, gateway.store, job, which, lines)
        return await gateway.in_thread(job.team, job.spec.outputs, find) or 0
    if answer.start is not None:
        return answer.start
    finder = TailFinder(lines)  # an executor of release 0.1.0 can only be read through
    while piece := await _read(gateway, job, which, finder.size):
        finder.add(piece)
        if len(piece) < LOG_PIECE_BYTES:
            break
    return finder.start


async def _ask(gateway: Gateway, job: Job, question: LogQuestion, timeout_s: float = 10) -> LogAnswer:
    if job.stage is not Stage.DONE:
        try:
            return await gateway.service.ask("executor", "logs", question, LogAnswer, timeout_s)
        except Unanswered:
            if job.runs[question.run - 1].exit is None:
                raise
    return LogAnswer()


async def _read(gateway: Gateway, job: Job, which: Replica, offset: int) -> bytes:
    if (answer := await _ask(gateway, job, LogQuestion(**which._asdict(), offset=offset))).found:
        return answer.data
    read = partial(read_stored_log, gateway.store, job, which, offset, LOG_PIECE_BYTES)
    return await gateway.in_thread(job.team, job.spec.outputs, read) or b""
