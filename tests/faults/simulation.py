"""Deterministic simulation: `python -m tests.faults.simulation --seeds 10000`, or `--seed N` for one."""

import argparse
import gc
import os
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from rich.progress import track

from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.policy.permissions import never_allowed
from fabric_jobs.state import State
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.jobs import Submitted
from tests.faults import faults, releases, story
from tests.faults.invariants import require
from tests.faults.world import World

JOBS = 14
FAULTS = 12
STORM_S = 20
PATIENCE_S = 900
AFTERMATH_S = 10
"""For what is still on its way when all seems to be at rest."""


def simulate(world):
    """Run one world to its end, and raise at the first broken rule. Gives a count of what happened."""
    random, scheduler, checker = world.random, world.scheduler, world.checker
    with world.running():
        for name, (team, spec) in _possible_jobs(world).items():
            request = spec.model_dump(mode="json", exclude_defaults=True)
            scheduler.at(
                int(name[1:]) * STORM_S / JOBS / 2,
                world.users.ask,
                Submitted(job=name, team=team, request=request),
            )
        if random.random() < 0.7:  # the others are still on the rules of 0.1.0
            scheduler.at(random.uniform(0, 3), world.users.ask, UpgradeFinished(rules=releases.THIS))
        # Each seed has its own few kinds of fault, which then meet each other often.
        kinds = random.sample(faults.FAULTS, random.randint(2, len(faults.FAULTS)))
        for fault in random.choices(kinds, k=FAULTS):
            scheduler.at(random.uniform(0, STORM_S), fault, world)
            checker.seen[f"fault {fault.__name__}"] += 1
        world.broker.trouble = random.choice([0.001, 0.02, 0.1])
        scheduler.run_until(STORM_S)

        for instance in world.instances:
            instance.on_next_write = instance.process.countdown = None
        world.broker.trouble = 0
        scheduler.run_until(STORM_S + faults.LONGEST_S + 2)
        faults.tidy_up(world)
        scheduler.run_until(PATIENCE_S, lambda: _is_at_rest(world))
        scheduler.run_until(scheduler.now_s + AFTERMATH_S)
        scheduler.run_until(PATIENCE_S, lambda: _is_at_rest(world))  # a probe may have come due
        states = {instance.process.name: instance.state for instance in world.instances}
        checker.at_rest(world.users.acknowledged, states)
        require(scheduler.now_s < PATIENCE_S, "every service catches up with the log")
    return checker.seen


def _possible_jobs(world):
    """Those that can run without an operator's help, even if each slice takes a whole GPU."""
    config, idle, jobs = story.config_of(world.file), State().ledger, {}
    for node in world.machines.nodes.values():
        idle.report(node)
    fleet_milli = 1000 * sum(len(node.gpus) for node in world.machines.nodes.values())
    while len(jobs) < JOBS:
        name = f"j{len(jobs)}"
        team, spec = story.job(world.random, name, jobs)
        whole = spec.claim.model_copy(update={"gpu_milli": spec.claim.gpu_count * 1000})
        promised = sum(each.guaranteed.gpu_milli for name, each in config.teams.items() if name != team)
        is_allowed = not never_allowed(config, team, spec.model_copy(update={"claim": whole}), None)
        has_room = spec.preemptible or whole.gpu_milli * spec.replicas <= fleet_milli - promised
        if is_allowed and has_room and fits_when_idle(idle, spec, ()):
            jobs[name] = team, spec
    return jobs


def _is_at_rest(world):
    state = world.checker.state
    is_busy = state.jobs or state.health.spares or state.machines.live or world.users.unanswered
    return not is_busy and all(each.state.sequence == len(world.broker.log) for each in world.instances)


def attempt(seed):
    try:
        return seed, simulate(World(seed)), None
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        return seed, Counter(), f"{type(error).__name__}: {error}"


def _replay(seed):
    world = World(seed)
    try:
        simulate(world)
    except Exception:
        for stored in world.broker.log:
            print(stored.payload.decode())
        traceback.print_exc()
        sys.exit(1)
    print(f"seed {seed} passes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--seed", type=int, help="replay this one, and print its log if it fails")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--stop-early", action="store_true", help="stop at the first failure")
    options = parser.parse_args()
    if options.seed is not None:
        return _replay(options.seed)
    seen, failures = Counter(), 0
    with ProcessPoolExecutor(options.workers, initializer=gc.set_threshold, initargs=(50_000,)) as pool:
        results = pool.map(attempt, range(options.first, options.first + options.seeds), chunksize=5)
        for seed, counts, failure in track(
            results, "Simulating", options.seeds, disable=not sys.stdout.isatty()
        ):
            seen += counts
            if failure:
                failures += 1
                print(f"--seed {seed}: {failure[:400]}", flush=True)
                if options.stop_early:
                    pool.shutdown(cancel_futures=True)
                    sys.exit(1)
    print(", ".join(f"{count:,} {name}" for name, count in sorted(seen.items())))
    print(f"{options.seeds - failures:,} of {options.seeds:,} seeds pass")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
