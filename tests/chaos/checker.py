"""Compares what was acknowledged, what really ran, and what was published.

It imports nothing of Fabric's: it reads the raw log, the jobs' own record, and the results as plain bytes.
"""

import hashlib
import itertools
import json
from collections import defaultdict
from dataclasses import dataclass


@dataclass
class Process:
    """One replica of one run, as it saw itself. One that was stopped has no end."""

    job: str
    run: int
    replica: int
    gpus: tuple[str, ...]
    start_ns: int
    end_ns: int | None = None


def read_witness(text):
    processes, latest = [], {}
    for line in text.splitlines():
        what, job, run, replica, node, gpus, time_ns = line.split(" ")
        if what == "start":
            cards = tuple(f"{node}/{gpu}" for gpu in gpus.split(","))
            processes.append(Process(job, int(run), int(replica), cards, int(time_ns)))
            latest[job, run, replica] = processes[-1]
        else:
            latest[job, run, replica].end_ns = int(time_ns)
    return processes


def violations(acknowledged, events, processes, read_result, limits):
    """`acknowledged` maps job ids to orders. `read_result(job, path)` gives bytes, or None."""
    endings, submitted, ran, lost = defaultdict(set), set(), defaultdict(list), defaultdict(set)
    for event in events:
        if event["type"] == "fabric.job.ended.v1":
            endings[event["subject"]].add(event["data"]["outcome"])
        elif event["type"] == "fabric.job.submitted.v1":
            submitted.add(event["subject"])
        elif event["type"] == "fabric.run.exited.v1" and event["data"]["ending"] == "lost":
            lost[event["subject"]].add(event["data"]["run"])
    for process in processes:
        ran[process.job].append(process)

    for job in sorted((submitted | set(ran)) - set(acknowledged)):
        yield f"{job} exists, but nobody was told its id"
    for job, order in acknowledged.items():
        found = [
            *_ending(order, job in submitted, endings[job]),
            *_runs(order, ran[job], lost[job], endings[job]),
        ]
        if endings[job] == {"succeeded"}:
            found += _results(job, order, ran[job], read_result)
        yield from (f"{job} ({order.key}) {problem}" for problem in found)
    known = [process for process in processes if process.job in acknowledged]
    yield from _overcommitted(known, lambda process: process.gpus, lambda _: 1)
    yield from _overcommitted(known, lambda p: [acknowledged[p.job].team] * len(p.gpus), limits.get)


def _ending(order, is_logged, outcomes):
    due = {"failed" if order.status else "succeeded"} | ({"cancelled"} if order.cancelled else set())
    if not is_logged:
        yield "was acknowledged, and is not in the log"
    elif not outcomes:
        yield "never ended"
    elif len(outcomes) > 1 or not outcomes <= due:
        yield f"ended {' and '.join(sorted(outcomes))}, not {' or '.join(sorted(due))}"


def _runs(order, processes, lost, outcomes):
    starts = [(process.run, process.replica) for process in processes]
    if len(starts) != len(set(starts)):
        yield f"started one run twice: {sorted(starts)}"
    # Nothing here is preempted, and no node is lost.
    runs = {process.run for process in processes}
    # A job fails by its run's number, so a run that a full disk kept from starting is one failure fewer.
    # One that always fails spends its retries all the same.
    due = 1 + len(set(range(1, 1 + order.failures)) - (set() if order.status else lost - runs))
    if len(runs) > due:
        yield f"ran more than once, beyond its {order.failures} retries: {sorted(starts)}"
    elif outcomes and "cancelled" not in outcomes and len(runs) < due:
        yield f"ran {len(runs)} times, not {due}"
    finished = {process.replica for process in processes if process.end_ns and process.run > order.failures}
    if outcomes == {"succeeded"} and len(finished) != order.replicas:
        yield f"succeeded, but {len(finished)} of its {order.replicas} replicas finished"
    if any(len(process.gpus) != order.gpus for process in processes):
        yield f"did not get {order.gpus} GPUs for each replica"


def _results(job, order, processes, read_result):
    if (manifest := read_result(job, "manifest.json")) is None:
        yield "succeeded without a manifest"
        return
    files = json.loads(manifest)["files"]
    if not files:
        yield "published nothing"
    written = {
        f"{job} {process.run}".encode()
        for process in processes
        if process.end_ns and process.run > order.failures
    }
    for file in files:
        content = read_result(job, file["path"])
        if content not in written or hashlib.sha256(content).hexdigest() != file["sha256"]:
            yield f"published {content!r} as {file['path']}: not what it wrote, or what its manifest says"


def _overcommitted(processes, holdings, limit_of):
    """Sweep through time. A process with no end is known to have been there only as it started."""
    changes = sorted(
        (time_ns, step, process.job, thing)
        for process in processes
        for thing in holdings(process)
        for time_ns, step in ((process.start_ns, 1), (process.end_ns or process.start_ns + 1, -1))
    )
    holders = defaultdict(list)
    for _, step, job, thing in changes:
        if step < 0:
            holders[thing].remove(job)
            continue
        holders[thing].append(job)
        if len(holders[thing]) > limit_of(thing):
            jobs = sorted(set(holders[thing]))
            yield f"{thing} had {len(holders[thing])} holders, over its {limit_of(thing)}: {jobs}"


def gaps(job, timeline):
    """A timeline, as the API gives it, must tile the job's life."""
    for before, after in itertools.pairwise(timeline):
        if before["end"] != after["start"]:
            yield f"{job} has a gap or overlap between {before['phase']} and {after['phase']}"
