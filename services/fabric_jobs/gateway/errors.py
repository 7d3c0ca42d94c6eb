"""Refusals, and their form on the wire: RFC 9457 problem details."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from http import HTTPStatus

import structlog
from redis.exceptions import RedisError

from fabric_jobs.runtime import job_faults
from fabric_jobs.runtime.bus import EventTooLarge, LogFull, LogUnavailable
from fabric_jobs.runtime.service import Unanswered
from fabric_jobs.storage import StorageError
from fabric_schemas.api.errors import ProblemDetails
from fabric_schemas.files.errors import BadFile, FileProblem
from fabric_schemas.records import Job

log = structlog.get_logger()


class Refusal(Exception):  # noqa: N818 - a refusal is an answer, not a fault
    """A request that will not be carried out. `detail` names the cause and the fix."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        problems: Sequence[FileProblem] = (),
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.headers = headers
        self.details = ProblemDetails(
            type=f"urn:fabric:problem:{code}",
            title=HTTPStatus(status).phrase,
            status=status,
            code=code,
            detail=detail,
            problems=tuple(problems),
        )


def unavailable(code: str, detail: str) -> Refusal:
    return Refusal(503, code, detail, headers={"Retry-After": "1"})


def unauthenticated(detail: str) -> Refusal:
    return Refusal(401, "unauthenticated", detail, headers={"WWW-Authenticate": "Bearer"})


EXPECTED = (Refusal, BadFile, EventTooLarge, LogUnavailable, Unanswered, StorageError, RedisError)


@contextmanager
def answering_for(job: Job) -> Iterator[None]:
    """An unexpected error is counted as that job's, and the answer says so."""
    try:
        yield
    except EXPECTED:
        raise
    except Exception as error:
        raise Refusal(500, "internal", f"{job_faults.report('gateway', job.id, error).message}.") from None


def as_refusal(error: Exception) -> Refusal:
    """The answer to a request that ended in `error`."""
    match error:
        case Refusal():
            return error
        case BadFile():
            status = 413 if error.problems[0].code == "too_large" else 422
            return Refusal(status, "invalid", "The request cannot be used:", problems=error.problems)
        case EventTooLarge():
            return Refusal(413, "too_large", f"The request was not recorded: {error}.")
        case LogFull():
            detail = (
                f"The log is full, so Fabric takes no new work ({error}). An operator must give NATS space."
            )
            return Refusal(507, "log_full", f"{detail} All that was acknowledged is kept.")
        case LogUnavailable():
            return unavailable("log_down", f"The log is not answering ({error}). It is safe to send again.")
        case Unanswered():
            return unavailable("service_down", f"Fabric cannot answer now: {error}.")
        case StorageError():
            return unavailable("store_down", f"Fabric cannot use the store: {error.detail}.")
        case RedisError():
            return unavailable(
                "redis_down",
                "The gateway cannot use Redis, which holds the links that sign in. Ask again soon.",
            )
    log.error("a request failed", exc_info=error)
    return Refusal(500, "internal", "The gateway failed. Its log has the cause; please report it.")
