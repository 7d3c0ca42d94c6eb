"""Drives a live system as another system would: CloudEvents over nats-py."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import nats
from pydantic_core import from_json, to_json

from fabric_schemas import subjects
from tests.support.waiting import round_trip

IN_FLIGHT = 500
PATIENCE_S = 120
"""How long nothing at all may happen."""


class Driver:
    def __init__(self, system, client) -> None:
        self.system, self.client = system, client
        self.outcomes: Counter[str] = Counter()
        self.last_end = 0.0
        self._numbers = itertools.count()
        self._changed = asyncio.Event()

    def request(self, job: dict) -> tuple[str, bytes]:
        envelope = {"specversion": "1.0", "type": "fabric.job.requested.v1", "source": "benchmark"}
        payload = to_json(envelope | {"id": str(next(self._numbers)), "data": job})
        return subjects.requests(job.get("team", "default")), payload

    async def submit(self, jobs: Iterable[dict]) -> list[str]:
        """Give the jobs' ids, in no order, once each is acknowledged."""
        replies = await exchange(self.client, map(self.request, jobs))
        answers = [from_json(reply) for reply in replies]
        if refused := [answer for answer in answers if not answer.get("created")]:
            raise RuntimeError(f"{len(refused)} requests were refused, such as {refused[0]}")
        return [answer["id"] for answer in answers]

    async def run(self, jobs: Iterable[dict], backlog: int = 2000) -> float:
        """Submit jobs, with at most `backlog` unfinished. Give the seconds until the last has succeeded."""
        jobs, began, sent = iter(jobs), time.monotonic(), self.outcomes.total()
        while batch := list(itertools.islice(jobs, min(backlog, IN_FLIGHT))):
            sent += len(batch)
            await self._until_ended(sent - backlog)
            await self.submit(batch)
        await self._until_ended(sent)
        if set(self.outcomes) != {"succeeded"}:
            raise RuntimeError(f"not every job succeeded: {self.outcomes}\n{self.system.complaints()}")
        return self.last_end - began

    @asynccontextmanager
    async def hearing(self, service: str, listener: Callable[[str, dict], None]) -> AsyncIterator[None]:
        """Call `listener` with the kind and data of each event that a service writes."""

        async def receive(message) -> None:
            event = from_json(message.data)
            listener(event["type"].removeprefix("fabric.").removesuffix(".v1"), event["data"])
            self._changed.set()

        subscription = await self.client.subscribe(f"fabric.events.*.*.{service}", cb=receive)
        await round_trip(self.client)
        try:
            yield
        finally:
            await subscription.unsubscribe()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that an event which is being heard will bring about."""
        while not condition():
            self._changed.clear()
            try:
                async with asyncio.timeout(PATIENCE_S):
                    await self._changed.wait()
            except TimeoutError:
                raise RuntimeError(f"the system has stalled\n{self.system.complaints()}") from None

    async def log(self):
        """The stream's `messages`, `bytes` and `last_seq`."""
        return (await self.client.jetstream(timeout=PATIENCE_S).stream_info(subjects.STREAM)).state

    async def settled(self, quiet_s: float = 1.0) -> None:
        """Wait until every service leads and has read the whole log, and nothing is being added to it."""
        deciders = [name for name in self.system.instances if name != "gateway"]
        while True:
            last = (await self.log()).last_seq
            caught_up = all([await self._position(name) >= last for name in deciders])
            await asyncio.sleep(quiet_s)
            if caught_up and (await self.log()).last_seq == last:
                return
            if dead := [name for name in self.system.instances if not self.system.part(name).alive()]:
                raise RuntimeError(f"{dead[0]} has exited\n{self.system.complaints()}")

    async def _position(self, service: str) -> int:
        try:
            reply = await self.client.request(subjects.question(service, "leader"), b"{}", timeout=5)
        except nats.errors.Error:
            return -1
        return from_json(reply.data)["sequence"]

    async def _until_ended(self, count: int) -> None:
        await self.until(lambda: self.outcomes.total() >= count)

    def count_ending(self, kind: str, data: dict) -> None:
        if kind == "job.ended":
            self.outcomes[data["outcome"]] += 1
            self.last_end = time.monotonic()


@asynccontextmanager
async def driving(system) -> AsyncIterator[Driver]:
    """Start a system, and wait until it is at rest."""
    with system:
        async with attached(system) as driver:
            yield driver


@asynccontextmanager
async def attached(system) -> AsyncIterator[Driver]:
    client = await nats.connect(system.nats_url())
    try:
        driver = Driver(system, client)
        async with driver.hearing("publisher", driver.count_ending):
            await driver.settled()
            yield driver
    finally:
        await client.close()


async def exchange(client, requests: Iterable[tuple[str, bytes]]) -> list[bytes]:
    """Send requests, `IN_FLIGHT` at a time, and give their replies."""
    replies, room, inbox = [], asyncio.Semaphore(IN_FLIGHT), client.new_inbox()

    async def receive(reply) -> None:
        replies.append(reply.data)
        room.release()

    async def take_room() -> None:
        async with asyncio.timeout(PATIENCE_S if room.locked() else None):
            await room.acquire()

    subscription = await client.subscribe(inbox, cb=receive)
    for subject, payload in requests:
        await take_room()
        await client.publish(subject, payload, inbox)
    for _ in range(IN_FLIGHT):
        await take_room()
    await subscription.unsubscribe()
    return replies
