"""Spans from a job's record. Ids and times come from the log, so whoever makes a span makes the same one.

A span can be sent only once, when it is over. The root is therefore the moment of submission, so that a job
is in Jaeger from the start, and everything else is its child.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic_core import to_json

from fabric_jobs.state.intervals import layer_of
from fabric_schemas import tracing
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Interval, Job, Phase, Run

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


def whole_trace(job: Job) -> Iterator[Span]:
    """All that has happened so far, but for preemptions, which involve another job."""
    yield submission(job)
    for index in range(len(job.intervals) - 1):
        yield closed(job, index)
    yield opened(job, len(job.intervals) - 1)
    yield from (span for run in job.runs if run.exit for span in of_run(job, run))


def submission(job: Job) -> Span:
    caller = tracing.parse_traceparent(job.caller_traceparent)
    attributes = _present(submitter=job.submitter, sweep=job.group, rerun_of=job.rerun_of)
    span = _child(job, "", "gateway", "job", job.submitted_ms, job.submitted_ms, attributes)
    return span._replace(parent=caller[1] if caller else None, is_root=True)


def closed(job: Job, index: int) -> Span:
    """One line of the job's timeline."""
    interval, end_ms = job.intervals[index], job.intervals[index + 1].start_ms
    name, attributes = _name(interval), _described(interval)
    return _child(job, str(index), layer_of(interval), name, interval.start_ms, end_ms, attributes)


def opened(job: Job, index: int) -> Span:
    """The job's outcome, or a mark at the start of an interval that is not over."""
    interval = job.intervals[index]
    name, attributes, at_ms = _name(interval), _described(interval), interval.start_ms
    if not interval.phase.is_final:
        attributes["fabric.open"] = True
        return _child(
            job, f"{index}/open", layer_of(interval), f"since here: {name}", at_ms, at_ms, attributes
        )
    span = _child(job, str(index), layer_of(interval), name, at_ms, at_ms, attributes)
    if interval.phase in (Phase.FAILED, Phase.REJECTED):
        return span._replace(error=interval.reason.message if interval.reason else name)
    return span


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
