"""A gang that wants a node for each replica, through the rules of every service."""

from fabric_jobs.capacity.tally import fits_when_idle, why_no_room
from fabric_jobs.simulator.tables import read_jobs
from fabric_jobs.simulator.workload import simulate
from fabric_schemas.claim import Topology
from fabric_schemas.config import Config
from fabric_schemas.events.machines import MachinesAssigned
from tests.support.builders import Log, node, spec
from tests.support.cloud import Burst
from tests.support.simulation import Scenario, ms

SPREAD = {"topology": Topology(one_per_node=True), "replicas": 2, "gpu": 1}


def nodes_of(job):
    return sorted(slot.node for slot in job.run.slots)


def two_nodes():
    return Scenario(node("n1", gpus=4), node("n2", gpus=4))


def test_each_replica_gets_a_node_which_other_jobs_may_share():
    fleet = two_nodes()
    assert [nodes_of(fleet.submit(name, **SPREAD)) for name in "ab"] == [["n1", "n2"]] * 2


def test_it_stays_in_one_pool_where_one_will_do():
    fleet = Scenario(node("a1", gpus=1), *(node(name, gpus=4, model="L4") for name in ("l1", "l2")))
    assert nodes_of(fleet.submit("gang", **SPREAD)) == ["l1", "l2"]


def test_it_waits_for_a_second_node_and_reserves_only_its_part_of_each():
    fleet = two_nodes()
    fleet.submit("full", gpu=4, timeout="1h")
    gang = fleet.submit("gang", **SPREAD)
    assert "room for 1 of its 2 replicas (one on each node)" in gang.reason.message
    assert sorted(slot.node for slot in fleet.state.reservations.by_job["gang"].slots) == ["n1", "n2"]

    fleet.submit("beside", gpu=3, timeout="9h")
    fleet.submit("in-the-way", gpu=1, timeout="9h")
    assert fleet.running() == {"full", "beside"}
    fleet.run()
    assert fleet.started_ms("gang") == ms("1h")


def test_it_backfills_beside_a_reservation_that_one_replica_does_not_delay():
    fleet = two_nodes()
    for name in "ab":
        fleet.submit(name, gpu=2, cpu=40, timeout="1h")
    fleet.submit("first", gpu=3, replicas=2, priority="high")
    fleet.submit("gang", timeout="9h", **SPREAD)
    assert fleet.running() == {"a", "b", "gang"}


def test_it_preempts_one_run_on_each_node():
    fleet = two_nodes()
    small = [fleet.submit(f"s{index}", gpu=1, priority="low", preemptible=True) for index in range(8)]
    fleet.until("5m")
    gang = fleet.submit("gang", priority="high", **SPREAD)
    fleet.until("7m")
    assert nodes_of(gang) == ["n1", "n2"]
    assert sum(job.preemptions for job in small) == 2


def test_the_answer_for_a_packed_gang_is_not_taken_for_it():
    ledger = Log(node(gpus=4)).state.ledger
    assert fits_when_idle(ledger, spec(gpu=1, replicas=2))
    assert not fits_when_idle(ledger, spec(**SPREAD))
    assert "its 2 replicas (one on each node)" in why_no_room(ledger, spec(**SPREAD)).message


def test_a_machine_is_bought_for_each_replica_and_a_like_gang_shares_them():
    cloud = Burst({"types": ["g.quad"]})
    gangs = [cloud.submit(name, **SPREAD) for name in "ab"]
    cloud.until("10m")
    assert cloud.bought() == ["g.quad"] * 2
    assert [nodes_of(gang) for gang in gangs] == [["burst-1", "burst-2"]] * 2


def test_a_machine_that_falls_away_is_not_replaced_by_one_that_the_gang_has():
    cloud = Burst({"types": ["g.quad"]})
    gang = cloud.submit("gang", **SPREAD)
    cloud.until("1m")
    cloud.join("burst-1", gpus=())
    cloud.tell(MachinesAssigned(job="gang", machines=("burst-2",)))
    cloud.until("50m")
    assert all(len(set(plan.machines)) == len(plan.machines) for plan in cloud.events(MachinesAssigned))
    assert len(set(nodes_of(gang))) == 2


def test_a_pool_that_may_not_have_a_machine_for_each_replica_cannot_hold_it():
    supply = Burst({"max": 1, "types": ["g.quad"]}).state.machines.supply
    assert supply.objections(spec(gpu=1, replicas=2), "burst", 0) == []
    assert "would be needed 2 times" in supply.objections(spec(**SPREAD), "burst", 0)[0]


def test_a_workload_table_can_ask_for_it(tmp_path):
    (tmp_path / "jobs.csv").write_text(
        "job,submit_s,runtime_s,timeout_s,replicas,cpu_milli,memory_mib,gpu_milli,one_per_node\n"
        "spread,0,10,60,2,1000,1,0,TRUE\npacked,100,10,60,2,1000,1,0,\n"
    )
    config = Config.model_validate(
        {"pools": [{"name": "a", "nodes": 2, "machine": {"cpu": 8, "memory": "8Gi"}}]}
    )
    runs = simulate(config, None, read_jobs(tmp_path / "jobs.csv", ["normal"])).runs
    assert [len({run.node for run in runs if run.job == job}) for job in ("spread", "packed")] == [2, 1]
