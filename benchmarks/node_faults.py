"""A year of real node faults under a gang of 128 nodes and a full queue, with the features on and off.

    python -m benchmarks.node_faults TRACE.csv [--seed 1] [--days 348]

TRACE has `start_s,end_s,server,class`. Its servers are shuffled onto 400 nodes of 8 GPUs, and faults of the
classes GPU and NIC are silent. With the features off a silent node eats thousands of jobs a day, and the
year would take many hours, so that run stops after `--most-events`. Its failures can only grow from there.
"""

import argparse
import csv
import itertools
import math
import random
import sys
from functools import partial
from pathlib import Path

from benchmarks.figures import Figure
from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.simulator.faults import Fault, Outages
from fabric_jobs.simulator.system import Simulation
from fabric_schemas.events.runs import Placed
from fabric_schemas.files.config import validate_config
from fabric_schemas.units import DAY_MS, HOUR_MS, MINUTE_MS
from tests.support.builders import node, spec

NODES, GANG_NODES, TEAMS, QUEUED = 400, 128, 8, 16
GPUS = (1, 1, 2, 4, 8, 8)
CHECK = {"command": "dcgmi diag --run 2"}
SETTINGS = {
    "on": {"check": CHECK, "spares": 2},
    "off": {"retry_elsewhere": False, "quarantine": False, "keep_gangs_for": "0s"},
    "no-spares": {"check": CHECK},
    "defaults": {},
}


def read_trace(path, seed):
    names = [f"n{number}" for number in range(NODES)]
    random.Random(seed).shuffle(names)
    with path.open() as file:
        return [
            Fault(
                names[int(row["server"])],
                int(row["start_s"]) * 1000,
                int(row["end_s"]) * 1000,
                "silent" if row["class"] in ("GPU", "NIC") else "down",
            )
            for row in csv.DictReader(file)
        ]


def simulate(faults, settings, seed, days, own_faults=0.0, most_events=math.inf):
    chance, numbers, simulation = random.Random(seed), itertools.count(), Simulation(may_grow=False)
    teams = {name: {} for name in ("pretraining", *(f"team{number}" for number in range(TEAMS)))}
    config = validate_config({"pools": [{"name": "a100"}], "teams": teams, "health": SETTINGS[settings]})
    simulation.open(config, [node(f"n{number}", gpus=8) for number in range(NODES)])
    outages = Outages(simulation, faults)

    def submit():
        """Half of the jobs that fail by themselves do so in their first minutes, as after a typo."""
        work_ms = min(round(chance.lognormvariate(0, 1.3) * 12 * HOUR_MS), 14 * DAY_MS)
        fails = chance.random() < own_faults
        ends_ms = chance.randrange(1000, 3 * MINUTE_MS) if fails and chance.random() < 0.5 else work_ms
        job = spec(
            f"{round(work_ms * chance.uniform(1, 4)) + 3 * MINUTE_MS}ms", gpu=chance.choice(GPUS), retries=1
        )
        team = f"team{chance.randrange(TEAMS)}"
        simulation.arrive(f"j{next(numbers)}", team, job, Behaviour(ends_ms, exit_code=int(fails)))

    def keep_queue_full(entry):
        if type(entry.event) is Placed and entry.event.run == 1 and entry.event.job.startswith("j"):
            simulation.soon(submit)

    every_ms = 30 * MINUTE_MS
    gang = spec("400d", gpu=8, replicas=GANG_NODES, retries=100, checkpoint_interval_ms=every_ms)
    simulation.arrive("gang", "pretraining", gang, Behaviour(399 * DAY_MS, every_ms))
    simulation.settle()
    simulation.observers.append(keep_queue_full)
    for _ in range(QUEUED):
        submit()
    while simulation.now_ms < days * DAY_MS and simulation.state.sequence < most_events:
        simulation.run_until(simulation.now_ms + HOUR_MS)
    return outages.figures(), simulation.now_ms / DAY_MS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.node_faults", description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=348)
    parser.add_argument("--most-events", type=int, default=60_000)
    parser.add_argument("--settings", choices=SETTINGS, default="on", help="to set beside `off`")
    options = parser.parse_args()
    run = partial(simulate, read_trace(options.trace, options.seed), seed=options.seed, days=options.days)
    (on, _), (careless, _) = run(options.settings), run(options.settings, own_faults=0.2)
    off, off_days = run("off", most_events=options.most_events)
    figures = [
        Figure("the run with the features off covers", off_days, "days"),
        Figure("the gang's time that is progress", 100 * on.largest_job_goodput, "%", at_least=97),
        Figure("  with the features off", 100 * off.largest_job_goodput, "%"),
        Figure("held idle for it, of the fleet's time", 100 * on.held_idle_for_gangs, "%", under=1.5),
        Figure("other jobs that end as failed", on.failed_jobs, "jobs", under=off.failed_jobs / 20),
        Figure("  with the features off", off.failed_jobs, "jobs"),
        Figure("runs started on a silent node, median", on.runs_started_on_silent_node, "runs", under=4.5),
        Figure("  with the features off", off.runs_started_on_silent_node, "runs"),
        Figure(
            "healthy nodes' time in quarantine, if a fifth of jobs fail",
            100 * careless.healthy_time_in_quarantine,
            "%",
            under=0.2,
        ),
    ]
    print(*figures, sep="\n")
    return int(any(figure.met is False for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
