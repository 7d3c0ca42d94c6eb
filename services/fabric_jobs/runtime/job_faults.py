"""What every service does about an unexpected error on one job: log it, count it, and give its reason."""

from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from fabric_jobs.runtime.telemetry import JOB_FAULTS
from fabric_schemas.model import ServiceName
from fabric_schemas.reasons.faults import InternalError
from fabric_schemas.records import Job
from fabric_schemas.units import HOUR_MS, MINUTE_MS

FIRST_PAUSE_MS = MINUTE_MS
LONGEST_PAUSE_MS = HOUR_MS

log = structlog.get_logger()


def report(service: ServiceName, job: str, error: Exception) -> InternalError:
    JOB_FAULTS.inc()
    log.error("job_fault", job=job, exc_info=error)
    return InternalError(service=service, error=type(error).__name__)


def suspension(service: ServiceName, job: Job, error: Exception, now_ms: int) -> InternalError:
    """Report an error after which the job waits. It is tried again, as an upgrade may bring the cure."""
    earlier = last_fault(job, service)
    tries = earlier.tries + 1 if earlier else 1
    pause_ms = min(FIRST_PAUSE_MS << min(tries - 1, 16), LONGEST_PAUSE_MS)
    return report(service, job.id, error).model_copy(update={"tries": tries, "retry_ms": now_ms + pause_ms})


def last_fault(job: Job, *services: ServiceName) -> InternalError | None:
    for reason in (job.reason, *job.notes):
        if type(reason) is InternalError and reason.service in services:
            return reason
    return None


def suspended_until_ms(job: Job, *services: ServiceName) -> int:
    """From the log, so that a restart does not meet the error again at once. Zero if it never was."""
    fault = last_fault(job, *services)
    return (fault and fault.retry_ms) or 0


@contextmanager
def passed_over(service: ServiceName, job: str) -> Iterator[None]:
    """For work on a job that changes nothing about its course, such as clearing up or showing it."""
    try:
        yield
    except Exception as error:
        report(service, job, error)
