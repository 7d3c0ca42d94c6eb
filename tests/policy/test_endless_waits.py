"""A job that no amount of waiting would start is rejected, with what would make it run."""

import random

import pytest

from fabric_jobs.placement.fences import taken_as_fenced
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.simulator.execution import Behaviour
from tests.support.builders import node, spec
from tests.support.simulation import Scenario

SHARED = {"share": True, "min": 0.25, "step": 0.25}


def idle_fleet(config, slices=SHARED):
    """Eight A100s that can be shared, and four H100s that cannot."""
    pools = [{"name": "a100", "slices": slices}, {"name": "h100", "slices": {"share": False}}]
    fleet = Scenario(node("h", gpus=4, model="H100"), config=config | {"pools": pools})
    for name in ("a1", "a2"):
        for event in taken_as_fenced(node(name, gpus=4)):
            fleet.tell(event)
    return fleet


def problems(fleet, team, submitter=None, **job):
    needs = Requirements.of(team, spec(**job), fleet.state.config)._replace(submitter=submitter)
    return Fleet(fleet.state).judge(needs, fleet.now_ms).problems


def test_a_job_larger_than_what_is_unpromised_must_be_preemptible():
    fleet = idle_fleet({"teams": {"vision": {"guaranteed": {"gpu": 9}}, "ads": {}}})
    [problem] = problems(fleet, "ads", gpu=4)
    assert problem.message == (
        "the job needs 4 GPUs, and all but 3 of the fleet is guaranteed to other teams: make it preemptible, "
        "ask for at most 3, or ask the operator for a larger guarantee for team ads"
    )
    assert problems(fleet, "ads", gpu=4, preemptible=True) == problems(fleet, "ads", gpu=3) == ()


def test_slices_that_round_up_past_a_limit_are_refused():
    fleet = idle_fleet({"teams": {"vision": {"limit": {"gpu": 1}}}})
    [problem] = problems(fleet, "vision", gpu=0.3, replicas=3)
    assert problem.message.startswith(
        "the job needs 1.5 GPUs once its slices are rounded up, and team vision"
    )
    assert problems(fleet, "vision", gpu=0.3, replicas=2) == ()


def test_a_job_over_its_submitters_limit_is_refused():
    team = {"limit_per_submitter": {"gpu": 2}, "submitter_limits": {"ana": {"gpu": 4}}}
    fleet = idle_fleet({"teams": {"vision": team}})
    assert [each.code for each in problems(fleet, "vision", "bo", gpu=4)] == ["over_submitter_limit"]
    assert problems(fleet, "vision", "ana", gpu=4) == ()


def any_quota(rng):
    return rng.choice(
        [
            {},
            {},
            {"gpu": rng.choice([0.4, 1, 2, 4])},
            {"models": {rng.choice(["A100", "H100"]): rng.choice([0, 0.4, 1, 4])}},
            {"cpu": rng.choice([8, 60])},
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_on_an_idle_fleet_every_accepted_job_starts(seed):
    rng = random.Random(seed)
    own = {
        rng.choice(["limit", "guaranteed"]): any_quota(rng),
        "limit_per_submitter": any_quota(rng),
        "class_limits": {"high": any_quota(rng)},
        "department": "research",
    }
    promised = rng.choice([{"gpu": rng.randint(6, 11)}, {"models": {"A100": 7}}, {"cpu": 150}, {}])
    config = {
        "teams": {"own": own, "other": {"guaranteed": promised}},
        "departments": {"research": {"limit": any_quota(rng)}},
        "policy": {"max_preemptions": rng.choice([0, 5, 5])},
    }
    fleet = idle_fleet(config, rng.choice([SHARED, {"share": True}, {"share": False}]))
    for index in range(25):
        job = {
            "gpu": rng.choice([0, 0.1, 0.3, 1, 2, 4]),
            "replicas": rng.choice([1, 1, 2, 3]),
            "cpu": rng.choice([1, 4, 32]),
            "priority": rng.choice(["high", "normal"]),
            "preemptible": rng.random() < 0.3,
        }
        job["models"] = rng.choice([[], [], ["A100"], ["H100"], ["A100", "H100"]]) if job["gpu"] else []
        is_accepted = not problems(fleet, "own", **job)
        fleet.arrive(f"j{index}", "own", spec(**job), Behaviour(1000))
        fleet.advance("1m")
        assert bool(fleet.jobs[f"j{index}"].runs) == is_accepted, (job, fleet.jobs[f"j{index}"].reason)
        if not is_accepted:
            fleet.cancel(f"j{index}")
