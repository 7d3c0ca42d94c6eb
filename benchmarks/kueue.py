"""The two workloads of Kueue's scheduler performance test, live on the instant back end, against 0.1.0."""

import asyncio
import itertools
import math
import time
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks import baseline
from benchmarks.driver import IN_FLIGHT, driving
from benchmarks.figures import scaled
from benchmarks.meters import CpuMeter, processes
from tests.support.releases import FIRST_RELEASE, THIS_RELEASE
from tests.support.system import System

GUARANTEED_CORES, MOST_CORES = 20, 120


class Stream(NamedTuple):
    """What each team submits in one class."""

    priority: str
    cores: int
    jobs: int
    every_s: float
    runs_s: float


class Workload(NamedTuple):
    departments: int
    teams_in_each: int
    streams: tuple[Stream, ...]
    times_as_fast: float
    enough_a_second: float = math.inf
    """Where the arrivals and the run times allow little more, this does too."""


WORKLOADS = {
    "baseline": Workload(
        5,
        6,
        (Stream("low", 1, 350, 0.1, 0.2), Stream("normal", 5, 100, 0.5, 0.5), Stream("high", 20, 50, 1.2, 1)),
        2.5,
        15_000 / 80,
    ),
    "large": Workload(
        10,
        100,
        (
            Stream("low", 1, 35, 0.06, 0.15),
            Stream("normal", 5, 11, 0.3, 0.35),
            Stream("high", 20, 4, 0.7, 0.7),
        ),
        4,
    ),
}


async def measure(folder, scale):
    for name, workload in WORKLOADS.items():
        costs = {}
        rates = await baseline.by_turns(folder / name, 1, partial(rate, workload, scale, costs))
        for figure in baseline.compared(f"Kueue's {name} workload", "jobs a second", *rates):
            yield figure
        enough = workload.enough_a_second / rates[1][0]
        yield baseline.ratio(*rates, at_least=min(workload.times_as_fast, enough))
        yield costs.pop(THIS_RELEASE)
        yield replace(costs.popitem()[1], name=f"the same at commit {FIRST_RELEASE}")


async def rate(workload, scale, costs, folder, release):
    config = operators_file(workload)
    jobs = arrivals(workload, config["teams"], scale)
    env = {"executor": {"FABRIC_BACKEND": "instant"}}
    async with driving(System(folder, config, env=env, release=release, users_by=release)) as driver:
        began, meter = time.monotonic(), CpuMeter(processes(driver.system))
        for at_s, together in itertools.groupby(jobs, key=lambda pair: pair[0]):
            await asyncio.sleep(began + at_s - time.monotonic())
            while batch := [job for _, job in itertools.islice(together, IN_FLIGHT)]:
                await driver.submit(batch)
        await driver.until(lambda: driver.outcomes.total() >= len(jobs))
        if set(driver.outcomes) != {"succeeded"}:
            raise RuntimeError(f"not every job succeeded: {driver.outcomes}")
        costs[release] = meter.per(len(jobs), "job")
        return len(jobs) / (driver.last_end - began)


def operators_file(workload):
    """Kueue's test has quotas and no nodes, so the fleet is twice the guarantees."""
    cores = {"cpu": workload.teams_in_each * GUARANTEED_CORES}
    departments = {
        f"d{number}": {"guaranteed": cores, "limit": cores} for number in range(workload.departments)
    }
    team = {"guaranteed": {"cpu": GUARANTEED_CORES}, "limit": {"cpu": MOST_CORES}}
    teams = {
        f"{department}-t{number}": team | {"department": department}
        for department in departments
        for number in range(workload.teams_in_each)
    }
    machine = {"cpu": 6 * GUARANTEED_CORES, "memory": "1Ti", "disk": "4Ti"}
    pools = [{"name": "cpu", "nodes": len(teams) // 3, "machine": machine}]
    return {"pools": pools, "departments": departments, "teams": teams, "policy": {"min_run": "0s"}}


def arrivals(workload, teams, scale):
    """Each job with its time, in order."""
    jobs = [
        (
            round(number * stream.every_s, 3),
            {
                "command": ["sleep", str(stream.runs_s)],
                "resources": {"cpu": stream.cores, "memory": "1Gi"},
                "team": team,
                "priority": stream.priority,
                "preemptible": True,
                "timeout": "1m",
            },
        )
        for stream in workload.streams
        for number in range(scaled(stream.jobs, scale))
        for team in teams
    ]
    return sorted(jobs, key=lambda pair: pair[0])
