"""Spans from a job's record. Ids and times come from the log, so whoever makes a span makes the same one.

A span can be sent only once, when it is over, and cannot be taken back. So the root goes last, and a long
wait goes in pieces, which show it while it lasts and are still true afterwards.
"""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from pydantic_core import to_json

from fabric_jobs.state.intervals import is_wait, layer_of
from fabric_schemas import tracing
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Interval, Job, Phase, Run
from fabric_schemas.units import HOUR_MS, SECOND_MS

FIRST_PIECE_MS = 2 * SECOND_MS
LONGEST_PIECE_MS = HOUR_MS

Attribute = str | int | float | bool


class SpanId(NamedTuple):
    trace: str
    span: str


class Span(NamedTuple):
    id: SpanId
    parent: str | None
    service: ServiceName
    name: str
    start_ms: int
    end_ms: int
    attributes: dict[str, Attribute]
    error: str | None = None
    link: SpanId | None = None
    is_root: bool = False


def whole_trace(job: Job, now_ms: int) -> Iterator[Span]:
    """All that has happened so far, but for preemptions, which involve another job."""
    last = len(job.intervals) - 1
    for index in range(last):
        yield from closed(job, index)
    yield from ending(job) if job.phase.is_final else pieces(job, last, 0, now_ms)
    for run in job.runs:
        if run.started_ms is not None:
            yield run_start(job, run)
        if run.exit:
            yield from of_run(job, run)


def ending(job: Job) -> tuple[Span, Span]:
    """The root, which lasts as long as the job did, and a mark of its outcome."""
    index = len(job.intervals) - 1
    interval = job.intervals[index]
    name, end_ms = _name(interval), interval.start_ms
    outcome = _child(job, str(index), layer_of(interval), name, end_ms, end_ms, _described(interval))
    if interval.phase in (Phase.FAILED, Phase.REJECTED):
        outcome = outcome._replace(error=interval.reason.message if interval.reason else name)
    caller = tracing.parse_traceparent(job.caller_traceparent)
    attributes = _present(
        submitter=job.submitter, sweep=job.group, rerun_of=job.rerun_of, outcome=interval.phase.value
    )
    root = _child(job, "", "gateway", "job", job.submitted_ms, end_ms, attributes)
    return root._replace(parent=caller[1] if caller else None, is_root=True), outcome


def cuts(interval: Interval) -> Iterator[int]:
    """Where a wait is cut, if it lasts. Each piece is as long as all before it, within bounds."""
    waited_ms = 0
    while is_wait(interval):
        waited_ms += min(max(waited_ms, FIRST_PIECE_MS), LONGEST_PIECE_MS)
        yield interval.start_ms + waited_ms


def pieces(job: Job, index: int, after_ms: int, through_ms: int) -> Iterator[Span]:
    """Those of a wait that end at a cut between these times."""
    start_ms = job.intervals[index].start_ms
    for cut_ms in takewhile(lambda cut_ms: cut_ms <= through_ms, cuts(job.intervals[index])):
        if cut_ms > after_ms:
            yield _piece(job, index, start_ms, cut_ms)
        start_ms = cut_ms


def closed(job: Job, index: int, after_ms: int = 0) -> Iterator[Span]:
    """One line of the job's timeline, less the pieces that were sent by `after_ms`."""
    interval, end_ms = job.intervals[index], job.intervals[index + 1].start_ms
    yield from pieces(job, index, after_ms, end_ms - 1)
    last_cut_ms = max(takewhile(lambda cut_ms: cut_ms < end_ms, cuts(interval)), default=interval.start_ms)
    yield _piece(job, index, last_cut_ms, end_ms)


def _piece(job: Job, index: int, start_ms: int, end_ms: int) -> Span:
    interval = job.intervals[index]
    attributes = _described(interval)
    if is_wait(interval):
        attributes |= _present(waited_s=(end_ms - interval.start_ms) / SECOND_MS)
    part = str(index) if start_ms == interval.start_ms else f"{index}/{start_ms}"
    return _child(job, part, layer_of(interval), _name(interval), start_ms, end_ms, attributes)


def run_start(job: Job, run: Run) -> Span:
    """A mark, so that the trace of a job that is still running does not seem to end in a wait."""
    assert run.started_ms is not None
    attributes = _present(run=run.number, nodes=",".join(run.nodes))
    part = f"run/{run.number}/start"
    return _child(job, part, "executor", "run started", run.started_ms, run.started_ms, attributes)


def of_run(job: Job, run: Run) -> Iterator[Span]:
    """The time for which it held compute, which is what the meter counts. An error is its cause's."""
    exit_ = run.exit
    assert exit_ is not None
    assert run.ended_ms is not None
    attributes = _present(
        run=run.number,
        nodes=",".join(run.nodes),
        gpus=run.metered_gpu_milli / 1000,
        ending=exit_.ending,
        exit_code=exit_.exit_code,
    )
    attributes |= _numbers(run.stop.reason if run.stop else exit_.reason)
    part, end_ms = f"run/{run.number}", run.ended_ms
    yield _child(job, part, "placement", "compute held", run.placed_ms, end_ms, attributes)
    if exit_.ending in ("failed", "lost"):
        layer, error = (
            (exit_.reason.layer, exit_.reason.message) if exit_.reason else ("executor", exit_.ending)
        )
        yield _child(job, f"{part}/end", layer, f"run {exit_.ending}", end_ms, end_ms, attributes)._replace(
            error=error
        )


def preemption(victim: Job, run: Run, winner: Job) -> tuple[Span, Span]:
    """A mark in the victim's trace and one in the winner's, each linked to the other."""
    at_ms, part = run.stop_requested_ms or run.placed_ms, f"preemption/{victim.id}/{run.number}"
    lost = _child(victim, part, "admission", "preempted", at_ms, at_ms, {})
    won = _child(winner, part, "admission", "preempts", at_ms, at_ms, {})
    return _linked(lost, won, winner), _linked(won, lost, victim)


def _linked(span: Span, other: Span, job: Job) -> Span:
    # Zipkin's format has no links, so the other trace is an attribute too.
    attributes = span.attributes | _present(other_job=job.id, other_trace=other.id.trace)
    return span._replace(link=other.id, attributes=attributes)


def _child(
    job: Job,
    part: str,
    service: ServiceName,
    name: str,
    start_ms: int,
    end_ms: int,
    attributes: dict[str, Attribute],
) -> Span:
    span_id = SpanId(tracing.trace_id(job.id, job.caller_traceparent), tracing.span_id(job.id, part))
    attributes = _present(job=job.id, name=job.name or None, team=job.team) | attributes
    return Span(span_id, tracing.span_id(job.id), service, name, start_ms, end_ms, attributes)


def _name(interval: Interval) -> str:
    return f"{interval.phase}: {interval.code}" if interval.code else interval.phase.value


def _described(interval: Interval) -> dict[str, Attribute]:
    return _present(phase=interval.phase.value) | _numbers(interval.reason)


def _numbers(reason: Reason | None) -> dict[str, Attribute]:
    if reason is None:
        return {}
    numbers = {
        f"fabric.reason.{name}": value if isinstance(value, Attribute) else to_json(value).decode()
        for name, value in reason.model_dump(mode="json", exclude_none=True).items()
    }
    return numbers | _present(reason=reason.code, why=reason.message)


def _present(**attributes: Attribute | None) -> dict[str, Attribute]:
    return {f"fabric.{name}": value for name, value in attributes.items() if value is not None}
