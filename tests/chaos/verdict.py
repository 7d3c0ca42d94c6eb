"""Let a system come to rest, gather the evidence, and hand it to the checker."""

import asyncio
import gzip
import json
import time
from contextlib import suppress

import httpx
import nats
import redis

from tests.chaos import checker
from tests.chaos.workload import LIMITS, WHOLE_FLEET

SEGMENT_EVENTS = 10_000


class RawLog:
    """The stream as plain nats-py reads it, and what has left it for the archive.

    `read_archive(name)` gives a segment's bytes, or None.
    """

    def __init__(self, system, read_archive=None):
        self.events = []
        self._read_archive = read_archive
        self._urls = system.nats_url().split(",")
        self._position = 0

    def ended(self):
        with suppress(nats.errors.Error, TimeoutError):
            asyncio.run(self._read_on())
        return {event["subject"] for event in self.events if event["type"] == "fabric.job.ended.v1"}

    async def _read_on(self):
        async with await nats.connect(self._urls) as connection:
            stream = connection.jetstream()
            last = (await stream.stream_info("FABRIC")).state.last_seq
            start = nats.js.api.ConsumerConfig(opt_start_seq=self._position + 1)
            messages = await stream.subscribe(
                "fabric.events.>", config=start, ordered_consumer=True, deliver_policy="by_start_sequence"
            )
            while self._position < last:
                message = await messages.next_msg(timeout=5)
                sequence = message.metadata.sequence.stream
                self.events += self._archived(range(self._position + 1, sequence))
                self.events.append(json.loads(message.data))
                self._position = sequence

    def _archived(self, skipped):
        if not (skipped and self._read_archive):
            return
        for first in range(
            skipped.start - (skipped.start - 1) % SEGMENT_EVENTS, skipped.stop, SEGMENT_EVENTS
        ):
            if segment := self._read_archive(f"{first:012}.jsonl.gz"):
                lines = map(json.loads, gzip.decompress(segment).splitlines())
                yield from (line["event"] for line in lines if line["sequence"] in skipped)


def settle(log, jobs, patience_s):
    """Wait until these jobs have ended, or none has for a while."""
    left, progressed_at = None, time.monotonic()
    while (now_left := len(set(jobs) - log.ended())) and time.monotonic() - progressed_at < patience_s:
        if now_left != left:
            left, progressed_at = now_left, time.monotonic()
        time.sleep(0.5)


def api_of(system):
    headers = {"Authorization": f"Bearer {system.token}"}
    return httpx.Client(base_url=system.url, headers=headers, timeout=120, trust_env=False)


def timelines(system, jobs):
    with api_of(system) as api:
        return {job: patiently(api, f"/v1/jobs/{job}/timeline") for job in jobs}


def patiently(api, path, patience_s=120):
    deadline = time.monotonic() + patience_s
    while (answer := api.get(path)).status_code == 503 and time.monotonic() < deadline:
        time.sleep(0.1)
    return answer.json() if answer.is_success else []


def flush_redis(system):
    with redis.Redis.from_url(system.redis.url) as cache:
        cache.flushall()


def verdict(system, submitter, read_result, patience_s=60, read_archive=None):
    """Everything that is wrong, in words."""
    log = RawLog(system, read_archive)
    settle(log, submitter.acknowledged, patience_s)
    settle(log, [submitter.submit(WHOLE_FLEET)], patience_s)
    jobs = submitter.acknowledged
    processes = checker.read_witness(submitter.witness.read_text())
    found = list(checker.violations(jobs, log.events, processes, read_result, LIMITS))

    before = timelines(system, jobs)
    flush_redis(system)
    for job, timeline in timelines(system, jobs).items():
        found += checker.gaps(job, timeline)
        if not timeline or timeline != before[job]:
            found.append(f"{job} has no timeline, or another once Redis is flushed")
    return found
