"""The named orders, what is learnt of run times, and turns among a team's submitters."""

import pytest

from fabric_jobs.state.copying import copy_of
from fabric_jobs.state.projections import POLICY
from fabric_jobs.state.run_times import kinds_of
from fabric_schemas.config import Config
from fabric_schemas.files.config import read_config
from tests.policy.test_queue import start_order
from tests.support.builders import node
from tests.support.simulation import Scenario, ms

LOOSE = {"gpu": 1, "timeout": "7d"}


def teach(fleet, runtime, runs=20, **job):
    for _ in range(runs):
        fleet.submit(f"past{len(fleet.jobs)}", runtime=runtime, **LOOSE | job)
    fleet.run()


def expected_ms(fleet, job):
    return fleet.state.usage.run_times.expected_ms(kinds_of(job), fleet.now_ms)


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("fifo", ["tight", "loose", "quiet"]),
        ("fair_share", ["quiet", "tight", "loose"]),
        ("by_timeout", ["tight", "quiet", "loose"]),
        ("learnt", ["loose", "tight", "quiet"]),
    ],
)
def test_each_order_has_its_own_idea_of_who_goes_first(order, expected):
    fleet = Scenario(node(gpus=1), config={"teams": {"busy": {}, "quiet": {}}, "policy": {"order": order}})
    teach(fleet, "1m", team="busy")
    fleet.submit("running", "busy", gpu=1, timeout="5m")
    fleet.submit("tight", "busy", gpu=1, timeout="4h", runtime="1m")
    fleet.submit("loose", "busy", runtime="1m", **LOOSE)
    fleet.submit("quiet", "quiet", gpu=1, timeout="5d", runtime="1m")
    fleet.run()
    assert start_order(fleet)[-3:] == expected


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        ("{}", "learnt"),
        ("{half_life: 2d, grace: 1m}", "learnt"),
        ("{handicap: 0s, gang_head_start: 0s}", "by_timeout"),
        ("{overdue_after: 64h}", "by_timeout"),
        ("{order: fifo, handicap: 1h}", "fifo"),
    ],
)
def test_a_file_that_sets_the_first_releases_knobs_keeps_its_order_through_the_log(policy, order):
    config = read_config(f"policy: {policy}".encode())
    assert Config.model_validate_json(config.model_dump_json()).policy.order_in_force == order


def test_a_log_of_the_first_release_keeps_the_order_that_was_tuned_in_it():
    assert Config.model_validate({"policy": {"handicap": "6h"}}).policy.order_in_force == "by_timeout"


@pytest.mark.parametrize(
    ("slow", "quick"),
    [
        pytest.param({"name": "train-1"}, {"name": "eval-1"}, id="by name"),
        pytest.param({"submitter": "ana"}, {"submitter": "bo"}, id="by submitter"),
        pytest.param({"gpu": 2}, {"gpu": 1}, id="by shape"),
        pytest.param({"team": "other"}, {}, id="by team"),
    ],
)
def test_jobs_with_one_timeout_go_by_how_long_their_like_have_run(slow, quick):
    fleet = Scenario(node(gpus=2), config={"teams": {"default": {}, "other": {}}})
    teach(fleet, "10h", **slow)
    teach(fleet, "5m", **quick)
    fleet.advance("30d")
    fleet.submit("running", gpu=2, timeout="1m")
    fleet.submit("slow", **LOOSE | slow | {"name": slow.get("name", "").replace("1", "2")})
    fleet.submit("quick", **LOOSE | quick | {"name": quick.get("name", "").replace("1", "2")})
    assert [job.id for job in fleet.advisor.order(fleet.now_ms)] == ["quick", "slow"]


def test_a_new_name_inherits_its_submitters_record():
    fleet = Scenario(node(gpus=4))
    teach(fleet, "5m", submitter="bo")
    teach(fleet, "10h", submitter="ana", name="train")
    fleet.submit("running", gpu=4)
    assert expected_ms(fleet, fleet.submit("renamed", submitter="ana", name="tiny", **LOOSE)) > ms("5h")


def test_a_record_of_short_runs_is_spoilt_while_the_first_long_ones_still_run():
    fleet = Scenario(node(gpus=8))
    teach(fleet, "1m", runs=200)
    liars = [fleet.submit(f"liar{index}", **LOOSE) for index in range(8)]
    before_ms = expected_ms(fleet, liars[0])
    fleet.advance("1d")
    assert before_ms < ms("3m")
    assert expected_ms(fleet, liars[0]) > 10 * before_ms


def test_a_preempted_run_teaches_nothing_and_a_checkpoint_keeps_what_was_learnt():
    fleet = Scenario(node(gpus=1))
    teach(fleet, "2h", priority="low", preemptible=True)
    victim = fleet.submit("victim", priority="low", preemptible=True, **LOOSE)
    before_ms = expected_ms(fleet, victim)
    fleet.advance("1m")
    fleet.submit("urgent", gpu=1, priority="high", submitter="ana")
    assert (victim.preemptions, expected_ms(fleet, victim)) == (1, before_ms)

    usage, restored = fleet.state.usage, copy_of(fleet.state, POLICY).usage
    assert vars(restored.run_times) == vars(usage.run_times)
    assert (
        restored.of_submitter("default", "ana").read_meter()
        == usage.of_submitter("default", "ana").read_meter()
    )


def blocked_node(**learnt):
    """A job needs the whole node, half of which is busy for a day. Jobs of one GPU have taken minutes."""
    fleet = Scenario(node(gpus=4), config={"policy": {"learnt": learnt}})
    teach(fleet, "1d", gpu=2)
    teach(fleet, "5m", runs=100)
    fleet.submit("running", gpu=2, timeout="7d", runtime="1d")
    fleet.advance("1m")
    fleet.submit("large", gpu=4, priority="high")
    return fleet


@pytest.mark.parametrize(("margin", "rule"), [(2, "predicted_backfill"), (None, None)])
def test_a_job_with_no_useful_timeout_fills_a_gap_on_its_expected_run_time(margin, rule):
    fleet = blocked_node(backfill_margin=margin)
    short = fleet.submit("short", runtime="5m", **LOOSE)
    assert (short.admission and short.admission.rule) == rule
    fleet.run()
    assert fleet.started_ms("large") == fleet.started_ms("running") + ms("1d")


@pytest.mark.parametrize("guess_for", ["1h", "2d"])
def test_wrong_guesses_put_off_a_reservation_by_at_most_the_time_for_guessing_and_one_timeout(guess_for):
    fleet = blocked_node(guess_for=guess_for, runs_remembered=10_000)
    for index in range(200):
        runtime = "7d" if index % 50 == 5 else "1m"
        fleet.submit(f"liar{index}", at=fleet.now_ms + index * ms("1h"), runtime=runtime, **LOOSE)
    fleet.run()
    waited_ms = fleet.started_ms("large") - fleet.jobs["large"].submitted_ms
    assert waited_ms <= ms("1d") if guess_for == "1h" else ms("7d") < waited_ms <= ms("9d")


@pytest.mark.parametrize("order", ["learnt", "fair_share"])
def test_a_teams_submitters_take_turns_however_many_jobs_the_first_has_queued(order):
    config = {"teams": {"vision": {"limit": {"gpu": 2}}}, "policy": {"order": order}}
    fleet = Scenario(node(gpus=8), config=config)
    for index in range(400):
        fleet.submit(f"ana{index}", "vision", gpu=1, submitter="ana")
    fleet.until("47h30m")
    for index in range(200):
        fleet.submit(f"bo{index}", "vision", gpu=1, submitter="bo")
    fleet.until("6d")

    assert fleet.started_ms("bo0") == ms("2d")
    late = [job for job in start_order(fleet) if ms("4d") <= fleet.started_ms(job) < ms("5d")]
    assert sum(job.startswith("bo") for job in late) == pytest.approx(len(late) / 2, abs=3)
