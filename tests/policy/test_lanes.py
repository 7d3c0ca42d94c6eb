"""The index finds what a look at every job would, without looking at every job."""

import random

import pytest

from fabric_jobs.capacity.tally import why_no_room
from fabric_jobs.policy import gates
from tests.support.builders import node
from tests.support.simulation import Scenario


def stranded(queued, seed=0, **config):
    """Two nodes that each have a GPU free and 12Gi beside it, and jobs that each ask for another amount."""
    rng, fleet = random.Random(seed), Scenario(node("n1", gpus=2), node("n2", gpus=2), config=config)
    for name in ("hog1", "hog2"):
        fleet.submit(name, gpu=1, memory="500Gi", timeout="9h")
    for index in range(queued):
        fleet.submit(f"j{index}", at=1, gpu=1, memory=f"{rng.randint(13_000, 400_000)}Mi")
    fleet.until("1s")
    return fleet


@pytest.mark.parametrize("seed", range(10))
def test_a_search_of_a_lane_finds_the_first_job_that_passes_as_jobs_come_and_go(seed):
    rng, fleet = random.Random(seed), stranded(60, seed, policy={"order": ("learnt", "by_timeout")[seed % 2]})
    for step in range(40):
        with fleet.advisor.at(fleet.now_ms) as context:
            (lane,) = context.queue.lanes()
        than = rng.choice(lane.tickets)
        most = rng.randrange(than.size.memory_bytes)
        behind = lane.tickets[lane.tickets.index(than) + 1 :]
        expected = next((each for each in behind if each.size.memory_bytes <= most), None)
        assert (
            lane.first_smaller(than, lambda each, most=most: each.job.spec.claim.memory_bytes <= most)
            is expected
        )

        fleet.cancel(rng.choice(lane.tickets).job.id)
        fleet.advance(rng.randrange(5000))
        fleet.submit(
            f"new{step}", gpu=1, memory=f"{rng.randint(13_000, 400_000)}Mi", timeout=f"{rng.randint(36, 69)}m"
        )


def test_the_one_job_that_fits_is_found_at_any_depth_in_a_few_steps(monkeypatch):
    fleet, assessed = stranded(1000), []
    assess = gates.assess
    monkeypatch.setattr(gates, "assess", lambda *args: assessed.append(args) or assess(*args))
    fleet.submit("modest", gpu=1, memory="12Gi")
    assert fleet.running() == {"hog1", "hog2", "modest"}
    assert len(assessed) < 40


def test_the_cancel_of_a_run_costs_no_look_at_the_queue_until_the_run_exits(monkeypatch):
    fleet, assessed = Scenario(node(cpu=8)), []
    fleet.submit("stubborn", cpu=8)
    fleet.submit("next", cpu=8)
    fleet.execution.behaviours["stubborn"].stop_ms = 10_000
    assess = gates.assess
    monkeypatch.setattr(gates, "assess", lambda *args: assessed.append(args) or assess(*args))
    fleet.cancel("stubborn")
    fleet.advance(9999)
    assert (fleet.running(), assessed) == ({"stubborn"}, [])
    fleet.advance(1)
    assert fleet.running() == {"next"}


def test_a_smaller_job_that_fits_in_the_guarantee_goes_before_other_teams():
    teams = {"vision": {"guaranteed": {"cpu": 4}}, "speech": {}}
    fleet = Scenario(node(cpu=8), config={"teams": teams})
    fleet.submit("running", "speech", cpu=8, preemptible=True, timeout="20s")
    fleet.submit("theirs", "speech", cpu=8, preemptible=True, priority="high")
    fleet.submit("beyond", "vision", cpu=6, preemptible=True)
    owed = fleet.submit("owed", "vision", cpu=4, preemptible=True)
    fleet.until("20s")
    assert (fleet.running(), owed.admission.guaranteed) == ({"owed"}, True)


def test_unlike_jobs_are_each_told_their_own_numbers():
    fleet = stranded(30)
    jobs = fleet.advisor.order(fleet.now_ms)[2:]
    for job, reason, _ in fleet.advisor.prospects(jobs, fleet.now_ms):
        assert reason == job.reason == why_no_room(fleet.state.ledger, job.spec)
