"""Copies what took effect to the stream that other systems read.

Each fact has one place there, just behind the fact before it. So two relays that overlap write the same, and
a new one goes on where the stream ends.
"""

import asyncio
import base64
from collections import deque
from contextlib import aclosing

import structlog
from pydantic_core import from_json, to_json

from fabric_jobs.runtime import history
from fabric_jobs.runtime.bus import Bus, LogUnavailable
from fabric_jobs.runtime.telemetry import Troubles
from fabric_jobs.runtime.verdicts import Verdicts
from fabric_jobs.state.facts import Fact
from fabric_schemas import subjects
from fabric_schemas.units import format_time

_KEPT_BATCHES = 500
_ROOM_FOR_ATTRIBUTES = 1024
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 30.0

log = structlog.get_logger()


class Relay:
    def __init__(self, bus: Bus, replicas: int, troubles: Troubles, judged: int) -> None:
        self._bus, self._replicas, self._troubles = bus, replicas, troubles
        self._judged = judged
        self._fresh: deque[tuple[int, Verdicts]] = deque(maxlen=_KEPT_BATCHES)
        self._has_news = asyncio.Event()
        self._last = self._relayed = 0
        """The stream's last sequence, and how far in the log that goes."""

    def note(self, after: int, verdicts: Verdicts) -> None:
        self._judged = max(self._judged, verdicts.through)
        self._fresh.append((after, verdicts))
        self._has_news.set()

    async def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        try:
            while True:
                try:
                    await self._find_end()
                    while True:
                        self._has_news.clear()
                        await self._catch_up()
                        self._troubles.pop("facts", None)
                        pause_s = _FIRST_PAUSE_S
                        await self._has_news.wait()
                except LogUnavailable as error:
                    log.warning("facts_not_relayed", error=str(error))
                    self._troubles["facts"] = f"it cannot write to {subjects.FACTS_STREAM}: {error}"
                    await asyncio.sleep(pause_s)
                    pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        finally:
            self._troubles.pop("facts", None)

    async def _find_end(self) -> None:
        await self._bus.create_facts_stream(self._replicas)
        held = (await self._bus.api(f"STREAM.INFO.{subjects.FACTS_STREAM}"))["state"]
        self._last = held["last_seq"]
        if held["messages"]:
            found = await self._bus.api(f"STREAM.MSG.GET.{subjects.FACTS_STREAM}", {"seq": self._last})
            relayed = int(from_json(base64.b64decode(found["message"]["data"]))["sequence"])
            if relayed > (await self._bus.extent()).last:
                raise LogUnavailable("it is ahead of the log. Delete it, and it is made again")
            self._relayed = relayed
        else:
            # One that was purged, or whose facts have expired, goes on from where it was or from now.
            self._relayed = (self._relayed or self._judged) if self._last else 0

    async def _catch_up(self) -> None:
        while self._relayed < self._judged:
            if self._fresh and self._fresh[0][0] <= self._relayed:
                found = [verdicts for _, verdicts in self._fresh]
                self._fresh.clear()
                facts = [fact for verdicts in found for fact in verdicts.facts]
                await self._write(Verdicts(max(each.through for each in found), facts, []))
                continue
            judged = self._judged
            async with aclosing(history.read_verdicts(self._bus, self._relayed)) as older:
                async for verdicts in older:
                    await self._write(verdicts)
            self._relayed = max(self._relayed, judged)

    async def _write(self, verdicts: Verdicts) -> None:
        messages = [self._message(fact) for fact in verdicts.facts if fact.sequence > self._relayed]
        await self._bus.append_after(self._last, messages)
        self._last += len(messages)
        self._relayed = max(self._relayed, verdicts.through)

    def _message(self, fact: Fact) -> tuple[str, bytes]:
        """The writer's own CloudEvent, with the verdict as extension attributes."""
        # A CloudEvent's own integers have only 32 bits.
        added = {"sequence": str(fact.sequence)}
        if fact.team and fact.phase:
            added["team"], added["phase"] = fact.team, fact.phase
        if fact.outcome:
            added["outcome"] = fact.outcome
        if fact.not_before_ms:
            added["notbefore"] = format_time(fact.not_before_ms)
        if fact.hourly_price_micro:
            added["usdmicroperhour"] = str(fact.hourly_price_micro)
        opened = fact.event.rstrip()[:-1].encode()
        if len(opened) + _ROOM_FOR_ATTRIBUTES > self._bus.client.max_payload:
            added = {"sequence": added["sequence"]}
        payload = b"%b,%b" % (opened, to_json(added)[1:])
        return subjects.fact(fact.team, fact.job, fact.kind), payload
