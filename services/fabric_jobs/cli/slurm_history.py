"""`fabctl simulate` on a Slurm cluster's history: the waits that happened, beside Fabric's."""

from collections.abc import Mapping
from itertools import accumulate

from fabric_jobs.cli.output import print_table, say
from fabric_jobs.cli.wording import count
from fabric_jobs.simulator import figures
from fabric_jobs.simulator.figures import Schedule, rough_duration
from fabric_jobs.simulator.sacct import History
from fabric_schemas.units import SECOND_MS

UNDER_SLURM = "under Slurm"
_GROUPINGS = {"team": figures.waits_by_team, "size": figures.waits_by_size}


def caveats(history: History, simulated: Schedule) -> list[str]:
    """What a reader must know before trusting the comparison."""
    said = {
        "left out, having never started": history.never_started,
        "still running, and taken to end at the time of the export": history.still_running,
        "without a time limit, and given the longest run time among them as one": history.without_limit,
        "not started by Fabric, and so not among its waits": sum(not job.runs for job in simulated.jobs),
    }
    held, gpus = history.most_gpus_held, max(accumulate(change for _, change in simulated.fleet), default=0)
    return [
        *(f"{count(jobs, 'job')} {what}." for what, jobs in said.items() if jobs),
        f"Slurm's jobs held up to {count(held, 'GPU')} at once, and the simulated fleet has {gpus:,}.",
    ]


def waits_as_data(schedule: Schedule) -> dict[str, object]:
    return {
        f"by_{by}": {
            group: {
                "jobs": waits.jobs,
                "mean_wait_s": waits.mean_ms / SECOND_MS,
                "p95_wait_s": waits.p95_ms / SECOND_MS,
            }
            for group, waits in waits_of(schedule).items()
        }
        for by, waits_of in _GROUPINGS.items()
    }


def print_waits(schedules: Mapping[str, Schedule]) -> None:
    measures = [f">{measure}, {name}" for measure in ("mean", "95th percentile") for name in schedules]
    for by, waits_of in _GROUPINGS.items():
        sides = [waits_of(schedule) for schedule in schedules.values()]
        rows = []
        for group, waits in sides[0].items():
            found = [side.get(group) for side in sides]
            means = (rough_duration(each.mean_ms) if each else None for each in found)
            tails = (rough_duration(each.p95_ms) if each else None for each in found)
            rows.append([group, f"{waits.jobs:,}", *means, *tails])
        say()
        print_table([by, ">jobs", *measures], rows)
