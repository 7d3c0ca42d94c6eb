"""What a schedule comes to: waits by size and team, and allocation over time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from fabric_jobs.simulator.faults import FaultFigures
from fabric_jobs.simulator.tables import RunRow
from fabric_schemas.units import HOUR_MS, MINUTE_MS, SECOND_MS, format_duration

SIZES = (
    (0, "no GPU"),
    (999, "slice"),
    (1000, "1 GPU"),
    (4000, "2 to 4 GPUs"),
    (8000, "5 to 8 GPUs"),
    (32_000, "9 to 32 GPUs"),
)
LARGEST = "over 32 GPUs"


@dataclass(frozen=True, slots=True)
class JobResult:
    name: str
    team: str
    gpu_milli: int
    """Over all replicas."""
    submit_ms: int
    waited_ms: int
    """All the time in which it held no compute, before and between its runs."""
    runs: int
    unstarted_because: str | None
    """The reason's code, for a job that never ran."""


@dataclass(frozen=True, slots=True)
class Schedule:
    jobs: Sequence[JobResult]
    runs: Sequence[RunRow]
    fleet: Sequence[tuple[int, int]]
    """Each time at which the number of GPUs changed, and the change."""
    machine_usd: float = 0.0
    faults: FaultFigures | None = None


@dataclass(frozen=True, slots=True)
class Waits:
    jobs: int
    mean_ms: int
    median_ms: int
    p95_ms: int
    longest_ms: int

    @classmethod
    def of(cls, jobs: Sequence[JobResult]) -> "Waits":
        waits = [job.waited_ms for job in jobs] or [0]
        median, p95 = np.percentile(waits, [50, 95])
        return cls(len(jobs), round(fmean(waits)), round(median), round(p95), max(waits))


@dataclass(frozen=True, slots=True)
class Totals:
    jobs: int
    never_started: dict[str, int]
    """By the code of the last reason."""
    mean_wait_s: float
    p95_wait_s: float
    longest_wait_s: float
    preemptions: int
    gpu_time_allocated: float
    """As a share of the GPU time that existed."""
    machines_usd: float
    faults: FaultFigures | None = None


def totals(schedule: Schedule) -> Totals:
    waits = Waits.of([job for job in schedule.jobs if job.runs])
    return Totals(
        len(schedule.jobs),
        dict(Counter(job.unstarted_because for job in schedule.jobs if job.unstarted_because).most_common()),
        waits.mean_ms / SECOND_MS,
        waits.p95_ms / SECOND_MS,
        waits.longest_ms / SECOND_MS,
        sum(run.outcome == "preempted" and not run.replica for run in schedule.runs),
        round(allocated_share(schedule), 4),
        round(schedule.machine_usd, 2),
        schedule.faults,
    )


def side_by_side(schedules: Iterable[Schedule]) -> list[list[str]]:
    """The headline figures, worded for a person: a row for each, with a column for each schedule."""
    every = [totals(schedule) for schedule in schedules]
    codes = dict.fromkeys(code for each in every for code in each.never_started)
    rows = [
        ["jobs", *(f"{each.jobs:,}" for each in every)],
        *(
            [f"never started ({code})", *(f"{each.never_started.get(code, 0):,}" for each in every)]
            for code in codes
        ),
        ["mean wait", *(rough_duration(each.mean_wait_s * SECOND_MS) for each in every)],
        ["95th percentile wait", *(rough_duration(each.p95_wait_s * SECOND_MS) for each in every)],
        ["longest wait", *(rough_duration(each.longest_wait_s * SECOND_MS) for each in every)],
        ["preemptions", *(f"{each.preemptions:,}" for each in every)],
        ["GPU time allocated", *(f"{each.gpu_time_allocated:.1%}" for each in every)],
    ]
    if any(each.machines_usd for each in every):
        rows.append(["machines bought", *(f"${each.machines_usd:,.2f}" for each in every)])
    if costs := [each.faults for each in every if each.faults]:
        rows += [
            ["jobs that failed", *(f"{each.failed_jobs:,}" for each in costs)],
            ["goodput of the largest job", *(f"{each.largest_job_goodput:.1%}" for each in costs)],
            ["held idle for gangs", *(f"{each.held_idle_for_gangs:.2%}" for each in costs)],
            [
                "runs started on a silent node, median",
                *(f"{each.runs_started_on_silent_node:g}" for each in costs),
            ],
            [
                "healthy nodes' time in quarantine",
                *(f"{each.healthy_time_in_quarantine:.2%}" for each in costs),
            ],
        ]
    return rows


def rough_duration(duration_ms: float) -> str:
    step_ms = MINUTE_MS if duration_ms >= HOUR_MS else SECOND_MS
    return format_duration(round(duration_ms / step_ms) * step_ms)


def waits_by_size(schedule: Schedule) -> dict[str, Waits]:
    groups = _grouped(
        schedule, lambda job: next((name for most, name in SIZES if job.gpu_milli <= most), LARGEST)
    )
    return {name: groups[name] for name in (*(name for _, name in SIZES), LARGEST) if name in groups}


def waits_by_team(schedule: Schedule) -> dict[str, Waits]:
    return dict(sorted(_grouped(schedule, lambda job: job.team).items()))


def _grouped(schedule: Schedule, group_of: Callable[[JobResult], str]) -> dict[str, Waits]:
    groups: dict[str, list[JobResult]] = defaultdict(list)
    for job in schedule.jobs:
        if job.runs:
            groups[group_of(job)].append(job)
    return {name: Waits.of(jobs) for name, jobs in groups.items()}


def span_ms(schedule: Schedule) -> tuple[int, int]:
    """From the first submission to the end of the last run."""
    start = min((job.submit_ms for job in schedule.jobs), default=0)
    return start, max(start + 1, max((run.end_ms for run in schedule.runs), default=0))


def gpus_held(schedule: Schedule, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean number of GPUs held between each pair of edges."""
    gpus = {job.name: job.gpu_milli / 1000 for job in schedule.jobs}
    firsts = [run for run in schedule.runs if run.replica == 0]
    changes = [(run.start_ms, gpus[run.job]) for run in firsts] + [
        (run.end_ms, -gpus[run.job]) for run in firsts
    ]
    return mean_levels(changes, edges)


def gpus_waiting(schedule: Schedule, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean number of GPUs asked for by jobs that were waiting for a run."""
    jobs = {job.name: job for job in schedule.jobs}
    since = {job.name: job.submit_ms for job in schedule.jobs}
    changes: list[tuple[int, float]] = []
    for run in schedule.runs:
        if run.replica == 0:
            gpus = jobs[run.job].gpu_milli / 1000
            changes += [(since[run.job], gpus), (run.start_ms, -gpus)]
            since[run.job] = run.end_ms
    return mean_levels(changes, edges)


def mean_levels(changes: Sequence[tuple[int, float]], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Average a step function exactly, so that short runs count however coarse the plot."""
    times, steps = np.array(sorted([(edges[0], 0.0), *changes, (edges[-1], 0.0)]), dtype=np.float64).T
    area = np.concatenate([[0.0], np.cumsum(np.cumsum(steps)[:-1] * np.diff(times))])
    return np.asarray(np.diff(np.interp(edges, times, area)) / np.diff(edges))


def allocated_share(schedule: Schedule) -> float:
    """GPU time held, as a share of the GPU time that existed."""
    edges = np.array(span_ms(schedule), dtype=np.float64)
    existing = float(mean_levels(schedule.fleet, edges)[0])
    return float(gpus_held(schedule, edges)[0]) / existing if existing else 0.0
