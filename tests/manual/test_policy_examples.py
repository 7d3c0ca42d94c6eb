"""The worked examples of docs/policy.md, in its order, on the real rules at their defaults."""

import pytest

from fabric_jobs.state.run_times import kinds_of
from fabric_schemas.events.runs import StopRequested
from tests.support.builders import node
from tests.support.simulation import Scenario, ms

TWO_TEAMS = {"teams": {"vision": {}, "speech": {}}}
VISION_LIMITED = {"teams": {"vision": {"limit": {"gpu": 4}}}}
SAVING = {"preemptible": True, "checkpoint_interval_ms": ms("5m")}


def fate(fleet, job):
    """`started`, or the code of the job's reason."""
    return "started" if job.id in fleet.running() else fleet.advisor.explain(job, fleet.now_ms)[0].code


def order(fleet):
    return [job.id for job in fleet.advisor.order(fleet.now_ms)]


def preempted(fleet):
    return [(event.job, event.reason.rule) for event in fleet.events(StopRequested)]


def teach(fleet, *runtimes, **job):
    for runtime in runtimes * (60 // len(runtimes)):
        fleet.submit(f"past{len(fleet.jobs)}", runtime=runtime, **job)
        fleet.run()


def test_a_pool_that_is_kept_for_gangs_is_closed_to_one_replica():
    fleet = Scenario(node(gpus=4), config={"pools": [{"name": "a100", "work": "multi_node"}]})
    assert fate(fleet, fleet.submit("single", gpu=1)) == "pools_closed"


def test_a_limit_holds_on_an_idle_fleet():
    fleet = Scenario(node(gpus=8), config=VISION_LIMITED)
    fleet.submit("running", "vision", gpu=3)
    assert fate(fleet, fleet.submit("next", "vision", gpu=2)) == "team_at_limit"


@pytest.mark.parametrize(("timeout", "expected"), [("4h", "started"), ("8h", "budget_spent")])
def test_the_whole_timeout_must_fit_in_the_budget(timeout, expected):
    fleet = Scenario(node(gpus=8), config={"teams": {"vision": {"budget": {"gpu_hours": 20}}}})
    fleet.submit("earlier", "vision", gpu=5, timeout="2h")
    fleet.run()
    assert fate(fleet, fleet.submit("next", "vision", gpu=2, timeout=timeout)) == expected


def test_only_preemptible_work_borrows_a_guarantee_until_its_owner_wants_it():
    teams = {name: {"guaranteed": {"gpu": 2}} for name in ("vision", "speech")}
    fleet = Scenario(node(gpus=4), config={"teams": teams})
    fleet.submit("own", "speech", gpu=2)
    assert fate(fleet, fleet.submit("firm", "speech", gpu=1)) == "promised_to_others"
    fleet.cancel("firm")
    assert fate(fleet, fleet.submit("borrower", "speech", gpu=1, preemptible=True)) == "started"
    fleet.advance("1m")
    fleet.submit("owner", "vision", gpu=2)
    assert preempted(fleet) == [("borrower", "reclaim")]


def test_free_gpus_on_two_nodes_are_no_room_for_one_replica():
    fleet = Scenario(node("n1", gpus=4), node("n2", gpus=4))
    fleet.submit("halves", gpu=2, replicas=2, topology={"one_per_node": True})
    assert fate(fleet, fleet.submit("whole", gpu=4)) == "no_room"


@pytest.mark.parametrize(("timeout", "expected"), [("30m", "started"), ("2h", "quota_kept")])
def test_quota_is_kept_for_the_first_in_line(timeout, expected):
    fleet = Scenario(node(gpus=8), config=VISION_LIMITED)
    fleet.submit("running", "vision", gpu=3, timeout="1h")
    fleet.submit("first", "vision", gpu=4, priority="high")
    assert fate(fleet, fleet.submit("later", "vision", gpu=1, timeout=timeout)) == expected


def test_a_guarantee_comes_before_a_class():
    fleet = Scenario(node(gpus=4), config={"teams": {"vision": {"guaranteed": {"gpu": 2}}, "speech": {}}})
    fleet.submit("running", "speech", gpu=4, preemptible=True)
    fleet.submit("high", "speech", gpu=1, priority="high")
    fleet.submit("low", "vision", gpu=1, priority="low")
    assert order(fleet) == ["low", "high"]


def test_a_deadline_at_six_moves_a_job_of_two_hours_up_at_half_past_three():
    fleet = Scenario(node(gpus=1))
    fleet.submit("running", gpu=1, timeout="1d")
    fleet.submit("older", gpu=1, timeout="2h")
    fleet.submit("due", gpu=1, timeout="2h", deadline_ms=ms("18h"))
    fleet.until("15h29m")
    assert order(fleet) == ["older", "due"]
    fleet.until("15h30m")
    assert order(fleet) == ["due", "older"]


def test_a_low_job_behind_a_stream_of_high_ones_starts_once_it_is_overdue():
    fleet = Scenario(node(gpus=1))
    fleet.submit("first", gpu=1, timeout="8h", priority="high")
    fleet.submit("low", gpu=1, priority="low")
    for hour in range(1, 160, 8):
        fleet.submit(f"high{hour}", at=f"{hour}h", gpu=1, timeout="8h", priority="high")
    fleet.run()
    assert fleet.started_ms("low") == ms("128h")


def test_the_turns_of_a_short_job_a_longer_one_and_a_gang():
    short, longer = {"gpu": 1, "name": "short"}, {"gpu": 1, "name": "longer"}
    gang = {"gpu": 8, "replicas": 2}
    fleet = Scenario(node("n1", gpus=8), node("n2", gpus=8))
    for runtime, job in (("5m", short), ("48m", longer), ("48m", gang)):
        teach(fleet, runtime, **job)
    fleet.submit("running", timeout="7d", **gang)
    fleet.submit("longer", **longer)
    # With the gang's turn at 42h after it too, each is between the short jobs of 41h and 43h.
    for wait, job, needs in (("41h", "41h", short), ("2h", "43h", short), ("1h", "gang", gang)):
        fleet.advance(wait)
        fleet.submit(job, **needs)
    first, *between, last = order(fleet)
    assert (first, sorted(between), last) == ("41h", ["gang", "longer"], "43h")


def test_runs_of_one_and_four_hours_give_two_and_a_quarter():
    fleet = Scenario(node(gpus=1))
    teach(fleet, "1h", "4h", gpu=1, timeout="9h", name="train-6")
    job = fleet.submit("next", gpu=1, timeout="9h", name="train-7")
    expected_ms = fleet.state.usage.run_times.expected_ms(kinds_of(job), fleet.now_ms)
    assert expected_ms == pytest.approx(ms("2h15m"), rel=0.02)


@pytest.mark.parametrize(("third_wants", "held"), [(40, [20, 10, 10]), (4, [24, 12, 4])])
def test_the_fleet_is_divided_by_weight_and_by_what_is_wanted(third_wants, held):
    fleet = Scenario(node(gpus=40), config={"teams": {"a": {"weight": 2}, "b": {}, "c": {}}})
    for team, gpus in (("a", 40), ("b", 40), ("c", third_wants)):
        fleet.submit(team, team, gpu=gpus)
    with fleet.advisor.at(fleet.now_ms) as context:
        shares = [
            fleet.state.usage.of(team).load_milli - context.shares.surplus_milli(team) for team in "abc"
        ]
    assert [*shares[:2], min(shares[2], third_wants * 1000)] == [gpus * 1000 for gpus in held]


def test_a_twentieth_above_a_fair_share_is_a_setback_of_nine_hours():
    fleet = Scenario(node(gpus=40), config=TWO_TEAMS)
    for job, team, gpus in (("a", "vision", 21), ("b", "speech", 19), ("c", "vision", 8), ("d", "speech", 8)):
        fleet.submit(job, team, gpu=gpus, timeout="7d")
    fleet.advance("1d")
    with fleet.advisor.at(fleet.now_ms) as context:
        assert [context.order.setback(team) for team in ("vision", "speech")] == pytest.approx([ms("9h"), 0])


def test_a_newcomer_goes_before_a_colleagues_old_sweep():
    fleet = Scenario(node(gpus=1))
    for index in range(3):
        fleet.submit(f"ana{index}", gpu=1, submitter="ana")
    fleet.advance("30m")
    fleet.submit("bo", gpu=1, submitter="bo")
    assert order(fleet) == ["bo", "ana1", "ana2"]


@pytest.mark.parametrize(
    ("timeout", "runtime", "rule"),
    [("1h", "1h", "backfill"), ("7d", "5m", "predicted_backfill"), ("7d", "40m", None)],
)
def test_which_jobs_may_use_reserved_room(timeout, runtime, rule):
    fleet = Scenario(node(gpus=4))
    teach(fleet, "1h", gpu=2, timeout="1h")
    teach(fleet, runtime, gpu=1, timeout=timeout)
    fleet.submit("running", gpu=2, timeout="1h")
    fleet.submit("large", gpu=4, priority="high")
    later = fleet.submit("later", gpu=1, timeout=timeout)
    assert (later.admission and later.admission.rule) == rule
    if rule is None:
        assert fleet.advisor.explain(later, fleet.now_ms)[1].remedies[0].changes == {"timeout": "59m"}


def test_after_ten_minutes_each_of_two_equal_teams_has_half():
    fleet = Scenario(node(gpus=4), config=TWO_TEAMS)
    for index in range(4):
        fleet.submit(f"long{index}", "vision", gpu=1, timeout="7d", **SAVING)
        fleet.submit(f"short{index}", "speech", at="1d", gpu=1, timeout="4h")
    fleet.until("25h")
    assert [fleet.started_ms(f"short{index}") for index in range(4)] == [ms("24h10m")] * 2 + [None] * 2
    assert [rule for _, rule in preempted(fleet)] == ["rebalance"] * 2


def test_a_high_job_displaces_the_normal_run_that_saves_its_work():
    fleet = Scenario(node(gpus=2))
    fleet.submit("never", gpu=1, timeout="1d", preemptible=True)
    fleet.submit("often", gpu=1, timeout="1d", preemptible=True, checkpoint_interval_ms=ms("10m"))
    fleet.advance("3h")
    fleet.submit("high", gpu=1, priority="high")
    assert preempted(fleet) == [("often", "priority")]
