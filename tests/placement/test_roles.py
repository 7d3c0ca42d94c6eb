"""Gangs of unlike replicas, from the queue to the ledger."""

import random

import pytest

from fabric_schemas.claim import Slot, Topology
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.jobs import Admitted
from fabric_schemas.spec import Role
from tests.support.builders import Log, claim, node, spec
from tests.support.cloud import Burst
from tests.support.simulation import Scenario, ms

HEAD, WORKERS = (
    Role(name="head", claim=claim(cpu=32)),
    Role(name="worker", replicas=2, claim=claim(gpu=8, cpu=60)),
)
RACKS = {"topology": [{"name": "rack", "label": "rack"}]}


def roles(*given):
    whole = spec().with_roles(given)
    return {"roles": whole.roles, "claim": whole.claim, "replicas": whole.replicas}


def fleet_of(*nodes, config=None):
    fleet = Scenario(*nodes, config=config)
    fleet.tell(UpgradeFinished(rules=2))
    return fleet


def usual_nodes():
    return node("g1", gpus=8), node("g2", gpus=8), node("c1", pool="cpu", cpu=32)


def test_each_role_holds_its_own_claim_and_the_team_is_charged_their_sum():
    pools = [{"name": "a100", "usd_per_hour": 16}, {"name": "cpu", "usd_per_hour": 1}]
    fleet = fleet_of(*usual_nodes(), config={"pools": pools})

    run = fleet.submit("ray", **roles(HEAD, WORKERS)).run

    assert [(slot.node, len(slot.devices)) for slot in run.slots] == [("c1", 0), ("g1", 8), ("g2", 8)]
    assert {name: each.free_cpu_milli for name, each in fleet.state.ledger.nodes.items()} == {
        "c1": 0,
        "g1": 4000,
        "g2": 4000,
    }
    held = fleet.state.usage.of("default").held
    assert (held["gpu"], held["cpu"], run.metered_gpu_milli) == (16_000, 152_000, 16_000)
    assert run.hourly_price_micro == 33_000_000


def test_no_worker_starts_while_the_head_has_no_room_and_the_reason_names_it():
    fleet = fleet_of(*usual_nodes())
    fleet.submit("busy", cpu=8, pools=("cpu",), timeout="1h")

    job = fleet.submit("ray", **roles(HEAD, WORKERS))

    assert fleet.running() == {"busy"}
    assert job.reason.message.startswith("0 of 3 nodes fit its role head: 3 ")
    fleet.run()
    assert fleet.started_ms("ray") == ms("1h")


def test_it_preempts_and_is_preempted_whole():
    fleet = fleet_of(*usual_nodes())
    fleet.submit("low", priority="low", preemptible=True, timeout="8h", **roles(HEAD, WORKERS))
    fleet.submit("high", at="1h", priority="high", **roles(HEAD, WORKERS))

    fleet.until("90m")
    assert fleet.running() == {"high"}
    fleet.until("3h")
    assert fleet.running() == {"low"}


def test_machines_are_bought_for_its_workers_while_its_head_has_a_node():
    fleet = Burst({}, node("c1", pool="cpu", cpu=32), pools=[{"name": "cpu"}])
    fleet.tell(UpgradeFinished(rules=2))

    job = fleet.submit("ray", **roles(HEAD, WORKERS))
    fleet.until("10m")

    assert fleet.bought() == ["p.octo", "p.octo"]
    assert [len(slot.devices) for slot in job.run.slots] == [0, 8, 8]


def test_within_a_rack_it_passes_over_one_that_holds_only_its_workers():
    gpus = [node(f"{rack}{n}", gpus=8, labels={"rack": rack}) for rack in "ab" for n in (1, 2)]
    fleet = fleet_of(*gpus, node("b0", pool="cpu", cpu=32, labels={"rack": "b"}), config=RACKS)

    job = fleet.submit("ray", topology=Topology(within="rack"), **roles(HEAD, WORKERS))

    assert job.run.nodes == ("b0", "b1", "b2")


@pytest.mark.parametrize(
    ("head", "is_allowed"),
    [
        pytest.param(Slot(node="c1", claim=HEAD.claim), True, id="as asked"),
        pytest.param(Slot(node="g1", claim=HEAD.claim), False, id="beside a worker that has the cores"),
        pytest.param(Slot(node="g1", claim=claim(cpu=1)), False, id="with a smaller claim than its role's"),
    ],
)
def test_the_arbiter_counts_each_replica_by_its_own_claim(head, is_allowed):
    log = Log(*usual_nodes(), config={})
    log.write(UpgradeFinished(rules=2))
    log.queue("ray", **roles(HEAD, WORKERS))
    workers = (Slot(node=name, devices=tuple(range(8))) for name in ("g1", "g2"))

    assert log.write(Admitted(job="ray", run=1, room=(head, *workers))) == is_allowed


@pytest.mark.parametrize("seed", range(5))
def test_among_other_jobs_no_node_is_ever_overfilled_and_all_finish(seed):
    draw, fleet = random.Random(seed), fleet_of(*usual_nodes(), node("g3", gpus=8))
    nodes = fleet.state.ledger.nodes

    def check(_):
        used = dict.fromkeys(nodes, 0)
        for job in fleet.state.jobs.values():
            for slot, asked in zip(job.slots, job.spec.claims if job.slots else (), strict=True):
                assert len(slot.devices) == asked.gpu_count
                used[slot.node] += asked.cpu_milli
        assert all(
            0 <= each.node.cpu_milli - used[name] == each.free_cpu_milli for name, each in nodes.items()
        )

    fleet.observers.append(check)
    for number in range(40):
        head = Role(name="head", claim=claim(cpu=draw.choice((2, 16, 32))))
        each = claim(gpu=draw.choice((1, 4, 8)), cpu=draw.choice((4, 24)))
        workers = Role(name="worker", replicas=draw.randint(1, 3), claim=each)
        shape = roles(head, workers) if draw.random() < 0.6 else {"claim": each}
        urgency = draw.choice(({"priority": "high"}, {}, {"priority": "low", "preemptible": True}))
        fleet.submit(f"j{number}", at=draw.randint(1, ms("6h")), **shape, **urgency)
    fleet.run()

    assert {job.outcome for job in fleet.jobs.values()} == {"succeeded"}
    assert not fleet.state.ledger.holdings
