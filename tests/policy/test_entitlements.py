"""Guarantees, limits, budgets and the pools that a job may use."""

import pytest

from fabric_jobs.advice.description import describe
from fabric_schemas.events.runs import ActivityChanged
from tests.support.builders import node
from tests.support.simulation import Scenario, ms


def published(fleet):
    with fleet.advisor.at(fleet.now_ms) as context:
        return describe(context)


@pytest.mark.parametrize(
    ("limit", "needs", "words"),
    [
        ({"gpu": 3}, {"gpu": 2}, "holds 2 of its limit of 3 GPUs"),
        ({"models": {"A100": 3}}, {"gpu": 2}, "A100"),
        ({"cpu": 12}, {"cpu": 8}, "holds 8 of its limit of 12"),
        ({"memory": "48Gi"}, {"memory": "32Gi"}, "holds 32Gi of its limit of 48Gi"),
    ],
)
def test_a_limit_holds_however_idle_the_fleet_is(limit, needs, words):
    fleet = Scenario(node(gpus=8), config={"teams": {"vision": {"limit": limit}}})
    fleet.submit("first", "vision", **needs)
    second = fleet.submit("second", "vision", **needs)
    assert second.reason.code == "team_at_limit"
    assert words in second.reason.message
    fleet.run()
    assert fleet.started_ms("second") == ms("1h")


def test_a_team_at_its_limit_for_one_model_is_given_another():
    config = {"teams": {"vision": {"limit": {"models": {"H100": 1}}}}}
    fleet = Scenario(node("h", gpus=8, model="H100"), node("a", gpus=2), config=config)
    jobs = [fleet.submit(f"j{index}", "vision", gpu=1) for index in range(4)]
    assert sorted(job.run.nodes[0] for job in jobs if job.runs) == ["a", "a", "h"]


def test_teams_share_their_departments_limit():
    teams = {"vision": {"department": "research"}, "speech": {"department": "research"}, "ads": {}}
    fleet = Scenario(
        node(gpus=8), config={"teams": teams, "departments": {"research": {"limit": {"gpu": 4}}}}
    )
    fleet.submit("a", "vision", gpu=3)
    blocked = fleet.submit("b", "speech", gpu=2)
    fleet.submit("c", "ads", gpu=5)
    assert (fleet.running(), blocked.reason.code) == ({"a", "c"}, "department_at_limit")


def test_a_cap_on_a_class_leaves_the_teams_other_work_alone():
    fleet = Scenario(node(gpus=8), config={"teams": {"vision": {"class_limits": {"high": {"gpu": 2}}}}})
    fleet.submit("a", "vision", gpu=2, priority="high")
    capped = fleet.submit("b", "vision", gpu=1, priority="high")
    fleet.submit("c", "vision", gpu=4)
    assert (fleet.running(), capped.reason.code) == ({"a", "c"}, "class_at_limit")


def test_an_idle_guarantee_is_lent_only_to_preemptible_work_and_is_taken_back():
    teams = {"vision": {"guaranteed": {"gpu": 2}}, "speech": {"guaranteed": {"gpu": 2}}}
    fleet = Scenario(node(gpus=4), config={"teams": teams})
    fleet.submit("own", "speech", gpu=2, timeout="8h")
    firm = fleet.submit("firm", "speech", gpu=2, timeout="8h")
    borrower = fleet.submit("borrower", "speech", gpu=2, timeout="8h", preemptible=True)
    assert (fleet.running(), firm.reason.code) == ({"own", "borrower"}, "promised_to_others")

    fleet.until("1h")
    fleet.submit("owner", "vision", gpu=2, priority="low")
    assert fleet.running() == {"own", "owner"}
    assert (borrower.run.stop.reason.by, borrower.run.stop.reason.rule) == ("owner", "reclaim")


def test_a_spent_budget_is_a_wait_that_ends_with_its_period():
    fleet = Scenario(
        node(gpus=8), config={"teams": {"vision": {"budget": {"gpu_hours": 10, "period": "day"}}}}
    )
    fleet.submit("first", "vision", gpu=8)
    second = fleet.submit("second", "vision", gpu=4)
    fleet.until("2h")
    assert second.reason.code == "budget_spent"
    fleet.run()
    assert fleet.started_ms("second") == ms("1d")


def test_overflow_is_a_last_resort_for_teams_that_are_allowed_it():
    pools = [{"name": "own"}, {"name": "rented", "on_demand": True}]
    config = {"pools": pools, "teams": {"rich": {"on_demand": True}, "plain": {}}}
    fleet = Scenario(node("own", 1, pool="own"), node("rented", 4, pool="rented"), config=config)
    first = fleet.submit("first", "rich", gpu=1)
    fleet.submit("waits", "plain", gpu=1)
    spilt = fleet.submit("spilt", "rich", gpu=1)
    assert (fleet.running(), spilt.admission.rule) == ({"first", "spilt"}, "overflow")
    assert [first.run.nodes[0], spilt.run.nodes[0]] == ["own", "rented"]


def test_a_pool_can_be_kept_for_gangs():
    pools = [{"name": "small", "work": "single_node"}, {"name": "large", "work": "multi_node"}]
    nodes = node("s", 1, pool="small"), node("l1", 8, pool="large"), node("l2", 8, pool="large")
    fleet = Scenario(*nodes, config={"pools": pools})
    for job in ("a", "b"):
        fleet.submit(job, gpu=1)
    fleet.submit("gang", gpu=8, replicas=2)
    assert fleet.running() == {"a", "gang"}


@pytest.mark.parametrize(("activity", "outcome"), [("idle", "failed"), ("blind", "succeeded")])
def test_an_idle_run_is_warned_and_stopped_but_blind_telemetry_is_not_idleness(activity, outcome):
    fleet = Scenario(node(gpus=1), config={"policy": {"idle": {"warn_after": "10m", "stop_after": "20m"}}})
    job = fleet.submit("job", gpu=1)
    fleet.tell(ActivityChanged(job="job", run=1, activity=activity))
    fleet.until("15m")
    assert any(note.code == "idle_warning" for note in job.notes) == (activity == "idle")
    fleet.run()
    assert (job.outcome, job.run.ended_ms) == (outcome, ms("20m" if activity == "idle" else "1h"))


def test_k13a_a_changed_limit_kills_nothing_and_a_raised_one_starts_a_job_by_itself():
    def with_vision(**vision):
        return {"teams": {"vision": vision, "speech": {}}}

    fleet = Scenario(node(gpus=4), config=with_vision(limit={"gpu": 4}))
    running = fleet.submit("running", "vision", gpu=3, timeout="4h")
    fleet.configure(with_vision())
    fleet.configure(with_vision(limit={"gpu": 2}))
    fleet.submit("pair", "speech", gpu=2)
    short = fleet.submit("short", "vision", gpu=1, timeout="10m")
    fleet.until("1h")
    assert (fleet.running(), running.run.metered_gpu_milli) == ({"running"}, 3000)
    assert "holds 3 of its limit of 2" in short.reason.message

    fleet.configure(with_vision(limit={"gpu": 4}))
    assert fleet.running() == {"running", "short"}


def test_k13b_with_more_promised_than_is_up_scheduling_goes_on_and_the_policy_shows_it():
    teams = {"vision": {"guaranteed": {"gpu": 4}}, "speech": {"guaranteed": {"gpu": 4}}}
    fleet = Scenario(node("n1", gpus=4), node("n2", gpus=4), config={"teams": teams})
    assert published(fleet).shortfalls == ()
    fleet.lose_node("n2")
    fleet.restart("admission")
    fleet.submit("job", "vision", gpu=4)

    [shortfall] = published(fleet).shortfalls
    assert (fleet.running(), shortfall.promised, shortfall.present) == ({"job"}, 8000, 4000)


def test_the_published_policy_has_the_numbers_in_force():
    teams = {
        "vision": {"department": "research", "limit": {"gpu": 4}, "budget": {"gpu_hours": 50}},
        "ads": {},
    }
    config = {"teams": teams, "departments": {"research": {}}, "policy": {"half_life": "36h"}}
    fleet = Scenario(node(gpus=8), config=config)
    fleet.submit("a", "vision", gpu=3)
    fleet.submit("b", "ads", gpu=1)
    fleet.until("30m")

    view = published(fleet)
    assert "half-life of 1d12h" in {rule.name: rule.text for rule in view.rules}["fair_share"]
    assert [(each.name, each.limits, each.gpus_held, each.recent_share) for each in view.teams] == [
        ("research", (), 3, 0.75),
        ("vision", ("4 GPUs", "50 GPU-hours a month"), 3, 0.75),
        ("ads", (), 1, 0.25),
    ]


def test_a_submitter_at_their_limit_leaves_the_rest_of_the_team_alone():
    team = {"limit_per_submitter": {"gpu": 2}, "submitter_limits": {"ci": {"gpu": 1}, "lead": {}}}
    fleet = Scenario(node(gpus=16), config={"teams": {"vision": team}})
    for name in ("ana", "bo", "ci", "lead"):
        for index in range(3):
            fleet.submit(f"{name}{index}", "vision", gpu=1, submitter=name)
    assert fleet.running() == {"ana0", "ana1", "bo0", "bo1", "ci0", "lead0", "lead1", "lead2"}
    assert fleet.jobs["ana2"].reason.message == (
        "submitter ana holds 2 of its limit of 2 GPUs in team vision; this job needs 1"
    )
    assert published(fleet).teams[0].limits == ("2 GPUs for each submitter", "1 GPU for ci")


def test_why_names_the_job_for_which_quota_is_kept_as_the_log_does():
    fleet = Scenario(node(gpus=8), config={"teams": {"vision": {"limit": {"gpu": 4}}}})
    fleet.submit("running", "vision", gpu=2)
    fleet.submit("large", "vision", gpu=4)
    small = fleet.submit("small", "vision", gpu=1, timeout="2h")
    assert (small.reason.code, small.reason.job) == ("quota_kept", "large")
    assert fleet.advisor.explain(small, fleet.now_ms)[0] == small.reason
