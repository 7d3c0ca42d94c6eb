"""Scenarios on the simulator's virtual clock. Times are durations since its start, such as "1h30m"."""

from pydantic import TypeAdapter

from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.simulator.system import Simulation
from fabric_schemas.config import Config
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.jobs import CancelRequested, Submitted
from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.records import Stage
from fabric_schemas.units import Duration, parse_duration
from tests.support.builders import spec

EXACTLY = TypeAdapter(Duration)


def ms(time):
    return time if isinstance(time, int) else parse_duration(time)


class Scenario(Simulation):
    """Keeps every entry that took effect in `entries`, and every job, ended or not, in `jobs`."""

    def __init__(self, *nodes, config=None):
        super().__init__()
        self.entries, self.jobs = [], {}
        self.observers.append(self._keep)
        self.open(Config.model_validate(config or {}), nodes)
        self.settle()

    def _keep(self, entry):
        self.entries.append(entry)
        if isinstance(entry.event, Submitted):
            self.jobs[entry.event.job] = self.state.jobs[entry.event.job]

    def submit(
        self,
        job,
        team="default",
        *,
        at=None,
        runtime=None,
        checkpoint=None,
        pull=0,
        stop=0,
        exit_code=0,
        submitter=None,
        name="",
        **fields,
    ):
        """Submit now and give the job, or submit `at` a later time. It runs for `runtime`, or its timeout."""
        accepted = spec(**fields)
        work_ms = accepted.timeout_ms if runtime is None else ms(runtime)
        behaviour = Behaviour(work_ms, checkpoint and ms(checkpoint), ms(pull), ms(stop), exit_code)
        if at is not None:
            return self.at(ms(at), lambda: self.arrive(job, team, accepted, behaviour, submitter, name))
        self.arrive(job, team, accepted, behaviour, submitter, name)
        self.settle()
        return self.jobs[job]

    def until(self, time):
        self.run_until(ms(time))

    def advance(self, duration):
        self.run_until(self.now_ms + ms(duration))

    def tell(self, event, service=None):
        """Write an event, let the services answer, and say whether it took effect."""
        took_effect = self.write(event, service)
        self.settle()
        return took_effect

    def configure(self, config):
        self.tell(ConfigApplied(config=Config.model_validate(config)))

    def cancel(self, job):
        self.tell(CancelRequested(job=job))

    def lose_node(self, name):
        self.write(NodeReported(node=self.state.ledger.nodes[name].node, ready=False))
        self.execution.lose_runs_on(name)
        self.settle()

    def restore_node(self, name):
        self.tell(NodeReported(node=self.state.ledger.nodes[name].node))

    def started_ms(self, job, run=1):
        """When that run was placed, or None."""
        runs = self.jobs[job].runs
        return runs[run - 1].placed_ms if len(runs) >= run else None

    def running(self):
        return set(self.state.in_stage[Stage.PLACED])

    def events(self, kind, job=None):
        found = [entry.event for entry in self.entries if isinstance(entry.event, kind)]
        return [event for event in found if job is None or event.job == job]

    def timeline(self, job):
        """The (start, phase, code) of each interval that lasted any time, and of the last."""
        intervals = self.jobs[job].intervals
        ends = [interval.start_ms for interval in intervals[1:]] + [None]
        return [
            (EXACTLY.dump_python(interval.start_ms, mode="json"), str(interval.phase), interval.code)
            for interval, end_ms in zip(intervals, ends, strict=True)
            if end_ms != interval.start_ms
        ]
