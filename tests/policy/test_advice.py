"""What a waiting job is told about its future."""

import random
from statistics import mean

import pytest

from fabric_jobs.advice.description import describe
from tests.support.builders import node, spec
from tests.support.simulation import Scenario, ms


def outlook_of(fleet, job):
    return fleet.advisor.explain(job, fleet.now_ms)[1]


def test_a_job_at_its_teams_limit_is_told_what_frees_it_and_who_is_ahead():
    fleet = Scenario(node(gpus=8), config={"teams": {"vision": {"limit": {"gpu": 4}}}})
    fleet.submit("running", "vision", gpu=4)
    fleet.until("22m")
    fleet.submit("ahead", "vision", gpu=2)
    outlook = outlook_of(fleet, fleet.submit("mine", "vision", gpu=2))

    assert (outlook.ahead, outlook.frees) == (1, "Quota frees when running ends (at most 38m, its timeout)")
    assert ms("22m") <= outlook.estimate.low <= outlook.estimate.likely <= outlook.estimate.high


def test_the_first_in_line_for_quota_is_told_no_later_than_the_timeout_that_frees_it():
    fleet = Scenario(node(gpus=8), config={"teams": {"vision": {"limit": {"gpu": 6}}}})
    fleet.submit("running", "vision", gpu=3, timeout="4h")
    fleet.until("1h")
    fleet.submit("behind", "vision", gpu=4, timeout="4h", priority="low")
    outlook = outlook_of(fleet, fleet.submit("mine", "vision", gpu=4))

    assert (outlook.ahead, outlook.estimate.high) == (0, ms("4h"))


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ({"pools": [{"name": "a100", "work": "multi_node"}]}, "pools_closed"),
        ({"teams": {"speech": {}}}, "team_removed"),
    ],
)
def test_a_job_that_a_new_file_leaves_no_pool_is_told_so(config, code):
    fleet = Scenario(node(gpus=1))
    fleet.submit("running", gpu=1)
    job = fleet.submit("mine", gpu=1)
    fleet.configure(config)
    reason, outlook = fleet.advisor.explain(job, fleet.now_ms)
    assert (reason.code, outlook.ahead, outlook.estimate) == (code, None, None)


def test_jobs_that_are_stuck_at_their_own_limit_are_not_ahead_of_another_teams():
    teams = {"vision": {"limit": {"gpu": 1}}, "speech": {}, "robots": {}}
    fleet = Scenario(node(gpus=8), config={"teams": teams})
    fleet.submit("vision-runs", "vision", gpu=1)
    fleet.submit("speech-runs", "speech", gpu=7)
    stuck = [fleet.submit(f"stuck-{number}", "vision", gpu=1, priority="high") for number in range(5)]
    fleet.submit("rival", "robots", gpu=2, priority="high")

    assert outlook_of(fleet, fleet.submit("mine", "speech", gpu=2)).ahead == 1
    assert outlook_of(fleet, stuck[-1]).ahead >= 4


def test_each_suggestion_really_starts_the_job():
    def blocked():
        fleet = Scenario(node("a100-1", gpus=4), node("l4-1", gpus=1, model="L4"))
        fleet.submit("running", gpu=2, timeout="31m")
        fleet.submit("large", gpu=4)
        return fleet

    asked = {"gpu": 1, "models": ["A100"], "timeout": "4h"}
    fleet = blocked()
    assert outlook_of(fleet, fleet.submit("mine", **asked)).sooner == (
        "with timeout 30m or less it would start now, in a gap on a100-1",
        "with GPU model L4 it would start now, on l4-1",
    )
    for change in ({"timeout": "30m"}, {"models": ["L4"]}):
        assert blocked().submit("mine", **asked | change).runs


def test_preemptible_is_suggested_where_a_guarantee_lies_idle():
    fleet = Scenario(node(gpus=4), config={"teams": {"vision": {"guaranteed": {"gpu": 3}}, "ads": {}}})
    fleet.submit("first", "ads", gpu=1)
    mine = fleet.submit("mine", "ads", gpu=1)
    assert outlook_of(fleet, mine).sooner == ("as preemptible it would start now, on n1",)


def test_a_preview_records_nothing():
    fleet = Scenario(node(gpus=1))
    fleet.submit("running", gpu=1)
    before = dict(fleet.state.ledger.holdings), fleet.state.sequence
    reason, outlook = fleet.advisor.preview("default", spec(gpu=1), 0)
    assert (reason.code, outlook.estimate.likely > 0) == ("no_room", True)
    assert (fleet.state.ledger.holdings, fleet.state.sequence) == before


def test_k12c_a_busy_node_has_an_estimate_and_one_that_is_down_has_none():
    fleet = Scenario(node("h", gpus=1, model="H100"), node("a", gpus=8))
    fleet.submit("running", gpu=1, models=["H100"], timeout="11m")
    mine = fleet.submit("mine", gpu=1, models=["H100"])
    assert outlook_of(fleet, mine).estimate.high <= ms("1h")

    fleet.until("10m")
    fleet.lose_node("h")
    fleet.cancel("running")
    outlook = outlook_of(fleet, mine)
    assert outlook.estimate is None
    assert "operator may be needed" in outlook.no_estimate

    fleet.until("20m")
    fleet.restore_node("h")
    assert [(start, code) for start, _, code in fleet.timeline("mine")] == [
        ("0s", "no_room"),
        ("10m", "nodes_unavailable"),
        ("20m", None),
    ]


def test_estimates_learn_that_runs_end_long_before_their_timeouts():
    fleet = Scenario(node(gpus=4))
    for index in range(600):
        fleet.submit(f"j{index}", at=index // 12 * ms("40m"), gpu=1, timeout="1d", runtime="10m")
    fleet.run()

    with fleet.advisor.at(fleet.now_ms) as context:
        record = describe(context).estimates
    assert record.estimates > 100
    assert record.in_range_percent > 70
    assert record.median_error_factor < 2


def test_ranges_hold_eight_times_in_ten_where_timeouts_say_nothing():
    draw, fleet, at = random.Random(1), Scenario(node(gpus=4)), 0
    for index in range(700):
        at += round(draw.expovariate(1 / ms("9m")))
        runtime = round(ms("10m") * draw.lognormvariate(0, 1.3))
        fleet.submit(f"j{index}", at=at, gpu=draw.choice([1, 1, 2]), timeout="7d", runtime=runtime)
    fleet.run()
    scores = list(fleet.state.history.scores)[100:]
    assert 0.74 < mean(score.in_range for score in scores) < 0.88


def test_ranges_hold_in_a_growing_backlog_where_only_the_short_waits_have_ended():
    draw, fleet = random.Random(1), Scenario(node(gpus=4))
    for index in range(150):
        runtime = round(ms("1h") * draw.lognormvariate(0, 1))
        fleet.submit(f"j{index}", at=index * ms("5m"), gpu=draw.choice([1, 2]), timeout="1d", runtime=runtime)
    fleet.run()
    assert mean(score.in_range for score in fleet.state.history.scores) > 0.76


def test_a_range_that_is_no_use_says_so():
    def estimate(timeout, before=1):
        fleet = Scenario(node(gpus=1))
        for index in range(before):
            fleet.submit(f"j{index}", gpu=1, timeout=timeout)
        return outlook_of(fleet, fleet.submit("mine", gpu=1)).estimate

    assert (estimate("1h").too_wide, estimate("1h").high) == (False, ms("1h"))
    assert estimate("7d", before=2).too_wide
