"""What must hold for any workload."""

import random
from itertools import count

import pytest

from fabric_schemas.claim import Topology
from fabric_schemas.events.runs import Placed
from fabric_schemas.records import Stage
from tests.support.builders import node
from tests.support.simulation import Scenario, ms


@pytest.mark.parametrize("seed", range(25))
def test_no_limit_is_passed_no_guaranteed_run_is_preempted_and_every_job_ends(seed):
    rng = random.Random(seed)
    limits = {team: rng.randint(8, 16) for team in ("a", "b", "c")}
    teams = {
        team: {"guaranteed": {"gpu": rng.randint(0, 4)}, "limit": {"gpu": limit}, "department": "all"}
        for team, limit in limits.items()
    }
    config = {"teams": teams, "departments": {"all": {"limit": {"gpu": 18}}}}
    fleet = Scenario(*(node(f"n{index}", gpus=4) for index in range(5)), config=config)

    def check_limits(entry):
        if isinstance(entry.event, Placed):
            held = dict.fromkeys(limits, 0)
            for job in fleet.state.in_stage[Stage.PLACED].values():
                held[job.team] += sum(len(slot.devices) for slot in job.run.slots)
            assert all(held[team] <= limits[team] for team in held)
            assert sum(held.values()) <= 18

    fleet.observers.append(check_limits)
    for index in range(80):
        timeout_ms = ms(rng.choice(["10m", "1h", "6h"]))
        fleet.submit(
            f"j{index}",
            rng.choice("abc"),
            at=rng.randrange(ms("8h")),
            gpu=rng.choice([1, 1, 2, 4]),
            replicas=rng.choice([1, 1, 1, 2]),
            topology=Topology(one_per_node=True) if index % 2 else None,
            priority=rng.choice(["low", "normal", "high"]),
            preemptible=rng.random() < 0.5,
            timeout=f"{timeout_ms}ms",
            runtime=rng.randint(1, timeout_ms),
            stop=rng.choice([0, "20s"]),
        )
    fleet.run()

    assert {job.outcome for job in fleet.jobs.values()} == {"succeeded"}
    for job in fleet.jobs.values():
        assert job.preemptions <= 5
        for run in job.runs if job.spec.topology else ():
            assert len({slot.node for slot in run.slots}) == job.spec.replicas
        for run in filter(lambda run: run.stop, job.runs):
            assert job.spec.preemptible
            assert not run.guaranteed or run.stop.reason.team == job.team


def keep_busy(fleet, team, waiting, vary=lambda _: {}, **job):
    """Submit another whenever one of the team's jobs starts. `vary` gives the nth job its own fields."""
    numbers = count()

    def submit():
        number = next(numbers)
        fleet.submit(f"{team}{number}", team, **job | vary(number))

    def replace(entry):
        if isinstance(entry.event, Placed) and entry.event.job.startswith(team):
            fleet.at(fleet.now_ms + 1, submit)

    fleet.observers.append(replace)
    for _ in range(waiting):
        submit()


@pytest.mark.parametrize("seed", range(6))
def test_every_job_starts_under_endless_arrivals(seed):
    rng = random.Random(seed)
    fleet = Scenario(node("n1", gpus=4), node("n2", gpus=4), config={"teams": {"flood": {}, "other": {}}})
    keep_busy(
        fleet, "flood", 12, gpu=1, timeout=f"{rng.randint(3, 6)}h", priority=rng.choice(["high", "normal"])
    )
    for index in range(3):
        shape = {"gpu": rng.choice([1, 4]), "replicas": rng.choice([1, 2]), "timeout": "30d", "runtime": "1h"}
        fleet.submit(f"patient{index}", rng.choice(["flood", "other"]), priority="low", **shape)

    fleet.until("6d")  # `starved_after`, and time for room to free

    assert all(fleet.started_ms(f"patient{index}") is not None for index in range(3))


@pytest.mark.parametrize(
    ("weight", "first", "second"),
    [
        pytest.param(1, (1, "2h", 30), (8, "2h", 4), id="small jobs against whole nodes"),
        pytest.param(1, (2, "1h", 20), (2, "1d", 20), id="short against long"),
        pytest.param(1, (2, "1h", 20), (2, "4d", 5), id="short against always overdue"),
        pytest.param(1, (1, "3h", 300), (4, "3h", 6), id="a flood against a few"),
        pytest.param(1, (2, "12h", 40), (2, "12h", 6), id="a flood of long jobs"),
        pytest.param(3, (4, "4h", 10), (1, "2h", 30), id="three to one"),
        pytest.param(0.5, (1, "2h", 30), (8, "12h", 4), id="one to two"),
    ],
)
def test_two_busy_teams_converge_on_their_weights_whatever_their_job_sizes(weight, first, second):
    teams = {"a": {"weight": weight}, "b": {}}
    fleet = Scenario(node("n1", gpus=8), node("n2", gpus=8), config={"teams": teams})
    for team, (gpus, timeout, waiting) in zip(teams, (first, second), strict=True):
        keep_busy(fleet, team, waiting, gpu=gpus, timeout=timeout)
    fleet.until("14d")

    assert part_used(fleet, "a") == pytest.approx(weight / (weight + 1), abs=0.05)


def part_used(fleet, team):
    runs = [(job.team, run) for job in fleet.jobs.values() for run in job.runs]
    used = [(owner, run.held_ms(fleet.now_ms) * run.metered_gpu_milli) for owner, run in runs]
    return sum(each for owner, each in used if owner == team) / sum(each for _, each in used)


def in_letters(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


@pytest.mark.parametrize(
    ("waiting", "vary"),
    [
        pytest.param(200, lambda _: {}, id="flooding"),
        pytest.param(24, lambda _: {"gpu": 1}, id="splitting by GPUs"),
        pytest.param(24, lambda _: {"runtime": "1h"}, id="splitting in time"),
        pytest.param(24, lambda n: {"submitter": f"user{n % 12}"}, id="splitting among submitters"),
        pytest.param(6, lambda n: {"name": in_letters(n)}, id="a new name for each job"),
        pytest.param(6, lambda n: {"runtime": "1m" if n % 4 else "12h"}, id="long runs among decoys"),
        pytest.param(6, lambda _: {"gpu": 2, "replicas": 2}, id="posing as gangs"),
    ],
)
def test_no_trick_gains_a_team_more_than_its_share(waiting, vary):
    fleet = Scenario(node("n1", gpus=4), node("n2", gpus=4), config={"teams": {"sly": {}, "plain": {}}})
    job = {"gpu": 4, "timeout": "7d", "runtime": "12h"}
    keep_busy(fleet, "plain", 6, **job)
    keep_busy(fleet, "sly", waiting, vary, **job)
    fleet.until("12d")

    assert part_used(fleet, "sly") < 0.55
