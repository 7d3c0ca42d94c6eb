"""Stands in for the executor and the publisher. Only here is a job's true run time known."""

from dataclasses import dataclass
from functools import partial
from zlib import crc32

from fabric_jobs.simulator.engine import Engine
from fabric_jobs.state.health import CHECK_PREFIX
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.jobs import Ended, Published
from fabric_schemas.events.nodes import NodeRemoved
from fabric_schemas.events.runs import Ending, Exited, Placed, Pulling, Started
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.executor import NodeLost, NonZeroExit, TimedOut
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import MINUTE_MS


@dataclass(slots=True)
class Behaviour:
    """What a job's application would do."""

    work_ms: int
    """What is left of its run time."""
    checkpoint_ms: int | None = None
    """A run that is cut short keeps its work up to the last multiple of this."""
    pull_ms: int = 0
    stop_ms: int = 0
    """From being told to stop until it is gone, within the grace period."""
    exit_code: int = 0


class Execution:
    def __init__(self, engine: Engine) -> None:
        self.behaviours: dict[str, Behaviour] = {}
        """A job that has none, such as a probe, ends as soon as it starts."""
        self.restart_ms = self.check_ms = 0
        """How long a later run takes to start, and a health check to pass."""
        self._silent: set[str] = set()
        self._engine = engine
        self._stopping: set[str] = set()
        engine.observers.append(self._observe)

    def lose_runs_on(self, node: str) -> None:
        for job in self._runs_on(node):
            self._exit(job, job.run.number, "lost", NodeLost(node=node))

    def set_silent(self, node: str, is_silent: bool) -> None:
        """A silent node looks ready, and fails every run within a minute."""
        if is_silent and node not in self._silent:
            for job in self._runs_on(node):
                if job.run.started_ms is not None:
                    self._doom(job, node, MINUTE_MS)
        (self._silent.add if is_silent else self._silent.discard)(node)

    def _runs_on(self, node: str) -> list[Job]:
        state = self._engine.state
        return list(filter(None, map(state.in_stage[Stage.PLACED].get, state.ledger.holders_of(node))))

    def _doom(self, job: Job, node: str, within_ms: int) -> None:
        """The replica on that node is the first to exit."""
        run, nodes = job.run.number, [slot.node for slot in job.run.slots]
        reason = NonZeroExit(exit_code=1, replica=nodes.index(node) if len(nodes) > 1 else None)
        after_ms = crc32(f"{job.id} {run}".encode()) % max(1, within_ms)
        self._engine.at(self._engine.now_ms + after_ms, partial(self._exit, job, run, "failed", reason))

    def _observe(self, entry: Entry) -> None:
        engine, event = self._engine, entry.event
        if not isinstance(event, JobEvent):
            if isinstance(event, NodeRemoved):
                engine.soon(partial(self.lose_runs_on, event.name))
            return
        job = engine.state.jobs.get(event.job)
        if job is None:
            self.behaviours.pop(event.job, None)
        elif job.stage is Stage.PLACED:
            if type(event) is Placed:
                engine.soon(partial(self._launch, job, event.run))
            elif job.run.stop and job.id not in self._stopping:
                self._stopping.add(job.id)
                stop_ms = min(self._behaviour(job).stop_ms, engine.state.config.policy.grace_ms)
                engine.at(engine.now_ms + stop_ms, partial(self._exit, job, job.run.number, "stopped"))
        elif job.stage is Stage.PUBLISHING:
            engine.soon(partial(engine.write, Published(job=job.id, manifest="")))
        elif job.stage is Stage.DONE and job.outcome:
            engine.soon(
                partial(engine.write, Ended(job=job.id, outcome=job.outcome, reason=job.outcome_reason))
            )

    def _behaviour(self, job: Job) -> Behaviour:
        return self.behaviours.get(job.id) or Behaviour(self.check_ms * job.id.startswith(CHECK_PREFIX))

    def _launch(self, job: Job, run: int) -> None:
        if pull_ms := self._behaviour(job).pull_ms + self.restart_ms * (run > 1):
            self._engine.write(Pulling(job=job.id, run=run))
            self._engine.at(self._engine.now_ms + pull_ms, partial(self._start, job, run))
        else:
            self._start(job, run)

    def _start(self, job: Job, run: int) -> None:
        engine, behaviour, timeout_ms = self._engine, self._behaviour(job), job.spec.timeout_ms
        if not engine.write(Started(job=job.id, run=run)):
            return
        for node in sorted(self._silent.intersection(job.run.nodes)) if self._silent else ():
            self._doom(job, node, min(MINUTE_MS, behaviour.work_ms))
        engine.at(
            engine.now_ms + min(behaviour.work_ms, timeout_ms), partial(self._finish, job, run, engine.now_ms)
        )

    def _finish(self, job: Job, run: int, started_ms: int) -> None:
        behaviour, timeout_ms = self._behaviour(job), job.spec.timeout_ms
        due_ms = started_ms + min(behaviour.work_ms, timeout_ms)
        if job.stage is Stage.PLACED and job.run.number == run and due_ms > self._engine.now_ms:
            self._engine.at(due_ms, partial(self._finish, job, run, started_ms))  # it was extended
        elif behaviour.work_ms > timeout_ms:
            self._exit(job, run, "failed", TimedOut(timeout_ms=timeout_ms))
        elif behaviour.exit_code:
            self._exit(job, run, "failed", NonZeroExit(exit_code=behaviour.exit_code))
        else:
            self._exit(job, run, "completed")

    def _exit(self, job: Job, run: int, ending: Ending, reason: Reason | None = None) -> None:
        if job.stage is not Stage.PLACED or job.run.number != run:
            return
        self._stopping.discard(job.id)
        behaviour, started_ms = self._behaviour(job), job.run.started_ms
        if behaviour.checkpoint_ms and started_ms is not None and not behaviour.exit_code:
            ran_ms = min(self._engine.now_ms - started_ms, behaviour.work_ms)
            behaviour.work_ms -= ran_ms - ran_ms % behaviour.checkpoint_ms
        exit_code = None if ending == "lost" else getattr(reason, "exit_code", behaviour.exit_code)
        self._engine.write(Exited(job=job.id, run=run, ending=ending, exit_code=exit_code, reason=reason))
