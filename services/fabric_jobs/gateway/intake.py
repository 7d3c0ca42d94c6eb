"""Requests that other systems publish to `fabric.requests.<team>`."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine
from functools import lru_cache
from itertools import count, islice
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from nats import errors
from nats.aio.msg import Msg
from pydantic import BaseModel
from pydantic_core import to_json

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.earlier_jobs import names_earlier_jobs
from fabric_jobs.gateway.errors import Refusal, as_refusal
from fabric_jobs.gateway.requested_actions import perform
from fabric_jobs.gateway.submitting import Draft, draft, new_id
from fabric_jobs.gateway.team_streams import open_team_stream
from fabric_jobs.runtime.bus import EventTooLarge, LogFull
from fabric_schemas import subjects
from fabric_schemas.api.access import Caller
from fabric_schemas.api.errors import MEDIA_TYPE
from fabric_schemas.files.documents import load_json
from fabric_schemas.files.errors import printable
from fabric_schemas.files.fields import TEAM_NAME
from fabric_schemas.files.job import JobFile
from fabric_schemas.files.pipeline import Pipeline, validate_request
from fabric_schemas.requests import ACTION_TYPES, STREAM_TYPE, SUBMISSION_TYPE

_BATCH = 500
_READ_IN_A_ROW = 32
"""Then the writing has a turn, so that NATS stores one part of a burst while the next is read."""
_SLOW_AT_ONCE = 100
_BINARY_PREFIX = "ce-"
_DRAIN_S = 5


class _Request(NamedTuple):
    message: Msg
    draft: Draft
    actor: str


@contextlib.asynccontextmanager
async def taking_requests(gateway: Gateway) -> AsyncIterator[None]:
    """Replicas share the requests."""
    intake = _Intake(gateway)
    subscription = await gateway.bus.client.subscribe(
        subjects.ALL_REQUESTS, queue="gateway", cb=intake.receive
    )
    writing = asyncio.create_task(intake.keep_writing())
    try:
        yield
    finally:
        with contextlib.suppress(errors.Error, TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await subscription.drain()  # type: ignore[no-untyped-call]
                await intake.finished()
        writing.cancel()


class _Intake:
    """What arrives during one write makes the next, so a lone request waits for nothing."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._ready: asyncio.Queue[_Request] = asyncio.Queue(_BATCH)
        self._slow: set[asyncio.Task[None]] = set()
        self._in_order: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._newest = 0
        self._received = count(1)

    async def receive(self, message: Msg) -> None:
        if next(self._received) % _READ_IN_A_ROW == 0:
            await asyncio.sleep(0)
        try:
            team, event = _team(message), _cloudevent(message)
            # NATS vouches for the subject, and for nothing in the payload.
            is_job = event["type"] == SUBMISSION_TYPE
            job = validate_request(event["data"] | {"team": team}) if is_job else None
        except Exception as error:
            await self._refuse(message, error)
            return
        key, view = f"{event['source']}\0{event['id']}", self._gateway.view
        if event["type"] == STREAM_TYPE:
            await self._aside(self._open_stream(message, team))
        elif job is None:
            await self._aside(self._act(message, event, team, key))
        elif names_earlier_jobs(job) or view.needs_store(new_id(team, key)):
            await self._aside(self._enqueue(message, event, job, key))
        else:
            await self._enqueue(message, event, job, key)

    async def _aside(self, work: Coroutine[None, None, None]) -> None:
        """Ids are looked up in the store, which must hold up no other request."""
        if len(self._slow) >= _SLOW_AT_ONCE:
            await asyncio.wait(self._slow, return_when=asyncio.FIRST_COMPLETED)
        task = asyncio.create_task(work)
        self._slow.add(task)
        task.add_done_callback(self._slow.discard)

    async def finished(self) -> None:
        await asyncio.gather(*self._slow)
        await self._ready.join()

    async def keep_writing(self) -> None:
        while True:
            batch = [await self._ready.get()]
            batch += [self._ready.get_nowait() for _ in range(self._ready.qsize())]
            by_actor = defaultdict(list)
            for request in batch:
                by_actor[request.actor].append(request)
            self._newest = known = max(self._newest, self._gateway.state.sequence)
            await asyncio.gather(*(self._write(requests, known) for requests in by_actor.values()))
            for _ in batch:
                self._ready.task_done()

    async def _act(self, message: Msg, event: dict[str, Any], team: str, key: str) -> None:
        action, caller = ACTION_TYPES[event["type"]], _caller(printable(event["source"], 200), team)
        try:
            # A release must not overtake the hold before it.
            async with self._in_order.setdefault((team, event["subject"]), asyncio.Lock()):
                answer = await perform(self._gateway, action, event["subject"], event["data"], caller, key)
        except Exception as error:
            await self._refuse(message, error)
        else:
            await self._reply(message, answer)

    async def _open_stream(self, message: Msg, team: str) -> None:
        try:
            await self._reply(message, await open_team_stream(self._gateway, team))
        except Exception as error:
            await self._refuse(message, error)

    async def _enqueue(self, message: Msg, event: dict[str, Any], job: JobFile | Pipeline, key: str) -> None:
        caller = _caller(printable(event["source"], 200), str(job.team))
        traceparent = str(event.get("traceparent") or (message.headers or {}).get("traceparent"))
        try:
            drafted = await draft(self._gateway, job, caller, key=key, traceparent=traceparent)
        except Exception as error:
            await self._refuse(message, error)
        else:
            await self._ready.put(_Request(message, drafted, caller.name))

    async def _write(self, requests: list[_Request], known: int) -> None:
        """A sequence up to `known` is that of an earlier copy."""
        events = [event for request in requests for event in request.draft.missing]
        try:
            sequences = await self._gateway.service.append(*events, actor=requests[0].actor)
        except Exception as error:
            # The others may be in the log, or may fit. Writing each again tells, and adds no second copy.
            is_one_at_fault = isinstance(error, EventTooLarge | LogFull) and len(requests) > 1
            for request in requests:
                await (
                    self._write([request], known) if is_one_at_fault else self._refuse(request.message, error)
                )
            return
        self._newest = max([self._newest, *sequences])
        if any(request.draft.jobs != [request.draft.id] for request in requests):
            await self._gateway.catch_up()  # or a single job with the same key would pass for new
        places = iter(sequences)
        for request in requests:
            last = max(islice(places, len(request.draft.missing)), default=0)
            await self._reply(
                request.message, request.draft.receipt(self._gateway.view, created=last > known)
            )
            known = max(known, last)

    async def _refuse(self, message: Msg, error: Exception) -> None:
        details = as_refusal(error).details
        await self._reply(message, details, {"Content-Type": MEDIA_TYPE})
        if not _can_be_answered(message):  # then it would be lost without a trace
            reason = " ".join([details.detail, *map(str, details.problems)])
            await self._gateway.service.set_aside(message.data, message.subject, reason)

    async def _reply(self, message: Msg, answer: BaseModel, headers: dict[str, str] | None = None) -> None:
        if _can_be_answered(message):
            with contextlib.suppress(errors.Error):
                await self._gateway.bus.client.publish(message.reply, to_json(answer), headers=headers)


def _can_be_answered(message: Msg) -> bool:
    """Any other reply subject would have the gateway publish there on the sender's behalf."""
    return message.reply.startswith("_INBOX.")


@lru_cache(maxsize=1024)
def _caller(source: str, team: str) -> Caller:
    return Caller(name=f"nats:{source}", submits_to=(team,), reads=(team,))


def _team(message: Msg) -> str:
    team = message.subject.rpartition(".")[2].lower()
    if not TEAM_NAME.fullmatch(team):
        raise _unreadable(f"'{printable(team)}' is not a team's name. Publish to fabric.requests.<team>.")
    return team


def _cloudevent(message: Msg) -> dict[str, Any]:
    """In structured mode, or in binary mode, where the attributes are headers."""
    headers = {name.lower(): value for name, value in (message.headers or {}).items()}
    event = load_json(message.data or b"{}")
    if f"{_BINARY_PREFIX}specversion" in headers:
        event = {name.removeprefix(_BINARY_PREFIX): value for name, value in headers.items()} | {
            "data": event
        }
    if not isinstance(event, dict) or str(event.get("specversion")) != "1.0":
        raise _unreadable(
            'This is not a CloudEvent 1.0. Send JSON with "specversion": "1.0" and the job as `data`.'
        )
    if event.get("type") not in (SUBMISSION_TYPE, STREAM_TYPE, *ACTION_TYPES):
        actions = ", ".join(ACTION_TYPES.values())
        others = f"fabric.job.<action>.requested.v1, where the action is one of {actions}"
        raise _unreadable(f"The CloudEvent's type must be {SUBMISSION_TYPE}, {STREAM_TYPE}, or {others}.")
    if event["type"] != SUBMISSION_TYPE:
        event["data"] = event.get("data") or {}
    if event["type"] in ACTION_TYPES and not (isinstance(event.get("subject"), str) and event["subject"]):
        raise _unreadable("The CloudEvent needs `subject`: the id of the job or the sweep.")
    for name in ("source", "id"):
        if not isinstance(event.get(name), str | int) or event[name] == "":
            raise _unreadable(f"The CloudEvent needs `{name}`: `source` and `id` make a resend harmless.")
        event[name] = str(event[name])
    if not isinstance(event.get("data"), dict):
        raise _unreadable("The CloudEvent's `data` must be the job or its changes, as a JSON object.")
    return event


def _unreadable(detail: str) -> Refusal:
    return Refusal(400, "bad_cloudevent", detail)
