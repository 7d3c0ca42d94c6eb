"""Delivers each job's messages in order, and at least once.

A live job's messages can be made again from its record. They are stored before its last event, after which
no publisher has that record, so neither a restart nor a takeover loses one.
"""

import asyncio
import heapq
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import prometheus_client
from pydantic import ValidationError

from fabric_jobs.publisher.webhooks.files import Files
from fabric_jobs.publisher.webhooks.news import notify_of, payloads_of
from fabric_jobs.publisher.webhooks.sending import Sender
from fabric_jobs.publisher.webhooks.signing import Keyring
from fabric_jobs.runtime.job_faults import passed_over
from fabric_jobs.runtime.service import Service
from fabric_jobs.storage import StorageError
from fabric_schemas.api.webhooks import (
    Backlog,
    BacklogQuestion,
    Payload,
    SecretQuestion,
    Undelivered,
    WebhookSecret,
)
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.model import Model
from fabric_schemas.records import Job
from fabric_schemas.units import DAY_MS
from fabric_schemas.webhooks import Endpoint

ATTEMPTS = prometheus_client.Counter(
    "fabric_webhook_attempts", "By result: delivered, retried or dropped.", ["result"]
)

OUTBOX = "webhooks/outbox"
GIVE_UP_AFTER_MS = 3 * DAY_MS
LONGEST_PAUSE_S = 3600
MOST_JOBS_OF_A_TEAM = 50_000
_STORE_PAUSE_S = 2
_SHOWN = 100

_Result = TypeVar("_Result")


class _Stored(Model):
    url: str
    messages: tuple[Payload, ...]
    done: int


@dataclass(slots=True)
class _Mailbox:
    team: str
    job: str
    url: str = ""
    messages: tuple[Payload, ...] = ()
    done: int | None = None
    """How many were delivered or dropped. None until the store has been asked."""
    attempts: int = 0
    error: str | None = None
    next_ms: int | None = None
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    filing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def name(self) -> str:
        return f"{OUTBOX}/{self.team}/{self.job}"

    @property
    def due(self) -> Payload | None:
        return self.messages[self.done] if self.done is not None and self.done < len(self.messages) else None


class Courier:
    def __init__(self, service: Service, tasks: asyncio.TaskGroup, timeout_ms: int) -> None:
        self._service, self._tasks = service, tasks
        self._files = Files(service)
        self._keyring = Keyring(self._files, service.now_ms)
        self._sender = Sender(service, self._keyring, timeout_ms)
        self._mailboxes: dict[str, _Mailbox] = {}
        self._by_team: Counter[str] = Counter()

    async def run(self) -> None:
        service = self._service
        with closing(self._files), service.observing(self._observe):
            for job in service.state.jobs.values():
                self._note(job)
            async with (
                service.answering("webhook_secret", SecretQuestion, self._secret),
                service.answering("webhook_backlog", BacklogQuestion, self._backlog),
                aclosing(self._sender.http),
            ):
                for name in await self._insist(partial(self._files.names_under, OUTBOX)):
                    team, _, job_id = name.removeprefix(f"{OUTBOX}/").partition("/")
                    self._open(team, job_id)
                await asyncio.Future()

    async def keep(self, job: Job) -> None:
        """Call before a job's last event. It waits for Fabric's own store, and never for a receiver."""
        if mailbox := self._note(job):
            await self._insist(partial(self._save, mailbox))

    def _observe(self, entry: Entry) -> None:
        if isinstance(event := entry.event, JobEvent):
            if job := self._service.state.jobs.get(event.job):
                self._note(job)
            elif mailbox := self._mailboxes.get(event.job):
                mailbox.has_news.set()

    def _note(self, job: Job) -> _Mailbox | None:
        if (notify := notify_of(job)) is None:
            return None
        with passed_over("publisher", job.id):
            if not (messages := tuple(payloads_of(job, notify))):
                return None
            if job.id not in self._mailboxes and self._by_team[job.team] >= MOST_JOBS_OF_A_TEAM:
                self._drop(job.id, f"team {job.team} has {MOST_JOBS_OF_A_TEAM:,} jobs with webhooks to send")
                return None
            mailbox = self._open(job.team, job.id)
            mailbox.url, mailbox.messages = notify.url, messages
            mailbox.has_news.set()
            return mailbox
        return None

    def _open(self, team: str, job: str) -> _Mailbox:
        if job not in self._mailboxes:
            self._mailboxes[job] = _Mailbox(team, job)
            self._by_team[team] += 1
            self._tasks.create_task(self._see_through(self._mailboxes[job]))
        return self._mailboxes[job]

    async def _see_through(self, mailbox: _Mailbox) -> None:
        with passed_over("publisher", mailbox.job):
            await self._insist(partial(self._load, mailbox))
            while mailbox.due or mailbox.job in self._service.state.jobs:
                mailbox.has_news.clear()
                if payload := mailbox.due:
                    await self._deliver(mailbox, payload)
                    mailbox.done = (mailbox.done or 0) + 1
                    await self._insist(partial(self._save, mailbox))
                else:
                    await mailbox.has_news.wait()
            await self._insist(partial(self._files.delete, mailbox.team, mailbox.name))
        del self._mailboxes[mailbox.job]
        self._by_team[mailbox.team] -= 1

    async def _deliver(self, mailbox: _Mailbox, payload: Payload) -> None:
        mailbox.attempts, mailbox.error, mailbox.next_ms = 0, None, None
        while failure := await self._sender.send(mailbox.team, mailbox.url, payload):
            now_ms = self._service.now_ms()
            if failure.is_final or now_ms - payload.timestamp > GIVE_UP_AFTER_MS:
                self._drop(mailbox.job, failure.error)
                return
            ATTEMPTS.labels("retried").inc()
            back_off_s = 2 ** min(mailbox.attempts, 16) * random.uniform(1, 1.5)
            pause_s = min(max(back_off_s, failure.retry_after_s), LONGEST_PAUSE_S)
            mailbox.attempts += 1
            mailbox.error, mailbox.next_ms = failure.error, now_ms + round(pause_s * 1000)
            await asyncio.sleep(pause_s)
        ATTEMPTS.labels("delivered").inc()

    def _drop(self, job: str, why: str) -> None:
        ATTEMPTS.labels("dropped").inc()
        self._service.log.warning("webhook_dropped", job=job, error=why)

    async def _load(self, mailbox: _Mailbox) -> None:
        async with mailbox.filing:
            if mailbox.done is not None:
                return
            try:
                stored = await self._files.read(mailbox.team, mailbox.name, _Stored)
            except ValidationError:
                self._drop(mailbox.job, f"{mailbox.name} is damaged")
                stored = None
            if stored and not mailbox.messages:
                mailbox.url, mailbox.messages = stored.url, stored.messages
            mailbox.done = stored.done if stored else 0

    async def _save(self, mailbox: _Mailbox) -> None:
        await self._load(mailbox)
        async with mailbox.filing:
            stored = _Stored(url=mailbox.url, messages=mailbox.messages, done=mailbox.done or 0)
            await self._files.write(mailbox.team, mailbox.name, stored)

    async def _insist(self, step: Callable[[], Awaitable[_Result]]) -> _Result:
        while True:
            try:
                return await step()
            except StorageError as error:
                self._service.log.warning("webhooks_wait_for_store", error=str(error))
                await asyncio.sleep(_STORE_PAUSE_S)

    async def _secret(self, question: SecretQuestion) -> WebhookSecret:
        secret = await self._keyring.secret(question.team, question.origin, rotate=question.rotate)
        return WebhookSecret(team=question.team, origin=question.origin, secret=secret)

    async def _backlog(self, question: BacklogQuestion) -> Backlog:
        teams = question.teams
        waiting = [
            (payload, each)
            for each in self._mailboxes.values()
            if (payload := each.due) and (teams is None or each.team in teams)
        ]
        oldest = heapq.nsmallest(_SHOWN, waiting, key=lambda pair: pair[0].timestamp)
        return Backlog(jobs=len(waiting), oldest=tuple(_undelivered(*pair) for pair in oldest))


def _undelivered(payload: Payload, mailbox: _Mailbox) -> Undelivered:
    return Undelivered(
        job=mailbox.job,
        team=mailbox.team,
        type=payload.type,
        origin=Endpoint.parse(mailbox.url).origin,
        since=payload.timestamp,
        attempts=mailbox.attempts,
        error=mailbox.error,
        next_attempt=mailbox.next_ms,
    )
