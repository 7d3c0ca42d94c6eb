"""A job's record as a caller may see it."""

from collections.abc import Iterator

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.state.intervals import code_of, layer_of
from fabric_schemas import tracing
from fabric_schemas.api.access import Caller
from fabric_schemas.api.jobs import CheckpointView, IntervalView, JobView, RunView
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.lifecycle import Impossible
from fabric_schemas.records import Interval, Job, Phase, Run

# What a phase means while no service has given a reason.
_PLAIN: dict[Phase, str] = {
    Phase.SUBMITTED: "checking that the job could ever run here",
    Phase.QUEUED: "waiting for its turn",
    Phase.ADMITTED: "admitted, and not yet placed on a node",
    Phase.PROVISIONING: "waiting for a machine",
    Phase.PULLING: "pulling its image",
    Phase.PREPARING: "staging its source and inputs",
    Phase.RUNNING: "the application is running",
    Phase.PUBLISHING: "the application has ended, and its results are not durable yet",
    Phase.SUCCEEDED: "its results are durable",
    Phase.FAILED: "the job failed",
    Phase.CANCELLED: "the job was cancelled",
    Phase.REJECTED: "the job could never run here",
}


def spans(job: Job) -> Iterator[tuple[Interval, int | None]]:
    """Each interval with its end. The last is open, unless it is the instant at which the job ended."""
    ends: list[int | None] = [interval.start_ms for interval in job.intervals[1:]]
    ends.append(job.since_ms if job.phase.is_final else None)
    return zip(job.intervals, ends, strict=True)


def visible(reason: Reason | None, job: Job, caller: Caller) -> Reason | None:
    return None if reason and reason.is_private and not caller.may_read(job.team) else reason


def message_of(interval: Interval, job: Job, caller: Caller) -> str:
    reason = visible(interval.reason, job, caller)
    if interval.phase is Phase.SUCCEEDED and (missing := _unpublished(job)):
        return f"its results are incomplete: {missing} of the things that it left could not be published"
    return reason.message if reason else _PLAIN[interval.phase]


def _unpublished(job: Job) -> int:
    return job.publication.skipped_count if job.publication else 0


def _omission_note(job: Job, caller: Caller) -> tuple[str, ...]:
    if not (job.publication and job.publication.skipped and caller.may_read(job.team)):
        return ()
    named = job.publication.skipped
    more = f", and {rest} more that the manifest lists" if (rest := _unpublished(job) - len(named)) else ""
    return (f"not published: {', '.join(item.message for item in named)}{more}",)


def notes_of(job: Job, caller: Caller) -> tuple[str, ...]:
    # A hold is the reason for a queued job's wait, but it may come while preflight is still at work.
    early_hold = (job.hold,) if job.hold and job.phase is Phase.SUBMITTED else ()
    notes = tuple(note.message for note in (*early_hold, *job.notes) if visible(note, job, caller))
    unread = job.publication and job.publication.metrics_problem
    return notes + _omission_note(job, caller) + ((unread,) if unread else ())


def stand_in_note(job: Job, ledger: Ledger) -> tuple[str, ...]:
    known = ledger.nodes.get(job.run.slots[0].node) if job.runs else None
    if known is None or not known.node.stand_in:
        return ()
    return (f"{known.node.name} is a stand-in: its jobs run as processes on the executor's own machine",)


def job_view(
    job: Job,
    caller: Caller,
    ledger: Ledger,
    now_ms: int,
    *,
    jaeger_url: str | None,
    with_spec: bool,
    has_last_event: bool,
) -> JobView:
    trace_id = tracing.trace_id(job.id, job.caller_traceparent)
    spec, latest = job.accepted, job.intervals[-1]
    reason = visible(latest.reason, job, caller)
    private = spec if caller.may_read(job.team) else None
    kept = job.checkpoint if job.checkpoint and now_ms <= job.checkpoint.until_ms else None
    return JobView(
        id=job.id,
        name=job.name,
        team=job.team,
        phase=job.phase,
        code=code_of(latest),
        message=message_of(latest, job, caller),
        since=job.since_ms,
        submitted=job.submitted_ms,
        submitter=job.submitter,
        priority=job.priority or None,
        gpus=spec.gpu_milli / 1000 if spec else None,
        runs=tuple(_run_view(run, job, caller, now_ms) for run in job.runs),
        outputs=private.outputs if private else None,
        manifest=job.publication.manifest if job.publication and private else None,
        sweep=job.group,
        rerun_of=job.rerun_of,
        notes=notes_of(job, caller) + stand_in_note(job, ledger),
        problems=reason.problems if isinstance(reason, Impossible) else (),
        trace_id=trace_id,
        trace_url=f"{jaeger_url.rstrip('/')}/trace/{trace_id}" if jaeger_url else None,
        revision=len(job.applied) - has_last_event,  # `job.ended` changes nothing
        checkpoint=CheckpointView(size_bytes=kept.size_bytes, until=kept.until_ms) if kept else None,
        resumes=spec.resume if spec else None,
        unpublished=_unpublished(job),
        labels=dict(job.labels),
        metrics=job.publication.metrics if job.publication and private else {},
        spec=private if with_spec else None,
    )


def bare_view(job: Job, reason: Reason) -> JobView:
    return JobView(
        id=job.id,
        name=job.name,
        team=job.team,
        phase=job.phase,
        code=reason.code,
        message=reason.message,
        since=job.since_ms,
        submitted=job.submitted_ms,
        submitter=job.submitter,
        priority=job.priority or None,
        gpus=None,
        runs=(),
        outputs=None,
        manifest=None,
        sweep=job.group,
        rerun_of=job.rerun_of,
        notes=(),
        problems=(),
        trace_id=tracing.trace_id(job.id, job.caller_traceparent),
        trace_url=None,
        revision=len(job.applied),
    )


def _run_view(run: Run, job: Job, caller: Caller, now_ms: int) -> RunView:
    reason = run.stop.reason if run.stop else run.exit.reason if run.exit else None
    return RunView(
        run=run.number,
        slots=run.slots,
        placed=run.placed_ms,
        started=run.started_ms,
        ended=run.ended_ms,
        ending=run.exit.ending if run.exit else None,
        exit_code=run.exit.exit_code if run.exit else None,
        reason=visible(reason, job, caller),
        gpu_seconds=run.metered_gpu_milli * run.held_ms(now_ms) / 10**6,
    )


def timeline_view(job: Job, caller: Caller) -> list[IntervalView]:
    return [
        IntervalView(
            phase=interval.phase,
            code=code_of(interval),
            layer=layer_of(interval),
            message=message_of(interval, job, caller),
            start=interval.start_ms,
            end=end_ms,
            reason=visible(interval.reason, job, caller),
        )
        for interval, end_ms in spans(job)
    ]
