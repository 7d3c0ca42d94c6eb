"""The CPU of `fabctl simulate` with estimates, against 0.1.0.

`python -m benchmarks.simulating DIR...` compares the two on any folders with a nodes.csv and a jobs.csv.
"""

import csv
import random
import sys
from pathlib import Path

from benchmarks.figures import Figure, scaled
from tests.support.releases import FIRST_RELEASE, THIS_RELEASE, released

HOUR_S, WEEK_S = 3600, 7 * 86400
SIMULATE = """
import gc, pathlib, sys, time
from fabric_jobs.simulator import tables, workload
from fabric_schemas.config import Config
folder, config = pathlib.Path(sys.argv[1]), Config()
nodes = tables.read_nodes(folder / "nodes.csv")
jobs = tables.read_jobs(folder / "jobs.csv", config.policy.classes)
gc.set_threshold(100_000, 50, 100)  # as the command does, in both releases
began = time.process_time()
workload.simulate(config, nodes, jobs, estimates=[])
print(1000 * (time.process_time() - began) / len(jobs))
"""


async def measure(folder, scale):
    for name, nodes, jobs, times in (
        ("default timeouts", 68, default_timeouts(scaled(10_000, scale, least=50)), 3),
        ("gangs of up to 549 nodes", 549, wide_gangs(scaled(1000, scale, least=20)), 4),
    ):
        write(folder / name, nodes, jobs)
        yield compared(folder / name, times)


def compared(folder, at_least=None):
    ours, theirs = (float(each.python(SIMULATE, folder)) for each in (THIS_RELEASE, released(FIRST_RELEASE)))
    detail = f"{ours:.1f} ms a job against {theirs:.1f} ms"
    return Figure(
        f"{folder.name}, speed over 0.1.0's", theirs / ours, "times", at_least=at_least, detail=detail
    )


def default_timeouts(count):
    """Sixty users keep a week's timeout for runs of seconds to days, and offer more than the fleet can do."""
    draw, submit_s = random.Random(1), 0.0
    medians_s = [60 * 2 ** draw.uniform(0, 8) for _ in range(60)]
    for _ in range(count):
        submit_s += draw.expovariate(1 / 100)
        user, [gpus] = draw.randrange(60), draw.choices((1, 2, 4, 8, 16, 32, 64), (45, 8, 12, 20, 8, 5, 2))
        runtime_s = min(WEEK_S, medians_s[user] * draw.lognormvariate(0, 1.5))
        yield user, submit_s, runtime_s, WEEK_S, -(-gpus // 8), min(gpus, 8)


def wide_gangs(count):
    """As on a supercomputer: whole nodes, and timeouts of up to a day."""
    draw, submit_s = random.Random(1), 0.0
    for _ in range(count):
        submit_s += draw.expovariate(1 / 1600)
        [replicas] = draw.choices((1, 2, 16, 32, 64, 128, 256, 549), (20, 8, 35, 14, 12, 7, 3, 1))
        timeout_s = HOUR_S * (draw.choice((1, 3, 6, 12, 24)) if replicas > 2 else 1)
        yield draw.randrange(40), submit_s, timeout_s * draw.random(), timeout_s, replicas, 8


def write(folder, nodes, jobs):
    tables = {
        "nodes.csv": [
            ("node", "cpu_milli", "memory_mib", "gpus", "gpu_model"),
            *((f"n{number:03}", 64_000, 512 * 1024, 8, "V100") for number in range(nodes)),
        ],
        "jobs.csv": [
            (
                "job",
                "team",
                "submit_s",
                "runtime_s",
                "timeout_s",
                "replicas",
                "gpu_milli",
                "cpu_milli",
                "memory_mib",
            ),
            *(
                (f"j{number}", f"u{user}", *map(int, numbers), 1000 * gpus, 4000 * gpus, 32_768 * gpus)
                for number, (user, *numbers, gpus) in enumerate(jobs)
            ),
        ],
    }
    folder.mkdir()
    for name, rows in tables.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(compared(Path(each)))
