"""Questions between services. Nothing is recorded."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import structlog
from nats import errors
from nats.aio.msg import Msg
from pydantic import BaseModel, ValidationError

from fabric_jobs.runtime.bus import Bus
from fabric_schemas import subjects
from fabric_schemas.model import ServiceName

Question = TypeVar("Question", bound=BaseModel)
Answer = TypeVar("Answer", bound=BaseModel)

log = structlog.get_logger()
_responses: set[asyncio.Task[None]] = set()


class Unanswered(Exception):  # noqa: N818
    """The service that was asked is down, slow or failing."""


class NobodyListens(Unanswered):
    """No process is connected that answers this."""


async def ask(
    bus: Bus, service: ServiceName, name: str, question: BaseModel, answer: type[Answer], timeout_s: float
) -> Answer:
    try:
        subject = subjects.question(service, name)
        reply = await bus.request(subject, question.model_dump_json().encode(), timeout_s)
        if failure := (reply.headers or {}).get("Fabric-Error"):
            raise Unanswered(f"the {service} could not answer: {failure}")
        return answer.model_validate_json(reply.data)
    except errors.NoRespondersError:
        raise NobodyListens(f"the {service} is not running") from None
    except (errors.Error, ValidationError) as error:
        raise Unanswered(f"the {service} did not answer ({error})") from None


@contextlib.asynccontextmanager
async def answering(
    bus: Bus,
    service: ServiceName,
    name: str,
    question: type[Question],
    answer: Callable[[Question], Awaitable[BaseModel]],
) -> AsyncIterator[None]:
    """Answer one kind of question, each in a task of its own so that a slow one holds up no other."""

    async def respond(message: Msg) -> None:
        with contextlib.suppress(errors.Error):
            try:
                reply = await answer(question.model_validate_json(message.data))
                await bus.client.publish(message.reply, reply.model_dump_json().encode())
            except Exception as error:
                log.exception("question_failed", question=name)
                await bus.client.publish(message.reply, headers={"Fabric-Error": type(error).__name__})

    async def receive(message: Msg) -> None:
        # Any other reply subject would have this service publish there on the asker's behalf.
        if message.reply.startswith("_INBOX."):
            task = asyncio.create_task(respond(message))
            _responses.add(task)
            task.add_done_callback(_responses.discard)

    subscription = await bus.client.subscribe(subjects.question(service, name), cb=receive)
    try:
        yield
    finally:
        with contextlib.suppress(errors.Error):
            await subscription.unsubscribe()
