"""Which node is blamed for failures, on what evidence, and how it comes back."""

import itertools

import pytest

from fabric_jobs.simulator.execution import Behaviour
from fabric_jobs.state.copying import copy_of
from fabric_jobs.state.projections import POLICY
from fabric_schemas.claim import NODE_LABEL, Topology
from fabric_schemas.events.health import NodeCleared, NodeQuarantined
from fabric_schemas.events.jobs import Accepted, Submitted
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.runs import Exited
from fabric_schemas.reasons.executor import NonZeroExit, Stuck
from fabric_schemas.units import DAY_MS, MINUTE_MS
from tests.support.builders import spec

CHECKED = {"check": {"command": "diagnose"}}
TEAMS = ("vision", "speech", "robots")
MACHINE = {
    "name": "g.8",
    "cpu": 64,
    "memory": "512Gi",
    "gpu": {"model": "A100", "count": 8, "memory": "80Gi"},
}
GROWING_FILE = {
    "pools": [{"name": "burst", "grow": {"max": 2}}],
    "cloud": {"catalogue": [MACHINE | {"usd_per_hour": 30}]},
}


def three_jobs(fleet, teams=TEAMS, prefix="j", **fields):
    fields = {"gpu": 1, "runtime": "2m", "retries": 1} | fields
    return [fleet.submit(f"{prefix}{n}", team, **fields) for n, team in zip(range(3), itertools.cycle(teams))]


def sweep(fleet, count, exit_code=0, **fields):
    for number in range(count):
        job = f"s-{number}"
        fleet.execution.behaviours[job] = Behaviour(2 * MINUTE_MS, exit_code=exit_code)
        fleet.write(Submitted(job=job, team="vision", group="s", group_size=count))
        fleet.write(Accepted(job=job, spec=spec(gpu=1, **fields)))
    fleet.settle()
    return [fleet.jobs[f"s-{number}"] for number in range(count)]


def causes(fleet):
    return [(each.name, each.cause, each.team) for each in fleet.events(NodeQuarantined)]


def test_a_retry_waits_for_a_busy_node_rather_than_go_back_to_a_free_one_that_failed_it(fleet):
    fleet = fleet()
    fleet.silence("n0"), fleet.silence("n1")
    job = fleet.submit("job", "vision", gpu=8, runtime="2m", retries=2)
    fleet.submit("filler", "speech", gpu=8, runtime="30m", node_labels=((NODE_LABEL, "n2"),))
    fleet.until("10m")
    assert "2 have failed this job before" in fleet.why(job).message
    fleet.run()
    assert (fleet.nodes_of("job"), job.phase) == (["n0", "n1", "n2"], "succeeded")


def test_it_goes_back_when_no_other_node_would_do(fleet):
    fleet = fleet(nodes=1)
    fleet.submit("job", "vision", gpu=1, runtime="1m", exit_code=1, retries=1)
    fleet.run()
    assert fleet.nodes_of("job") == ["n0", "n0"]


def test_a_node_that_fails_jobs_which_work_elsewhere_is_blamed_and_their_retries_come_back(fleet):
    fleet = fleet()
    fleet.silence("n0")
    jobs = three_jobs(fleet, runtime="1h", timeout="2h")
    fleet.until("8m")

    assert causes(fleet) == [("n0", "suspicion", None), ("n0", "failures", None)]
    assert {each.job for each in fleet.quarantine("n0").evidence} == {"j0", "j1", "j2"}
    assert all(job.runs[0].is_excused and job.phase == "running" for job in jobs)
    assert copy_of(fleet.state, POLICY).ledger.nodes["n0"].access.is_quarantined


def test_a_sweep_without_retries_gets_them_all_the_same(fleet):
    fleet = fleet()
    fleet.silence("n0")
    jobs = sweep(fleet, 24)
    fleet.run()

    # The first to fail wait only a moment for others to join them.
    failed = [job.id for job in jobs if job.phase == "failed"]
    blame = next(each for each in fleet.events(NodeQuarantined) if each.cause == "failures")
    assert len(failed) < 3
    assert set(failed) <= {each.job for each in blame.evidence}
    assert any("node_in_doubt" in [code for *_, code in fleet.timeline(job.id)] for job in jobs)


@pytest.mark.parametrize("retries", [0, 2])
def test_jobs_that_fail_everywhere_condemn_no_node_and_get_no_run_back(fleet, retries):
    fleet = fleet()
    jobs = sweep(fleet, 40, exit_code=1, retries=retries) + three_jobs(fleet, exit_code=1, retries=retries)
    fleet.run()

    assert {(job.phase, len(job.runs)) for job in jobs} == {("failed", retries + 1)}
    assert {cause for _, cause, _ in causes(fleet)} <= {"suspicion"}
    assert not fleet.state.ledger.access


def test_a_team_that_fails_on_purpose_takes_a_node_only_from_itself(fleet):
    fleet = fleet()
    fleet.silence("n0")
    three_jobs(fleet, ["vision"])
    fleet.until("5m")
    fleet.silence("n0", False)
    assert (fleet.quarantine("n0").cause, fleet.quarantine("n0").team) == ("failures", "vision")

    fleet.submit("own", "vision", gpu=8), fleet.submit("other", "speech", gpu=8)
    assert (fleet.nodes_of("own"), fleet.nodes_of("other")) == (["n1"], ["n0"])


def test_evidence_takes_no_more_than_its_part_of_a_pool(fleet):
    fleet = fleet(nodes=20, health={"most_quarantined": 0.1, "probation": "1d"})
    for number in range(5):
        fleet.silence(f"n{number}")
    for number, team in zip(range(160), itertools.cycle(TEAMS)):
        fleet.submit(f"j{number}", team, gpu=1, runtime="10m", retries=5)
    fleet.until("2h")
    assert len(fleet.state.ledger.access) == 2


@pytest.mark.parametrize(("pools_part_is_taken", "team"), [(False, None), (True, "vision")])
def test_one_teams_quarantine_grows_to_all_only_within_the_pools_part(fleet, pools_part_is_taken, team):
    fleet = fleet(health={"probation": "1d"})
    fleet.silence("n0")
    three_jobs(fleet, ["vision"])
    fleet.until("5m")
    if pools_part_is_taken:
        fleet.tell(NodeQuarantined(name="n2", cause="failures", until_ms=DAY_MS))
    three_jobs(fleet, ["speech", "robots"], prefix="k")
    fleet.until("10m")
    assert fleet.quarantine("n0").team == team


def test_one_bad_card_is_found_though_the_others_work(fleet):
    fleet = fleet()
    fleet.submit("holder", "vision", gpu=7, runtime="3m")
    for number, team in enumerate(TEAMS):
        job = fleet.submit(f"j{number}", team, gpu=1, runtime="1m", retries=1)
        fleet.tell(Exited(job=job.id, run=1, ending="failed", exit_code=1, reason=NonZeroExit(exit_code=1)))
    fleet.until("4m")
    assert fleet.quarantine("n0").cause == "failures"


def test_the_node_common_to_gangs_that_name_no_replica_is_found(fleet):
    fleet = fleet(nodes=4, health={"keep_gangs_for": "0s"})
    for number, (team, other) in enumerate(zip(TEAMS, ("n1", "n2", "n3"), strict=True)):
        for name in {"n1", "n2", "n3"} - {other}:
            fleet.lose_node(name)
        job = fleet.submit(f"g{number}", team, gpu=8, replicas=2, topology=Topology(one_per_node=True))
        fleet.tell(Exited(job=job.id, run=1, ending="failed", exit_code=1, reason=NonZeroExit(exit_code=1)))
        for name in ("n1", "n2", "n3"):
            fleet.restore_node(name)
    assert causes(fleet) == [("n0", "suspicion", None)]


def test_a_node_returns_only_by_passing_after_ever_longer_probations(fleet):
    fleet = fleet(health=CHECKED)
    fleet.silence("n0")
    jobs = three_jobs(fleet, retries=0, runtime="1h")
    fleet.until("2h")
    strikes = [each for each in fleet.entries if getattr(each.event, "cause", None) == "check"]
    assert [(each.event.until_ms - each.time_ms) // MINUTE_MS for each in strikes] == [10, 20, 40, 80]
    assert not fleet.events(NodeCleared)
    assert any(job.phase == "succeeded" for job in jobs)

    fleet.silence("n0", False)
    fleet.run()
    assert fleet.events(NodeCleared) == [NodeCleared(name="n0", cause="check")]


def test_a_node_that_was_down_is_checked_before_it_takes_work(fleet):
    fleet = fleet(nodes=1, health=CHECKED)
    fleet.lose_node("n0")
    job = fleet.submit("job", "vision", gpu=1)
    fleet.restore_node("n0")
    assert "1 is quarantined" in fleet.why(job).message
    fleet.run()
    assert fleet.started_ms("job") == MINUTE_MS


def test_a_check_that_still_waits_ends_when_its_node_is_removed(fleet):
    fleet = fleet(nodes=1, health=CHECKED)
    fleet.submit("holder", "vision", gpu=8)
    fleet.tell(NodeQuarantined(name="n0", cause="down"))
    [check] = (job for name, job in fleet.jobs.items() if name != "holder")
    assert check.phase == "queued"
    fleet.tell(NodeRemoved(name="n0"))
    assert (check.outcome, check.outcome_reason.code) == ("failed", "node_lost")


def test_a_node_condition_counts_until_it_is_mended(fleet):
    fleet = fleet()
    healthy = fleet.state.ledger.nodes["n0"].node
    fleet.tell(NodeReported(node=healthy.model_copy(update={"problems": ("KernelDeadlock: TaskHung",)})))
    fleet.until("1h")
    assert fleet.quarantine("n0").detail == "KernelDeadlock: TaskHung"
    fleet.tell(NodeReported(node=healthy))
    assert fleet.quarantine("n0") is None


def test_a_bought_machine_that_is_blamed_is_replaced(fleet):
    fleet = fleet(nodes=0, health=CHECKED, **GROWING_FILE)
    fleet.silence("burst-1")
    jobs = three_jobs(fleet, retries=3)
    fleet.run()
    assert {(job.phase, job.run.nodes) for job in jobs} == {("succeeded", ("burst-2",))}
    assert not fleet.state.machines.live
    assert not fleet.state.health.by_node.get("burst-1")


@pytest.mark.parametrize(
    ("fields", "runs"),
    [
        pytest.param({"never_retry_on": (3,), "retries": 5}, 1, id="never"),
        pytest.param({"always_retry_on": (3,), "retries": 0}, 20, id="always, but not for ever"),
        pytest.param({"always_retry_on": (4,), "retries": 1}, 2, id="another code"),
    ],
)
def test_exit_codes_can_be_always_or_never_worth_a_retry(fleet, fields, runs):
    fleet = fleet()
    job = fleet.submit("job", "vision", runtime="1m", exit_code=3, **fields)
    fleet.run()
    assert (job.phase, len(job.runs)) == ("failed", runs)


def test_a_stuck_job_is_restarted_three_times_in_a_row_before_it_spends_retries(fleet):
    fleet = fleet(nodes=1)
    job = fleet.submit("job", "vision", stuck_after_ms=1000, retries=1)
    while job.phase != "failed":
        fleet.tell(Exited(job="job", run=job.run.number, ending="failed", reason=Stuck(silent_ms=1000)))
        fleet.advance("1m")
    assert (len(job.runs), job.reason.code) == (5, "stuck")
