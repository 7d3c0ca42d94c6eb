"""How much one team may send, and how fast."""

import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection

from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.state import State
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import MIB, format_bytes

MAX_BODY_BYTES = MIB
MAX_SWEEP_BYTES = 16 * MIB
"""Of all its jobs together, since each is an event of its own."""
_WRITE_S = 20


class TeamRates:
    """A token bucket for each team, so that one team's flood does not slow another's requests."""

    def __init__(self, per_second: float, burst: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._burst = burst
        self._clock = clock
        self._buckets: dict[str, tuple[float, float]] = {}

    def spend(self, team: str, jobs: int = 1) -> None:
        now = self._clock()
        tokens, then = self._buckets.get(team, (self._burst, now))
        tokens = min(self._burst, tokens + (now - then) * self._per_second)
        # A sweep larger than the bucket goes in when the bucket is full, and leaves a debt.
        lacking = min(jobs, self._burst) - tokens
        if lacking > 0:
            wait_s = math.ceil(lacking / self._per_second)
            raise Refusal(
                429,
                "rate_limited",
                f"Team {team} may submit {self._per_second:g} jobs a second, in bursts of {self._burst}. "
                f"Nothing was recorded: send it again in {wait_s}s.",
                headers={"Retry-After": str(wait_s)},
            )
        self._buckets[team] = (tokens - jobs, now)


class QueueCaps:
    """Holds each team to its `max_queued`. Replicas learn of each other's jobs a moment late."""

    def __init__(self, state: State, clock: Callable[[], float] = time.monotonic) -> None:
        self._state, self._clock = state, clock
        self._queued: dict[str, set[str]] = {}
        """For the teams that have a cap."""
        self._unwritten: dict[str, dict[str, float]] = defaultdict(dict)
        """By team and job, until when it counts. One whose write fails is never heard of again."""
        self._recount()

    def observe(self, entry: Entry) -> None:
        event = entry.event
        if type(event) is ConfigApplied:
            self._recount()
        elif self._queued and isinstance(event, JobEvent) and (job := self._state.jobs.get(event.job)):
            self._file(job)

    def reserve(self, team: str, jobs: Collection[str]) -> None:
        """Count jobs that are about to be written, or refuse them all."""
        if (queued := self._queued.get(team)) is None:
            return
        now, cap = self._clock(), self._state.config.teams[team].max_queued or 0
        unwritten = {
            job: until for job, until in self._unwritten[team].items() if until > now and job not in jobs
        }
        if (count := len(queued) + len(unwritten)) + len(jobs) > cap:
            fix = "split the sweep" if len(jobs) > cap > 0 else "wait for some to start, or cancel some"
            detail = (
                f"Team {team} may have {cap:,} jobs waiting (`max_queued`). It has {count:,}, and this "
                f"would add {len(jobs):,}. Nothing was recorded: {fix}, or ask an operator to raise the cap."
            )
            raise Refusal(429, "queue_full", detail)
        self._unwritten[team] = unwritten | dict.fromkeys(jobs, now + _WRITE_S)

    def _recount(self) -> None:
        self._queued = {
            name: set() for name, team in self._state.config.teams.items() if team.max_queued is not None
        }
        for job in self._state.jobs.values() if self._queued else ():
            self._file(job)

    def _file(self, job: Job) -> None:
        if (queued := self._queued.get(job.team)) is not None:
            self._unwritten[job.team].pop(job.id, None)
            (queued.discard if job.runs or job.stage is Stage.DONE else queued.add)(job.id)


def too_large(limit_bytes: int) -> Refusal:
    return Refusal(
        413,
        "too_large",
        f"The request is over the limit of {format_bytes(limit_bytes)}. Data belongs in a job's `inputs`.",
    )


async def bounded(chunks: AsyncIterator[bytes], limit_bytes: int) -> AsyncIterator[bytes]:
    """Pass a body through, and refuse it as soon as it is too large."""
    seen = 0
    async for chunk in chunks:
        seen += len(chunk)
        if seen > limit_bytes:
            raise too_large(limit_bytes)
        yield chunk
