"""Entering a running job, and its files while it runs."""

import shlex
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from fabric_jobs.gateway.access import require_change, require_read
from fabric_jobs.gateway.deps import Anyone, NamedJob, Position, Wait
from fabric_jobs.gateway.entering import Entrance, require_running
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.limits import bounded, too_large
from fabric_jobs.gateway.routes.results import AS_A_FILE, BYTES
from fabric_schemas.api.access import Caller
from fabric_schemas.api.inside import (
    MOST_COMMAND_BYTES,
    Connect,
    Exec,
    Input,
    Listing,
    Output,
    StreamView,
    Taken,
)
from fabric_schemas.events.runs import Entered
from fabric_schemas.files.errors import printable
from fabric_schemas.records import Job
from fabric_schemas.streams import StreamQuestion
from fabric_schemas.units import MIB

router = APIRouter(prefix="/v1/jobs/{job}", tags=["inside"])

_RECORDED_CHARACTERS = 1000
_MOST_LISTING_BYTES = 32 * MIB


async def _entrance(request: Request) -> Entrance:
    entrance: Entrance = request.app.state.entrance
    return entrance


async def _stream(
    job: NamedJob, stream: Annotated[str, Path(max_length=64)], caller: Anyone
) -> StreamQuestion:
    """Asked of every request, so that a token which is revoked is shut out of what it has open."""
    require_change(caller, job.team, "enter")
    return StreamQuestion(job=job.id, stream=stream, owner=caller.name)


_Entrance = Annotated[Entrance, Depends(_entrance)]
_Stream = Annotated[StreamQuestion, Depends(_stream)]
_Replica = Annotated[int, Query(ge=0)]
_Path = Annotated[str, Query(max_length=4096, description="Such as `outputs/plots`.")]


@router.post("/exec", status_code=201)
async def open_exec(job: NamedJob, what: Exec, entrance: _Entrance, caller: Anyone) -> StreamView:
    """Start a command in a running replica, with the job's own environment, devices and limits."""
    require_change(caller, job.team, "enter")
    require_running(job, what.replica, "exec -it")
    if len(what.model_dump_json().encode()) > MOST_COMMAND_BYTES:
        raise too_large(MOST_COMMAND_BYTES)
    run, shown = job.run.number, printable(shlex.join(what.command), longest=_RECORDED_CHARACTERS)
    await entrance.record(job, Entered(job=job.id, run=run, replica=what.replica, command=shown), caller)
    terminal = {"size": [what.size.rows, what.size.columns], "term": what.term} if what.size else {}
    return await entrance.open(
        job, run, what.replica, caller, action="exec", command=what.command, **terminal
    )


@router.post("/connections", status_code=201)
async def open_connection(job: NamedJob, to: Connect, entrance: _Entrance, caller: Anyone) -> StreamView:
    """Connect to a TCP port on which one of the replica's own processes listens."""
    require_change(caller, job.team, "enter")
    require_running(job, to.replica, "port-forward")
    run = job.run.number
    await entrance.record(job, Entered(job=job.id, run=run, replica=to.replica, port=to.port), caller)
    return await entrance.open(job, run, to.replica, caller, action="connect", port=to.port)


@router.get("/streams/{stream}")
async def read_stream(stream: _Stream, entrance: _Entrance, after: Position = 0, wait: Wait = 0) -> Output:
    """What the command or the connection has sent, after so many pieces."""
    return await entrance.read(stream, after, wait)


@router.put("/streams/{stream}")
async def write_stream(
    job: NamedJob, stream: _Stream, given: Input, entrance: _Entrance, wait: Wait = 0
) -> Taken:
    """Send input, its end, or a terminal's new size. With `wait`, wait for room. Safe to repeat."""
    return await entrance.write(stream, job.team, given, wait)


@router.delete("/streams/{stream}", status_code=204)
async def close_stream(stream: _Stream, entrance: _Entrance) -> None:
    """Hang up. A command that still runs gets SIGHUP."""
    await entrance.close(stream)


@router.get("/live/files")
async def live_files(
    job: NamedJob, entrance: _Entrance, caller: Anyone, path: _Path = "", replica: _Replica = 0
) -> Listing:
    """What is in a folder of a running replica now."""
    opened = await _browse(job, replica, entrance, caller, "list", path)
    async with aclosing(entrance.all_of(opened, caller)) as chunks:
        content = b"".join([chunk async for chunk in bounded(chunks, _MOST_LISTING_BYTES)])
    try:
        return Listing.model_validate_json(content)
    except ValidationError:
        raise Refusal(409, "not_running", f"The run of {job.id} did not list its files.") from None


@router.get("/live/file", response_class=StreamingResponse, responses={200: {"content": {BYTES: {}}}})
async def live_file(
    job: NamedJob, entrance: _Entrance, caller: Anyone, path: _Path, replica: _Replica = 0
) -> StreamingResponse:
    """One file of a running replica, up to the length that it has now."""
    opened = await _browse(job, replica, entrance, caller, "read", path)
    return StreamingResponse(entrance.all_of(opened, caller), media_type=BYTES, headers=AS_A_FILE)


async def _browse(
    job: Job, replica: int, entrance: Entrance, caller: Caller, action: str, path: str
) -> StreamView:
    require_read(caller, job.team, "files")
    require_running(job, replica, "cp" if action == "read" else "exec")
    # A viewer gets what will be published. Whoever may enter the job could read the rest anyway.
    folders = ["outputs", *(["checkpoint", "scratch", "source"] if caller.may_change(job.team) else [])]
    return await entrance.open(
        job, job.run.number, replica, caller, action=action, path=path, folders=folders
    )
