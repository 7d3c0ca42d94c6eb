"""The messages that a job has earned so far. The list follows from its record, and only grows at its end."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from fabric_schemas.api.webhooks import JobNews, Payload
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Job, Run, Stage
from fabric_schemas.webhooks import Notify

_LONGEST_MESSAGE = 2000


def notify_of(job: Job) -> Notify | None:
    """A job that was never accepted has only its request."""
    if job.accepted:
        return job.accepted.notify
    with suppress(KeyError, ValidationError):
        return Notify.model_validate((job.request or {})["notify"])
    return None


def payloads_of(job: Job, notify: Notify) -> Iterator[Payload]:
    for run in job.runs:
        if "started" in notify.when and run.started_ms is not None:
            yield Payload(type="job.started", timestamp=run.started_ms, data=_news(job, run))
        if "preempted" in notify.when and run.stop and run.ended_ms is not None and _was_requeued(run):
            data = _news(job, run, run.stop.reason)
            yield Payload(type="job.preempted", timestamp=run.ended_ms, data=data)
    has_failed = job.outcome in ("failed", "rejected")
    if job.stage is Stage.DONE and ("ended" in notify.when or ("failed" in notify.when and has_failed)):
        last = job.run if job.runs else None
        data = _news(
            job,
            last,
            job.outcome_reason,
            outcome=job.outcome,
            exit_code=last.exit.exit_code if last and last.exit else None,
            manifest=job.publication.manifest if job.publication else None,
        )
        yield Payload(type="job.ended", timestamp=job.since_ms, data=data)


def _was_requeued(run: Run) -> bool:
    return bool(run.stop and run.stop.requeue and run.exit and run.exit.ending != "completed")


def _news(job: Job, run: Run | None, reason: Reason | None = None, **more: Any) -> JobNews:
    return JobNews(
        id=job.id,
        name=job.name,
        team=job.team,
        submitter=job.submitter,
        sweep=job.group,
        labels=dict(job.labels),
        run=run.number if run else None,
        code=reason.code if reason else None,
        message=reason.message[:_LONGEST_MESSAGE] if reason else None,
        **more,
    )
