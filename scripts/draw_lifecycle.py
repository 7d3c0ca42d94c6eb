"""Writes docs/lifecycle.md, by offering every event to a job in every state that it can reach."""

import argparse
import copy
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from fabric_schemas import lifecycle
from fabric_schemas.claim import Slot
from fabric_schemas.events import Entry, JobEvent, health, jobs, runs, updates
from fabric_schemas.reasons.lifecycle import OnHold
from fabric_schemas.records import Job, Stage
from fabric_schemas.spec import JobSpec

PAGE = Path(__file__).parent.parent / "docs" / "lifecycle.md"
TEXT = """\
# A job's lifecycle

<!-- Written by `make schemas` from fabric_schemas.lifecycle. Do not edit. -->

A job's *stage* says whose turn it is, and so which events can take effect. Its *phase* is what users see.
An arrow lists the events that can move a job from one stage to another. Where an event is on several
arrows, its data and the job's past choose: `run.exited` queues a job again if it was preempted, lost its
node or has a retry left.

```mermaid
stateDiagram-v2
{arrows}
```

| stage | waits for | phases | events that can take effect without moving it |
| --- | --- | --- | --- |
{rows}
"""

# The fields on which the lifecycle branches take each of their values. An event takes the fields that it has.
SLOTS = (Slot(node="node"),)
COMMON = {"job": "job", "reason": OnHold(), "spec": JobSpec(command=("true",), timeout_ms=1, retries=1)}
VARIANTS: dict[type[JobEvent], list[dict[str, object]]] = {
    jobs.Admitted: [{"room": ()}, {"room": SLOTS}],
    health.RunBlamed: [{"node": "node"}, {"node": None}],
    health.RoomKept: [{"until_ms": 1}],
    updates.Updated: [{"keeps_age": True}],
    updates.Extended: [{"timeout_ms": 2, "by_ms": 1}],
    jobs.Ended: [{"outcome": outcome} for outcome in get_args(jobs.Outcome)],
    runs.Exited: [{"ending": ending} for ending in get_args(runs.Ending)],
    runs.StopRequested: [{"requeue": True}, {"requeue": False}],
}
PLAIN = {"slots": SLOTS, "problems": (), "priority": "high", "activity": "busy", "manifest": "manifest.json"}


def offers(job: Job) -> Iterator[Entry]:
    for kind in lifecycle.TRANSITIONS:
        for variant in VARIANTS.get(kind, [{}]):
            is_latest = job.stage is Stage.PLACED or (kind is health.RunBlamed and job.runs)
            run = job.run.number if is_latest else job.next_run
            given = COMMON | PLAIN | variant | {"run": run, "updates": job.updates, "update": job.updates + 1}
            event = kind.model_construct(**{name: given[name] for name in given.keys() & kind.model_fields})
            yield from (Entry(event, writer, 0, str(len(job.applied))) for writer in kind.writers)


def fates(job: Job, entry: Entry) -> list[lifecycle.Fate | None]:
    """The rules can put a failure in doubt, by what they know of its node."""
    has_failed = isinstance(entry.event, runs.Exited) and entry.event.ending == "failed" and not job.run.stop
    return [None, lifecycle.Fate(None, is_in_doubt=True)] if has_failed else [None]


def condition(job: Job) -> object:
    """Jobs that agree in this have the same future."""
    stop = job.run.stop if job.stage is Stage.PLACED else None
    held, stopping = bool(job.hold), stop and stop.requeue
    past = min(len(job.runs), 2), job.is_in_doubt, bool(job.keep)
    return job.stage, job.phase, job.outcome, job.cancel_requested, held, stopping, past


def explore(first: Job) -> Iterator[tuple[Job, str, Job]]:
    """Each step that takes effect: the job before, the event's kind, the job after."""
    seen, frontier = {condition(first)}, [first]
    while frontier:
        job = frontier.pop(0)
        for entry in offers(job):
            for fate in fates(job, entry) if lifecycle.is_legal(job, entry) else ():
                lifecycle.advance(after := copy.deepcopy(job), entry, fate=fate)
                yield job, entry.event.kind, after
                if condition(after) not in seen:
                    seen.add(condition(after))
                    frontier.append(after)


def page() -> str:
    submitted = jobs.Submitted(job="job", team="team")
    first = lifecycle.begin(submitted, Entry(submitted, "gateway", 0, "first"))
    moves, phases = defaultdict(set), defaultdict(set)
    for before, kind, after in explore(first):
        moves[before.stage, after.stage].add(kind)
        phases[before.stage].add(before.phase.value)
    if missing := {kind.kind for kind in lifecycle.TRANSITIONS}.difference(*moves.values()):
        sys.exit(f"{', '.join(sorted(missing))} never took effect: give it fields in {__file__}.")
    arrows = [f"    [*] --> {first.stage.name.lower()}: {submitted.kind}"] + [
        f"    {start.name.lower()} --> {end.name.lower()}: {'<br>'.join(sorted(moves[start, end]))}"
        for start in Stage
        for end in Stage
        if start is not end and (start, end) in moves
    ]
    rows = [
        f"| `{stage.name.lower()}` | {lifecycle.WAITS_FOR[stage]} | {_listed(phases[stage])} "
        f"| {_listed(moves[stage, stage])} |"
        for stage in Stage
    ]
    return TEXT.format(arrows="\n".join(arrows), rows="\n".join(rows))


def _listed(names: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the page is stale")
    options, text = parser.parse_args(), page()
    if not options.check:
        PAGE.write_text(text, "utf-8")
    elif not PAGE.exists() or PAGE.read_text("utf-8") != text:
        sys.exit(f"{PAGE} is stale: run `make schemas`.")


if __name__ == "__main__":
    main()
