from collections import Counter

import pytest

from fabric_jobs.capacity.ledger import Tenancy
from fabric_jobs.capacity.search import find_room
from fabric_jobs.capacity.tally import why_no_room
from fabric_schemas.claim import Slot, Topology
from fabric_schemas.events.nodes import NodeCordoned, NodeRemoved, NodeReported
from fabric_schemas.files.config import read_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.node import OutsideUse
from tests.support.builders import Log, claim, node, spec


def fleet(*nodes):
    return Log(*nodes).state.ledger


def racks(**sizes):
    """`a1=2` is two nodes in rack a1 of block a."""
    return fleet(
        *(
            node(f"{rack}-{index}", gpus=8, labels={"rack": rack[1], "block": rack[0]})
            for rack, size in sizes.items()
            for index in range(size)
        )
    )


def nodes_of(slots):
    return slots and [slot.node for slot in slots]


def racks_of(slots):
    return slots and Counter(slot.node[:2] for slot in slots)


def occupy(ledger, name, gpus):
    ledger.hold(f"on-{name}", claim(gpu=gpus), [Slot(node=name, devices=tuple(range(gpus)))])


@pytest.mark.parametrize(
    ("replicas", "topology", "expected"),
    [
        pytest.param(3, {"within": "rack"}, {"a2": 3}, id="the smallest rack that will do"),
        pytest.param(2, {"within": "block"}, {"a1": 2}, id="tighter than it asks if it can be"),
        pytest.param(6, {"within": "rack"}, None, id="racks of one name in two blocks are two racks"),
        pytest.param(7, {"within": "block"}, {"a3": 5, "a1": 2}, id="as few racks as will do"),
        pytest.param(7, {"prefer": "rack"}, {"a3": 5, "a1": 2}, id="a preference falls back one level"),
        pytest.param(12, {"prefer": "rack"}, {"a1": 2, "a2": 3, "a3": 5, "b1": 2}, id="and then to anywhere"),
        pytest.param(12, {"prefer": "rack", "within": "block"}, None, id="but not past what it requires"),
        pytest.param(2, {"within": "zone"}, None, id="a node with no such label is in no domain"),
    ],
)
def test_a_gang_gets_the_tightest_domain(replicas, topology, expected):
    ledger = racks(a1=2, a2=3, a3=5, b1=4)
    assert (
        racks_of(find_room(ledger, spec(gpu=8, replicas=replicas, topology=Topology(**topology)))) == expected
    )


def test_a_gang_spans_pools_only_when_no_one_pool_will_do():
    ledger = fleet(node("a", gpus=8), node("h1", gpus=8, model="H100"), node("h2", gpus=8, model="H100"))
    assert nodes_of(find_room(ledger, spec(gpu=8, replicas=2))) == ["h1", "h2"]
    assert nodes_of(find_room(ledger, spec(gpu=8, replicas=3))) == ["h1", "h2", "a"]


def test_a_bad_node_is_a_last_resort_and_a_barred_one_none():
    ledger, job = fleet(node("n1", gpus=1), node("n2", gpus=1)), spec(gpu=1)
    assert nodes_of(find_room(ledger, job, avoid=["n1"])) == ["n2"]
    assert nodes_of(find_room(ledger, job, avoid=["n1"], barred=["n2"])) == ["n1"]
    assert find_room(ledger, job, barred=["n1", "n2"]) is None


def test_a_bought_machine_takes_only_the_jobs_that_its_tenancy_allows():
    ledger = fleet(*(node(name, gpus=1) for name in ("spot", "brief", "kept", "leaving")))
    ledger.set_tenancy("spot", Tenancy(spot=True))
    ledger.set_tenancy("brief", Tenancy(ends_ms=3_600_000))
    ledger.set_tenancy("kept", Tenancy(kept_for=frozenset({"mine"})))
    ledger.set_tenancy("leaving", Tenancy(closed=True))

    assert find_room(ledger, spec(gpu=1), now_ms=1) is None
    assert nodes_of(find_room(ledger, spec(gpu=1))) == ["brief"]
    assert nodes_of(find_room(ledger, spec(gpu=1), job="mine", now_ms=1)) == ["kept"]
    assert nodes_of(find_room(ledger, spec(gpu=1, preemptible=True), now_ms=1)) == ["spot"]
    tally = why_no_room(ledger, spec(gpu=1), now_ms=1).tally
    assert {line.unmet.constraint for line in tally} == {"spot", "lifetime", "reserved", "leaving"}


def test_the_tally_counts_each_node_once():
    others = [node(f"l{index}", gpus=1, model="L4") for index in range(8)]
    ledger = fleet(*others, *(node(f"a{index}", gpus=1, scratch="40Gi") for index in range(4)))
    for index in range(4):
        ledger.hold(f"fat{index}", claim(scratch="20Gi"), [Slot(node=f"a{index}")])

    reason = why_no_room(ledger, spec(gpu=1, models=["A100"], scratch="30Gi"))
    assert reason.message == "0 of 12 nodes fit: 8 have another GPU model, 4 lack 30Gi of free scratch"


def test_the_tally_of_a_gang_counts_replicas():
    ledger = racks(a1=3, a2=3)
    occupy(ledger, "a1-0", 1), occupy(ledger, "a2-0", 1)
    reason = why_no_room(ledger, spec(gpu=8, replicas=3, topology=Topology(within="rack")))
    assert reason.message == (
        "4 of 6 nodes fit: 2 lack 8 GPUs free; there is room in one rack for 2 of its 3 replicas"
    )


def test_a_busy_fleet_and_a_broken_one_have_different_codes():
    log, job = Log(node("n1", gpus=1)), spec(gpu=1)
    occupy(log.state.ledger, "n1", 1)
    assert why_no_room(log.state.ledger, job).code == "no_room"

    log.write(NodeCordoned(name="n1"))
    log.state.ledger.release("on-n1")
    reason = why_no_room(log.state.ledger, job)
    assert (reason.code, reason.tally[0].unmet.constraint) == ("nodes_unavailable", "cordon")


def test_outside_pods_take_room_and_are_named():
    log = Log()
    log.write(
        NodeReported(node=node(gpus=8), outside=OutsideUse(devices=tuple(range(8)), pods=("lab/notebook",)))
    )
    assert (
        "pods that Fabric did not start are in the way (lab/notebook)"
        in why_no_room(log.state.ledger, spec(gpu=8)).message
    )


def test_what_is_held_survives_a_node_that_goes_and_returns():
    log = Log(node(gpus=2))
    occupy(log.state.ledger, "n1", 1)
    log.write(NodeRemoved(name="n1"))
    log.write(NodeReported(node=node(gpus=2)))
    assert log.state.ledger.nodes["n1"].free_gpu_milli == [0, 1000]


@pytest.mark.parametrize(
    "slot",
    [
        pytest.param({"devices": (0,)}, id="a card that is held"),
        pytest.param({"devices": (1, 1)}, id="one card twice"),
        pytest.param({"devices": (2,)}, id="a card that is not there"),
        pytest.param({"devices": (1,), "device_milli": 500}, id="a slice without a fence"),
        pytest.param(
            {"devices": (1,), "mig_profile": "7g.80gb", "mig_position": 0}, id="MIG on a plain card"
        ),
        pytest.param({"devices": (1,), "nic": 0}, id="a network card that is not there"),
    ],
)
def test_the_ledger_refuses_and_keeps_what_the_job_had(slot):
    ledger, had = fleet(node(gpus=2), node("n2", gpus=1)), (Slot(node="n2", devices=(0,)),)
    occupy(ledger, "n1", 1)
    ledger.hold("job", claim(gpu=1), had)

    assert not ledger.are_free("job", claim(gpu=1), [Slot(node="n1", **slot)])
    assert [state.free_gpu_milli for state in ledger.nodes.values()] == [[0, 1000], [0]]
    assert ledger.holdings["job"][1] == had


def test_declared_nodes_stand_in_the_operators_hierarchy():
    config = read_config(b"""
topology: [host, rack, {name: room, label: acme.com/room}]
pools:
  - name: A100
    nodes: 3
    machine: {cpu: 16, memory: 64Gi, driver: 615.10, gpu: {model: A100, count: 4}}
    labels: {tier: 1}
    taints: team=vision
    topology: {rack: 2, room: north}
""")
    nodes = config.pools[0].declared_nodes(config.topology)
    assert [(each.name, each.labels["rack"]) for each in nodes] == [
        ("a100-1", "a100-rack-1"),
        ("a100-2", "a100-rack-1"),
        ("a100-3", "a100-rack-2"),
    ]
    assert nodes[0].labels == {"tier": "1", "rack": "a100-rack-1", "acme.com/room": "north"}
    assert (nodes[0].taints, nodes[0].driver) == (("team=vision",), "615.10")
    assert type(config).model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("slices: {min: 2}", "parts of one GPU"),
        ("slices: {skip_audit: true}", "skip_audit"),
        ("slices: {evidence_lasts: 1s}", "at least 1m"),
        ("machine: {cpu: 1, memory: 1Gi, gpu: {model: L4, memory: 24Gi, mig: true}}", "no MIG profiles"),
        ("taints: ['a=b:NoSchedule']", "is not a taint"),
        ("topology: {rack: 0}", "at least 1"),
    ],
)
def test_a_bad_pool_is_refused_by_name(setting, complaint):
    with pytest.raises(BadFile, match=complaint):
        read_config(f"pools:\n  - name: a\n    {setting}\n".encode())
