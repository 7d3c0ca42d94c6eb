"""What a route may ask for, by annotating a parameter."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import AfterValidator, BaseModel

from fabric_jobs.gateway.access import Doorkeeper, forbidden
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.limits import MAX_BODY_BYTES
from fabric_schemas.api.access import Caller
from fabric_schemas.files.documents import load_json
from fabric_schemas.records import Job
from fabric_schemas.units import parse_duration, parse_time

# All are async because FastAPI would run the others on a thread, away from the state.


async def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


async def _caller(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> Caller:
    doorkeeper: Doorkeeper = request.app.state.doorkeeper
    return await doorkeeper.identify(bearer.credentials if bearer else None)


Live = Annotated[Gateway, Depends(_gateway)]
Anyone = Annotated[Caller, Depends(_caller)]


async def _operator(caller: Anyone) -> Caller:
    if not caller.is_operator:
        raise forbidden(caller, "do this, which needs the operator's role")
    return caller


async def _job(job: str, gateway: Live, _: Anyone) -> Job:
    return await gateway.job(job)


async def _document(request: Request, _: Anyone) -> object:
    return load_json(await request.body(), max_bytes=MAX_BODY_BYTES)


async def _changes(request: Request, _: Anyone) -> dict[str, Any]:
    body = await request.body()
    given = load_json(body, max_bytes=MAX_BODY_BYTES) if body.strip() else None
    if not isinstance(given, dict | None):
        raise Refusal(422, "invalid", 'Give the changes as keys of a job file, such as {"timeout": "1h"}.')
    return given or {}


Operator = Annotated[Caller, Depends(_operator)]
NamedJob = Annotated[Job, Depends(_job)]
"""The job that `{job}` in the path names."""
Document = Annotated[object, Depends(_document)]
"""The body, read by the rules of a file: `12.10` keeps its zero, and a repeated key is refused."""
Changes = Annotated[dict[str, Any], Depends(_changes)]
"""A body that may be left out, with some of the keys of a job file."""
Wait = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for news before answering.")]
When = Annotated[str | None, Query(description="RFC 3339, a date in UTC, or an age such as `7d`.")]
LAST_POSITION = 2**53
Position = Annotated[int, Query(ge=0, le=LAST_POSITION)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Team = Annotated[
    str | None,
    Query(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"),
    AfterValidator(lambda name: name and name.lower()),
]
"""In any letter case, as in a job file."""


def body_of(model: type[BaseModel]) -> dict[str, Any]:
    """The `openapi_extra` of a route whose `Document` has this form."""
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def read_moment(name: str, text: str, now_ms: int) -> int:
    """The time that a `When` stands for."""
    text = text.strip()
    try:
        if text[4:5] == "-":
            return parse_time(f"{text}T00:00:00Z" if len(text) == len("2027-01-02") else text)
        return max(0, now_ms - parse_duration(text.removesuffix("ago")))
    except ValueError as error:
        raise Refusal(422, "invalid", f"{name}: {error}.") from None
