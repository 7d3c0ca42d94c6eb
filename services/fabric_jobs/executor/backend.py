"""What a back end does, and what it is told about a run."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fabric_jobs.executor.activity import Activity, GpuUse, Sample
from fabric_schemas.events import Event, jobs, runs
from fabric_schemas.findings import Checkup, CheckupQuestion
from fabric_schemas.node import Node
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion, LogAnswer, LogQuestion
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Job, Phase

_PHASE_EVENTS = {Phase.PULLING: runs.Pulling, Phase.PREPARING: runs.Preparing, Phase.RUNNING: runs.Started}
_PHASES = list(Phase)


@dataclass(frozen=True)
class Exit:
    """How a run ended. The fields are those of `run.exited`."""

    ending: runs.Ending
    reason: Reason | None = None
    exit_code: int | None = None
    bad_nodes: tuple[str, ...] = ()
    staging: bool = False
    left_nothing: bool = False
    checkpoint_bytes: int | None = None
    at_ms: int | None = None
    """When, if that may have been a while ago."""


class Assignment:
    """One placed run. Reports return at once and only changes are written, so they may be repeated."""

    def __init__(self, job: Job, nodes: tuple[Node | None, ...], grace_ms: int) -> None:
        self.job = job
        self.run = job.run
        self.spec = job.spec
        self.nodes = nodes
        """One for each replica; None if it has left the fleet."""
        self.grace_ms = grace_ms
        """From TERM to KILL. It may change until `stop` is set."""
        self.stop = asyncio.Event()
        """Set when the run must end."""
        self.extended = asyncio.Event()
        """Set when `spec` has got a longer timeout, for the back end to pass on and clear."""
        if job.run.extended_ms:
            self.extended.set()
        self.lost_node: str | None = None
        self.unwritten: deque[tuple[Event, int | None]] = deque()
        self.has_news = asyncio.Event()
        self.gpu_use: dict[int, GpuUse] = {}
        """By replica."""
        self._phase, self._reason, self._activity = job.phase, job.reason, job.run.activity

    def report(self, phase: Phase, reason: Reason | None = None, *, at_ms: int | None = None) -> None:
        """Say that the run is pulling, preparing or running, and what holds it up, if anything does."""
        if _PHASES.index(phase) > _PHASES.index(self._phase):
            self._phase, self._reason = phase, None
            self._write(_PHASE_EVENTS[phase](job=self.job.id, run=self.run.number), at_ms)
        if reason is not None:
            self.waiting(reason)

    def waiting(self, reason: Reason) -> None:
        """Say what holds the run up, in whatever phase it is."""
        if reason != self._reason:
            self._reason = reason
            self._write(jobs.Waiting(job=self.job.id, reason=reason))

    def measured(self, activity: Activity) -> None:
        if activity != self._activity:
            self._activity = activity
            self._write(runs.ActivityChanged(job=self.job.id, run=self.run.number, activity=activity))

    def sampled(self, replica: int, cards: Sequence[Sample | None], now_ms: int) -> None:
        """Nothing is written. A sample that lacks a card would pass for less use, so it is left out."""
        if cards and all(card and any(card) for card in cards):
            use = self.gpu_use.setdefault(replica, GpuUse())
            use.add([card for card in cards if card], now_ms)

    def exited(self, how: Exit) -> None:
        """For the executor, once the back end has returned."""
        event = runs.Exited(
            job=self.job.id,
            run=self.run.number,
            ending=how.ending,
            exit_code=how.exit_code,
            reason=how.reason,
            bad_nodes=how.bad_nodes,
            staging=how.staging,
            left_nothing=how.left_nothing,
            checkpoint_bytes=how.checkpoint_bytes,
        )
        self._write(event, how.at_ms)

    def _write(self, event: Event, at_ms: int | None = None) -> None:
        self.unwritten.append((event, at_ms))
        self.has_news.set()


class Passage(NamedTuple):
    """To a replica's supervisor."""

    read: Callable[[int], Awaitable[bytes]]
    """Exactly that much, or else it raises EOFError."""
    write: Callable[[bytes], Awaitable[None]]


class Inside(Protocol):
    """A back end's way into its runs. Each method may raise OSError or StorageError."""

    def passage(self, assignment: Assignment, replica: int) -> AbstractAsyncContextManager[Passage]:
        """Leaving the block hangs up."""

    async def samples(self, assignment: Assignment, replica: int) -> bytes:
        """What a live replica's supervisor has written of its use."""

    def last_samples(self, assignment: Assignment, replica: int) -> bytes:
        """The same, between the end of `execute` and the report of the exit. Blocks."""


class Backend(Protocol):
    """Built anew for each term of leadership. When that ends its calls are cancelled, and runs carry on."""

    @property
    def inside(self) -> Inside | None:
        """None if its runs have no processes."""

    async def serve(self) -> None:
        """Keep the log's nodes true and remove what belongs to no run, until cancelled."""

    async def execute(self, assignment: Assignment) -> Exit:
        """Start the run, or adopt it if it exists, and return when nothing of it holds compute any more.

        It is called for every placed run at once, without waiting for `serve`, and a few times again
        if it raises.
        Before it returns, each replica's files are staged (`storage.staging.stage`), unless the exit says
        `staging` or `left_nothing`.
        """

    async def abort(self, assignment: Assignment, how: Exit) -> Exit:
        """`execute` keeps raising, so end the run by the shortest way, and add to `how` what it left."""

    async def forget(self, assignment: Assignment) -> None:
        """The exit is in the log, so what proves it may go."""

    async def dry_run(self, question: DryRunQuestion) -> DryRunAnswer:
        """Say what would keep this job from running, and create nothing."""

    async def check_up(self, question: CheckupQuestion, /) -> Checkup:
        """For the doctor: what the place where runs happen lacks."""

    async def read_log(self, question: LogQuestion) -> LogAnswer:
        """At most `LOG_PIECE_BYTES` of what a live replica has printed."""
