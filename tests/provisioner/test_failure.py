from itertools import pairwise

import pytest

from fabric_schemas.claim import Slot, Topology
from fabric_schemas.config import Config
from fabric_schemas.events.jobs import Admitted, Published
from fabric_schemas.events.machines import (
    MACHINE_LABEL,
    MachineInterrupted,
    MachineLaunched,
    MachineReady,
    MachineReleasing,
    MachineRequested,
)
from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.events.runs import Exited, Placed
from fabric_schemas.reasons.provisioner import MachineIdle
from fabric_schemas.units import GIB
from tests.support.builders import Log, node, spec
from tests.support.cloud import Burst, growing
from tests.support.simulation import ms

BY_HAND = {"boot": "100d"}
"""Machines join only as the test says."""


def test_one_timeline_shows_every_wait_apart_and_meters_only_the_run():
    s = Burst(
        {"types": ["g.small", "g.medium"], "idle": "0s"},
        teams={"default": {"limit": {"gpu": 2}}},
        quotas=[{"name": "G", "gpus": 1}],
        simulated={"shortages": [{"types": "g.small", "from": "5m"}]},
        pools=[{"name": "other", "grow": {"max": 1, "types": "g.small", "idle": "0s"}}],
    )
    s.submit("earlier", gpu=1, runtime="10m", pools=("other",))
    s.submit("a", gpu=1, pull="3m", runtime="20m", at="1m", pools=("burst",))
    s.run()

    assert s.timeline("a") == [
        ("1m", "admitted", "no_room"),
        ("1m1s", "provisioning", "account_quota"),
        ("12m7s", "provisioning", "machine_requested"),
        ("12m12s", "provisioning", "stock_out"),
        ("12m13s", "provisioning", "falling_back"),
        ("12m18s", "provisioning", "machine_booting"),
        ("14m18s", "pulling", None),
        ("17m18s", "running", None),
        ("37m18s", "succeeded", None),
    ]
    assert s.jobs["a"].run.held_ms(s.now_ms) == ms("23m")


def test_k3b_a_refused_gang_is_not_metered_and_its_wait_has_the_providers_reason():
    s = Burst(simulated={"quotas": [{"name": "P", "vcpus": 0}]})
    job = s.submit("gang", gpu=8, replicas=4)
    s.until("1h")
    assert "quota P allows 0 vCPUs" in job.reason.message
    s.cancel("gang")
    s.run()

    assert s.timeline("gang")[2:] == [
        ("6s", "provisioning", "provider_refused"),
        ("1h", "cancelled", "cancelled"),
    ]
    use = s.state.usage.of("default")
    assert (job.runs, use.holdings, use.used_since(0, s.now_ms), s.live) == ((), {}, 0, {})


def test_k5b_a_gangs_machines_are_kept_while_the_rest_come():
    s = Burst({"max": 10, "idle": "30m"}, join_timeout="3h", simulated=BY_HAND)
    job = s.submit("gang", gpu=8, replicas=10)
    for count in range(1, 11):
        s.until(count * ms("10m"))
        s.join(f"burst-{count}")
        if count == 6:
            assert "(6 of 10 ready)" in job.reason.message
            s.submit("intruder", gpu=1)

    assert (len(s.bought()), s.released()) == (10, [])
    assert (s.running(), len(job.run.nodes), job.run.placed_ms) == ({"gang"}, 10, ms("100m"))


def test_a_gang_gathers_machines_from_a_cloud_that_has_one_at_a_time():
    shortages = [{"stock": count, "until": f"{10 * count + 10}m"} for count in range(4)]
    s = Burst({"max": 4, "idle": "5m"}, simulated={"shortages": shortages})
    job = s.submit("gang", gpu=8, replicas=4)
    s.until("28m")
    assert "sold out of on-demand p.octo (2 of 4 ready)" in job.reason.message
    s.until("50m")

    assert (len(s.live), s.released(), s.running()) == (4, [], {"gang"})


def test_a_gangs_machines_are_given_back_if_the_rest_never_come():
    s = Burst(gather_timeout="30m", simulated={"shortages": [{"stock": 2}]})
    s.submit("gang", gpu=8, replicas=3)
    s.until("31m")

    assert s.released() == [("burst-1", "gang_incomplete"), ("burst-2", "gang_incomplete")]


def test_a_gang_that_keeps_gathering_in_vain_pauses_for_longer_each_time():
    s = Burst(gather_timeout="1h", simulated={"shortages": [{"stock": 2, "until": "19h"}]})
    job = s.submit("gang", gpu=8, replicas=3)
    s.until("19h")
    launches = sorted(
        {entry.time_ms // ms("1h") for entry in s.entries if isinstance(entry.event, MachineLaunched)}
    )
    assert (launches, job.reason.code) == ([0, 1, 3, 6, 11], "gang_incomplete")

    s.run()
    assert job.outcome == "succeeded"


def test_a_gang_moves_whole_to_a_zone_that_has_stock():
    s = Burst({"zones": ["a", "b"]}, simulated={"shortages": [{"zones": "a", "stock": 1}]})
    job = s.submit("gang", gpu=8, replicas=2, topology=Topology(within="zone"))
    s.until("30m")

    assert [s.live[name].order.zone for name in job.run.nodes] == ["b", "b"]
    assert len(s.live) == 2


def test_k6a_a_type_that_joins_smaller_than_declared_is_bought_once():
    s = Burst({"types": "g.small", "disk": "100Gi"}, overhead={"disk": 0}, simulated=BY_HAND)
    job = s.submit("a", gpu=1, scratch="100Gi")
    s.until("2m")
    s.join("burst-1", scratch_bytes=96 * GIB)
    s.until("12h")

    assert (len(s.bought()), s.live, job.outcome) == (1, {}, "failed")
    assert "lacks 102400Mi of scratch (it has 98304Mi)" in job.reason.message
    assert not s.state.machines.supply.could_hold(job.spec, s.now_ms)

    s.configure(growing({"types": "g.small", "disk": "120Gi"}, overhead={"disk": 0}))
    assert s.state.machines.supply.could_hold(job.spec, s.now_ms)


def test_k6b_a_slow_and_flapping_node_is_waited_for_across_a_restart():
    s = Burst(simulated=BY_HAND)
    s.submit("a", gpu=1)
    s.until("2m")
    s.join("burst-1", gpus=())
    s.until("3m")
    s.join("burst-1", gpus=(), ready=False)
    s.until("3m10s")
    s.join("burst-1", gpus=())
    s.until("4m")
    s.restart("provisioner")
    s.until("6m")
    s.join("burst-1")

    assert len(s.bought()) == 1
    assert s.timeline("a")[-2:] == [("2m", "provisioning", "awaiting_gpus"), ("6m", "running", None)]


def test_k7b_a_machine_without_its_gpu_is_replaced_at_no_cost_to_the_job():
    s = Burst()
    job = s.submit("a", gpu=1, retries=0)
    s.until("1m")
    s.join("burst-1", gpus=())
    s.run()

    [first, _] = [entry for entry in s.entries if isinstance(entry.event, MachineReleasing)]
    assert (first.time_ms, first.event.reason.message) == (ms("15m6s"), "it did not show its GPUs in 15m")
    assert (job.outcome, [run.nodes for run in job.runs]) == ("succeeded", [("burst-2",)])


def test_k7b_purchases_back_off_and_stop_when_every_machine_is_faulty():
    s = Burst({"types": "g.small"}, simulated=BY_HAND)
    job = s.submit("a", gpu=1)
    s.until("31m")
    assert job.reason.message.startswith(
        "2 machines of type g.small in a row have failed (it did not join in 15m)"
    )
    s.until("1d")

    asked = [entry.time_ms for entry in s.entries if isinstance(entry.event, MachineRequested)]
    pauses = [(later - earlier) // ms("1m") - 15 for earlier, later in pairwise(asked)]
    assert (pauses, job.reason.code) == ([0, 2], "purchases_stopped")


def test_a_node_that_turns_its_job_away_is_given_back():
    s = Burst({"types": "g.small"})
    job = s.submit("a", gpu=1)
    s.until("1m")
    s.join("burst-1", taints=("surprise",))
    s.run()

    assert (s.released()[0], job.outcome) == (("burst-1", "machine_faulty"), "succeeded")


@pytest.fixture
def idle_machine():
    log = Log(config=growing())
    small = Config.model_validate(growing()).cloud.catalogue[0]
    log.write(
        MachineRequested(machine="m", pool="burst", type=small, capacity="on_demand", usd_micro_per_hour=1)
    )
    log.write(NodeReported(node=node("m", gpus=1, pool="burst", labels={MACHINE_LABEL: "m"})))
    log.write(MachineReady(machine="m", node="m"))
    log.queue("a", gpu=1)
    return log


RELEASE = MachineReleasing(machine="m", reason=MachineIdle(idle_ms=ms("10m")))
ADMIT = Admitted(job="a", run=1, room=(Slot(node="m", devices=(0,)),))


def test_k8a_placement_first_and_the_machine_stays(idle_machine):
    assert idle_machine.write(ADMIT)
    assert not idle_machine.write(RELEASE)
    assert idle_machine.write(Placed(job="a", run=1, slots=ADMIT.room))
    assert not idle_machine.write(RELEASE)


def test_k8a_release_first_and_the_job_is_not_sent_there(idle_machine):
    assert idle_machine.write(RELEASE)
    assert not idle_machine.write(ADMIT)
    assert idle_machine.state.jobs["a"].phase == "queued"


@pytest.mark.parametrize(("late_ms", "machines"), [(-1, 1), (0, 1), (1, 2)])
def test_k8a_a_job_that_arrives_as_the_machine_goes_runs_once(late_ms, machines):
    s = Burst()
    s.submit("first", gpu=1, runtime="1m")
    s.submit("second", gpu=1, at=ms("13m6s") + late_ms)
    s.run()

    job = s.jobs["second"]
    assert (job.outcome, len(job.runs), len(s.bought())) == ("succeeded", 1, machines)


def test_a_machine_stays_until_its_results_have_left(idle_machine):
    idle_machine.start("a", "m", (0,))
    idle_machine.write(Exited(job="a", run=1, ending="completed", staging=True))
    assert not idle_machine.write(RELEASE)

    idle_machine.write(Published(job="a", manifest="done"))
    assert idle_machine.write(RELEASE)


def test_k8b_a_spot_notice_interrupts_the_run_and_spends_no_retry():
    s = Burst({"capacity": "spot"})
    job = s.submit("a", gpu=1, preemptible=True, retries=0, runtime="1h", checkpoint="1s", stop="20s")
    s.until("32m6s")
    s.tell(MachineInterrupted(machine="burst-1"))
    s.advance("1m")
    assert (job.outcome, job.runs[0].exit.exit_code, job.runs[0].stop.reason.code) == (None, 0, "interrupted")

    s.run()
    assert (job.outcome, [run.held_ms(0) for run in job.runs]) == ("succeeded", [ms("30m20s"), ms("29m40s")])


def test_k12b_a_stock_out_is_one_wait_however_often_it_is_tried():
    s = Burst({"max": 4, "types": "g.small"}, simulated={"shortages": [{"until": "20m"}]})
    assert s.state.machines.supply.could_hold(spec(gpu=1), 0)
    job = s.submit("a", gpu=1)
    s.until("5m")
    assert (job.reason.layer, job.reason.message) == (
        "provisioner",
        "the cloud is sold out of on-demand g.small; the next try is at 1970-01-01T00:06:11Z, then every 3m",
    )

    s.run()
    assert len(s.bought()) == 8
    assert s.codes("a") == [
        "no_room",
        "machine_requested",
        "stock_out",
        "machine_booting",
        "running",
        "succeeded",
    ]


@pytest.mark.parametrize("answer", ["2m", "15m"])
def test_a_cloud_that_is_slow_to_refuse_is_asked_for_every_offer_before_any_twice(answer):
    grow = {"types": "g.small", "zones": ["a", "b"], "capacity": ["spot", "on_demand"]}
    s = Burst(grow, simulated={"answer": answer, "shortages": [{}]})
    s.submit("a", gpu=1, preemptible=True)
    s.until("3h")

    asked = [(order.capacity, order.zone) for order in s.events(MachineRequested)]
    assert asked[:8] == [("spot", "a"), ("spot", "b"), ("on_demand", "a"), ("on_demand", "b")] * 2


def test_a_job_stuck_on_supply_does_not_keep_its_team_from_capacity_that_exists():
    s = Burst(
        {},
        node("n1", gpus=8, model="H100"),
        pools=[{"name": "h100"}],
        teams={"default": {"limit": {"gpu": 8}}},
        simulated={"shortages": [{}]},
    )
    s.submit("stuck", gpu=8, models=["A100"])
    s.until("10m")
    s.submit("other", gpu=8, models=["H100"])

    assert s.running() == {"other"}
