"""A gang that loses a node keeps its place."""

from collections import Counter

import pytest

from fabric_jobs.gateway.accounts import account_of
from fabric_jobs.state.goodput import time_spent
from fabric_schemas.claim import Topology
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.units import HOUR_MS, MINUTE_MS, SECOND_MS


def gang(fleet, **fields):
    fields = {"gpu": 8, "replicas": 3, "timeout": "99h", "runtime": "10h", "checkpoint": "30m"} | fields
    return fleet.submit("gang", "vision", checkpoint_interval_ms=30 * MINUTE_MS, **fields)


def test_it_keeps_its_other_nodes_pays_for_them_and_is_first_for_the_next_that_frees(fleet):
    fleet = fleet(nodes=4)
    job = gang(fleet)
    fleet.submit("busy", "speech", gpu=8, runtime="1h", timeout="2h")
    older = fleet.submit("older", "speech", gpu=8, runtime="1m")
    fleet.until("40m")
    fleet.lose_node("n1")
    fleet.until("45m")
    assert (job.reason.code, older.phase) == ("keeping_nodes", "queued")
    assert "it keeps 2 of its nodes (16 GPUs, which are metered)" in job.reason.message

    fleet.run()
    assert [sorted(run.nodes) for run in job.runs] == [["n0", "n1", "n2"], ["n0", "n2", "n3"]]
    held = [(each.start_ms // MINUTE_MS, each.gpu_milli) for each in account_of(job, fleet.now_ms).held]
    assert held == [(0, 24_000), (40, 16_000), (60, 24_000)]
    spent = Counter()
    for each in time_spent(job, fleet.now_ms):
        spent[each.use] += each.end_ms - each.start_ms
    assert +spent == {"trained": 10 * HOUR_MS, "redone": 10 * MINUTE_MS, "faults": 20 * MINUTE_MS}


def test_it_gives_them_up_when_the_time_is_over_or_it_is_cancelled(fleet):
    for ending, freed_ms in (("time", 10 * MINUTE_MS), ("cancel", MINUTE_MS)):
        site = fleet(health={"keep_gangs_for": "10m"})
        gang(site)
        site.submit("next", "speech", gpu=8)
        site.lose_node("n1")
        site.until("1m")
        if ending == "cancel":
            site.cancel("gang")
        site.until("1h")
        assert site.started_ms("next") == freed_ms


def test_its_replacement_comes_from_preemptible_work_within_its_topology(fleet):
    fleet = fleet(nodes=8, racks_of=4)
    job = gang(fleet, topology=Topology(within="rack"))
    fleet.submit("near", "speech", gpu=8, preemptible=True, timeout="9h")
    assert fleet.nodes_of("near") == ["n3"]
    fleet.submit("far", "speech", gpu=8, replicas=2, timeout="9h")
    fleet.until("1h")
    fleet.lose_node("n1")
    fleet.advance("1m")

    assert [(each.job, each.reason.rule) for each in fleet.events(StopRequested)] == [("near", "repair")]
    assert sorted(job.run.nodes) == ["n0", "n2", "n3"]


def test_a_spare_stands_by_while_a_large_gang_runs_and_no_longer(fleet):
    fleet = fleet(nodes=5, health={"spares": 1, "large_gang": 3})
    job = gang(fleet)
    for number in range(2):
        fleet.submit(f"j{number}", "speech", gpu=8, timeout="99h")
    (spare,) = fleet.state.health.spares
    assert fleet.running() == {"gang", "j0"}

    fleet.lose_node("n1")
    fleet.advance(SECOND_MS)
    assert sorted(job.run.nodes) == ["n0", "n2", spare]
    fleet.cancel("gang")
    assert (fleet.state.health.spares, fleet.running()) == ((), {"j0", "j1"})


def test_a_silent_node_under_it_is_checked_and_replaced_at_no_cost_of_a_retry(fleet):
    fleet = fleet(nodes=4, health={"check": {"command": "diagnose"}})
    job = gang(fleet)
    fleet.until("1h")
    fleet.silence("n2")
    fleet.until("2h")
    assert (job.phase, sorted(job.run.nodes), fleet.quarantine("n2").cause) == (
        "running",
        ["n0", "n1", "n3"],
        "check",
    )


@pytest.mark.parametrize(("silent", "nodes"), [(None, ["n0", "n1", "n2"]), ("n1", ["n0", "n2", "n3"])])
def test_its_nodes_can_be_checked_before_it_starts(fleet, silent, nodes):
    check = {"command": "diagnose", "before_large_gangs": True}
    fleet = fleet(nodes=4, health={"check": check, "large_gang": 3})
    fleet.silence(silent)
    job = gang(fleet)
    assert "while they are checked" in job.reason.message
    fleet.until("20h")
    assert ([sorted(run.nodes) for run in job.runs], fleet.started_ms("gang")) == ([nodes], MINUTE_MS)
    assert len(account_of(job, fleet.now_ms).held) == 1


def test_one_that_makes_progress_can_lose_any_number_of_nodes(fleet):
    fleet = fleet(nodes=4)
    job = gang(fleet, runtime="90h")
    for _ in range(30):
        fleet.advance("2h")
        fleet.lose_node(lost := job.run.nodes[0])
        fleet.restore_node(lost)
    fleet.run()
    assert (job.phase, len(job.runs)) == ("succeeded", 31)
