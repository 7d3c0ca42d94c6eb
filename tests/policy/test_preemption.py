import pytest

from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.events.runs import StopRequested
from tests.support.builders import node
from tests.support.simulation import Scenario, ms

LOW = {"priority": "low", "preemptible": True, "timeout": "8h"}


def victims(fleet):
    return [event.job for event in fleet.events(StopRequested)]


def test_k2a_the_freed_gpu_goes_to_the_job_that_it_was_freed_for():
    fleet = Scenario(node(gpus=6), config={"teams": {"vision": {"guaranteed": {"gpu": 3}}, "speech": {}}})
    fleet.submit("held", "vision", gpu=5, timeout="8h")
    fleet.submit("victim", "speech", gpu=1, stop="20s", **LOW)
    fleet.until("1h")
    fleet.submit("urgent", "vision", gpu=1, priority="high")
    fleet.until("1h30m")
    assert fleet.running() == {"held", "urgent"}
    fleet.run()
    assert (victims(fleet), fleet.started_ms("urgent")) == (["victim"], ms("1h20s"))


def test_k2b_nothing_is_preempted_unless_a_node_can_be_cleared():
    fleet = Scenario()
    for name in ("n1", "n2", "n3", "n4"):
        fleet.tell(NodeReported(node=node(name, gpus=8)))
        for index in range(6):
            fleet.submit(f"{name}-high{index}", gpu=1, priority="high", timeout="4h")
        for index in range(2):
            fleet.submit(f"{name}-low{index}", gpu=1, **LOW)
    fleet.until("10m")

    whole = fleet.submit("whole", gpu=8, priority="high")
    fleet.until("3h")

    assert victims(fleet) == []
    assert whole.reason.in_the_way == tuple(f"n1-high{index}" for index in range(6))
    assert "no node can be cleared" in whole.reason.message.lower()


def test_the_run_that_loses_the_least_work_goes():
    fleet = Scenario(node(gpus=3))
    fleet.submit("oldest", gpu=1, **LOW)
    fleet.submit("just-saved", gpu=1, checkpoint_interval_ms=ms("1h"), **LOW)
    fleet.submit("youngest", at="1h30m", gpu=1, **LOW)
    fleet.submit("urgent", at="2h1m", gpu=1, priority="high")
    fleet.run()
    assert victims(fleet) == ["just-saved"]


def test_a_victim_is_told_who_displaced_it_keeps_its_age_and_spends_no_retry():
    fleet = Scenario(node(gpus=1))
    victim = fleet.submit("victim", gpu=1, **LOW)
    fleet.submit("younger", at="10m", gpu=1, **LOW)
    fleet.submit("urgent", at="1h", gpu=1, priority="high")
    fleet.until("90m")
    assert "urgent" in victim.reason.message
    fleet.run()
    assert (victim.outcome, fleet.started_ms("victim", run=2)) == ("succeeded", ms("2h"))


def test_a_minimum_run_time_and_a_cap_rule_out_loops():
    fleet = Scenario(node(gpus=1), config={"policy": {"min_run": "5m", "max_preemptions": 2}})
    victim = fleet.submit("victim", gpu=1, **LOW)
    for index in range(10):
        fleet.submit(f"urgent{index}", at=f"{1 + 20 * index}m", gpu=1, priority="high", timeout="10m")
    fleet.run()
    assert [run.held_ms(0) for run in victim.runs] == [ms("5m"), ms("6m"), ms("8h")]


def test_work_inside_a_guarantee_is_safe_from_any_other_team():
    fleet = Scenario(node(gpus=2), config={"teams": {"vision": {"guaranteed": {"gpu": 2}}, "speech": {}}})
    fleet.submit("safe", "vision", gpu=2, **LOW)
    fleet.submit("urgent", "speech", at="1h", gpu=1, priority="high", preemptible=True)
    fleet.run()
    assert (victims(fleet), fleet.started_ms("urgent")) == ([], ms("8h"))


def test_room_is_held_while_slow_victims_checkpoint():
    fleet = Scenario(node(gpus=2))
    fleet.submit("quick", gpu=1, **LOW)
    fleet.submit("slow", gpu=1, stop="25s", **LOW)
    fleet.submit("pair", at="1h", gpu=2, priority="high")
    fleet.submit("intruder", at="1h10s", gpu=1, priority="high", timeout="10m")
    fleet.run()
    assert (fleet.started_ms("pair"), fleet.started_ms("intruder")) == (ms("1h25s"), ms("2h25s"))


def rebalanced(policy=None, **long):
    """One team has filled the node with long runs when another brings four short jobs."""
    fleet = Scenario(node(gpus=4), config={"teams": {"early": {}, "late": {}}, "policy": policy or {}})
    for index in range(4):
        fields = {"timeout": "7d", "preemptible": True, "checkpoint_interval_ms": ms("5m")} | long
        fleet.submit(f"long{index}", "early", gpu=1, **fields)
        fleet.submit(f"short{index}", "late", at="1d", gpu=1, timeout="4h")
    fleet.until("25h")
    return fleet


def test_a_team_below_its_fair_share_takes_that_much_and_no_more_after_a_wait():
    fleet = rebalanced()
    assert [fleet.started_ms(f"short{index}") for index in range(4)] == [ms("24h10m")] * 2 + [None] * 2
    assert [event.reason.rule for event in fleet.events(StopRequested)] == ["rebalance"] * 2


def test_fair_share_preempts_only_where_that_pays_and_is_allowed():
    assert victims(rebalanced(checkpoint_interval_ms=None)) == []
    assert victims(rebalanced(timeout="30h")) == []
    assert victims(rebalanced(preemptible=False)) == []
    assert victims(rebalanced({"rebalance_after": None})) == []


def test_a_team_that_has_had_less_of_late_may_take_a_surplus_though_it_holds_its_share():
    fleet = Scenario(node(gpus=6), config={"teams": {"early": {}, "late": {}, "wide": {}}})
    for index in range(4):
        fields = {"timeout": "7d", "preemptible": True, "checkpoint_interval_ms": ms("5m")}
        fleet.submit(f"long{index}", "early", gpu=1, **fields)
        fleet.submit(f"short{index}", "late", at="1d", gpu=1, timeout="4h")
    fleet.submit("all", "wide", at="1d", gpu=6, timeout="30d")
    fleet.until("25h")
    assert [fleet.started_ms(f"short{index}") for index in range(4)] == [ms("1d")] * 2 + [ms("24h10m")] * 2


def test_a_run_that_waited_long_is_not_rebalanced_before_it_has_run_a_tenth_of_that():
    fleet = Scenario(node(gpus=2), config={"teams": {"early": {}, "late": {}}})
    fleet.submit("first", "early", gpu=2, timeout="20h")
    for index in range(2):
        fields = {"timeout": "7d", "preemptible": True, "checkpoint_interval_ms": ms("5m")}
        fleet.submit(f"long{index}", "early", gpu=1, **fields)
    fleet.submit("short", "late", at="20h30m", gpu=1, timeout="4h")
    fleet.until("25h")
    assert fleet.started_ms("short") == ms("22h")


def test_slices_that_take_whole_gpus_reclaim_no_more_than_the_guarantee():
    teams = {"vision": {"guaranteed": {"gpu": 2}}, "speech": {"guaranteed": {"gpu": 2}}}
    fleet = Scenario(node(gpus=4), config={"teams": teams})
    for team in teams:
        fleet.submit(team, team, gpu=0.25, replicas=3, preemptible=True)
    fleet.until("3h")
    assert (victims(fleet), fleet.started_ms("speech")) == ([], ms("1h"))


@pytest.mark.parametrize(("team", "first"), [("vision", "urgent"), ("speech", "normal")])
def test_room_that_is_being_freed_goes_to_a_more_urgent_job_of_the_same_team(team, first):
    fleet = Scenario(node(gpus=1), config={"teams": {"vision": {}, "speech": {}}})
    fleet.submit("victim", "speech", gpu=1, stop="25s", **LOW)
    fleet.submit("normal", "vision", at="1h", gpu=1)
    fleet.submit("urgent", team, at="1h10s", gpu=1, priority="high")
    fleet.run()
    assert (victims(fleet), fleet.started_ms(first)) == (["victim"], ms("1h25s"))


def test_a_guarantee_is_taken_back_from_a_sibling_when_the_department_is_at_its_limit():
    teams = {name: {"guaranteed": {"gpu": 2}, "department": "research"} for name in ("vision", "speech")}
    fleet = Scenario(
        node(gpus=8), config={"teams": teams, "departments": {"research": {"limit": {"gpu": 4}}}}
    )
    for job in ("own", "borrower"):
        fleet.submit(job, "speech", gpu=2, timeout="8h", preemptible=True)
    fleet.submit("owner", "vision", at="1h", gpu=2)
    fleet.run()
    assert (victims(fleet), fleet.started_ms("owner")) == (["borrower"], ms("1h"))


MONTH_LONG = {"preemptible": True, "timeout": "30d"}


@pytest.mark.parametrize(
    ("holder", "policy", "starts"),
    [
        pytest.param({"gpu": 4}, {}, "128h", id="a run of its size"),
        pytest.param({"gpu": 8}, {}, "30d", id="a larger run"),
        pytest.param({"gpu": 4, "priority": "high"}, {}, "30d", id="a run of a higher class"),
        pytest.param({"gpu": 4, "preemptible": False}, {}, "30d", id="a run that is not preemptible"),
        pytest.param({"gpu": 4}, {"order": "by_timeout"}, "30d", id="the order of 0.1.0"),
    ],
)
def test_an_overdue_job_displaces_a_peer(holder, policy, starts):
    fleet = Scenario(node(gpus=holder["gpu"]), config={"policy": policy})
    fleet.submit("holder", **MONTH_LONG | holder)
    fleet.submit("patient", gpu=4, timeout="1d")
    fleet.run()
    assert fleet.started_ms("patient") == ms(starts)
    assert [each.reason.rule for each in fleet.events(StopRequested)] == ["overdue"] * (starts == "128h")


def test_overdue_jobs_do_not_displace_each_other():
    fleet = Scenario(node(gpus=4))
    for name in ("first", "second", "third"):
        fleet.submit(name, gpu=4, **MONTH_LONG)
    fleet.until("30d")
    assert victims(fleet) == ["first"]


def test_age_preempts_nothing_while_a_service_may_not_know_that_rule():
    fleet = Scenario(node(gpus=4))
    fleet.state.rules_version = 1
    fleet.submit("holder", gpu=4, **MONTH_LONG)
    fleet.submit("patient", gpu=4, timeout="1d")
    fleet.run()
    assert victims(fleet) == []
