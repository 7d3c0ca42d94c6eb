"""Machines that turn out useless: what is learnt from them, and how few are bought."""

import os
import random

import pytest

from fabric_jobs.state.copying import copy_of
from fabric_jobs.state.headroom import capacity_view
from fabric_jobs.state.pool_health import judge_pools
from fabric_jobs.state.projections import POLICY
from fabric_schemas.claim import Topology
from fabric_schemas.events.control import UpgradeFinished
from fabric_schemas.events.machines import MACHINE_LABEL, MachineLaunched, MachineRequested, PurchasesResumed
from fabric_schemas.units import GIB
from tests.support.cloud import Burst, growing, machine_type
from tests.support.simulation import ms


def linked(name, usd):
    gpu = {"model": "H100", "count": 8, "memory": "80Gi", "per_nvlink_island": 8}
    return machine_type(name, 192, "2Ti", 8, usd, usd / 2) | {"gpu": gpu}


CATALOGUE = [linked(f"p{number}", 50 + number) for number in range(5, 11)]
TRAINING = {"gpu": 8, "nvlink": True, "scratch": "100Gi"}


def with_gpus(**changes):
    def join(s, machine):
        gpus = s.state.machines.supply.expected["burst", s.live[machine].key.type].gpus
        s.join(machine, gpus=tuple(gpu.model_copy(update=changes) for gpu in gpus))

    return join


def dies(s, machine):
    s.join(machine)
    s.at(s.now_ms + ms("1m"), lambda: machine in s.state.ledger.nodes and s.lose_node(machine))


FAULTS = {
    "it never joins": lambda s, machine: None,
    "no GPUs": lambda s, machine: s.join(machine, gpus=()),
    "never ready": lambda s, machine: s.join(machine, ready=False),
    "no NVLink": with_gpus(nvlink_island=None),
    "MIG mode": with_gpus(mig=True),
    "a taint": lambda s, machine: s.join(machine, taints=("surprise",)),
    "a small disk": lambda s, machine: s.join(machine, scratch_bytes=17 * GIB),
    "it dies": dies,
}
SHOWS_AFTER = {"it never joins": "15m", "no GPUs": "15m", "never ready": "15m", "it dies": "3m"}


class Faulty(Burst):
    """Machines join two minutes after their launch. Those that `hits` picks have the fault."""

    def __init__(self, fault, hits=lambda order: True, **grow):
        self.settings = {"catalogue": CATALOGUE, "simulated": {"boot": "100d"}}
        super().__init__(grow, **self.settings)
        self.fault, self.hits, self.useless = FAULTS[fault], hits, []
        self.observers.append(self._boot)

    def _boot(self, entry):
        if isinstance(entry.event, MachineLaunched):
            name = entry.event.machine
            is_hit = self.hits(self.live[name].order)
            self.useless += [self.live[name]] * is_hit
            join = self.fault if is_hit else Burst.join
            self.at(self.now_ms + ms("2m"), lambda: name in self.live and join(self, name))


@pytest.mark.parametrize("seed", range(int(os.environ.get("FABRIC_TEST_SEEDS", 12))))
@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_buys_more_than_three_useless_machines_unless_they_were_on_their_way(fault, seed):
    rng = random.Random(f"{fault} {seed}")
    trait = rng.choice([{}, {}, {"type": "p5"}, {"zone": "a"}, {"capacity": "spot"}])

    def hits(order):
        traits = {"type": order.type.name, "zone": order.zone, "capacity": order.capacity}
        return trait.items() <= traits.items()

    types, least = rng.choice(["p5", ["p5", "p6"], "*"]), rng.randint(0, 1)
    s = Faulty(fault, hits, types=types, min=least, zones=["a", "b"], capacity=["spot", "on_demand"])
    s.submit("first", replicas=rng.randint(1, 2), preemptible=True, **TRAINING)
    for index in range(rng.randint(0, 8)):
        shape = {"replicas": rng.randint(1, 4), "cpu": rng.randint(1, 9), "preemptible": True}
        s.submit(f"j{index}", at=rng.randint(20, 600) * ms("1m"), **shape, **TRAINING)
    s.until(rng.randint(0, 120) * ms("1m"))
    s.restart("provisioner")
    s.until("2d")

    shown_ms = min((each.launched_ms for each in s.useless), default=0) + ms(SHOWS_AFTER.get(fault, "2m"))
    on_their_way = sum(each.requested_ms < shown_ms for each in s.useless)
    assert len(s.useless) <= max(3, on_their_way)
    for job in s.jobs.values():
        assert job.outcome or job.reason.code in ("purchases_stopped", "no_machine_fits", "nodes_unavailable")


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"it dies"}))
def test_a_pool_that_proves_first_wastes_three_at_most_however_many_jobs_come_at_once(fault):
    s = Faulty(fault, max=40, prove_first=True)
    s.submit("gang", replicas=16, **TRAINING)
    for index in range(20):
        s.submit(f"j{index}", **TRAINING)
    s.until("1d")

    assert len(s.useless) == 3


def test_proof_costs_a_sound_pool_one_boot():
    s = Faulty("no GPUs", lambda order: False, max=16, prove_first=True)
    job = s.submit("gang", replicas=16, **TRAINING)
    s.until("1m")
    assert job.reason.message == "pool burst sees one machine of a new kind work before it buys more"
    s.until("5m")
    assert (s.running(), len(s.bought())) == ({"gang"}, 16)


def test_a_type_without_nvlink_is_bought_no_more_for_jobs_that_need_it_and_still_for_others():
    s = Faulty("no NVLink", types="p5", max=1)
    job = s.submit("linked", **TRAINING)
    s.until("5m")
    assert job.reason.message == (
        "node burst-1, a p5, has joined but lacks 8 GPUs on one NVLink island; "
        "it has until 1970-01-01T00:17:06Z to come right"
    )
    s.until("1d")
    assert (len(s.bought()), s.live) == (3, {})
    assert job.reason.message.startswith(
        "pool burst bought 3 machines in vain (p5; the last: its node lacks 8 GPUs on one NVLink island), "
        "so it buys no more for this job"
    )

    other = s.submit("unlinked", gpu=8)
    s.advance("2h")
    assert (other.outcome, job.reason.code) == ("succeeded", "purchases_stopped")


def test_machines_that_served_other_jobs_stop_only_their_own_type():
    s = Faulty("no NVLink", lambda order: order.type.name == "p5")
    s.submit("unlinked", gpu=8, replicas=4)
    s.until("10m")
    s.submit("linked", **TRAINING)
    s.until("15m")

    assert (s.bought(), s.running()) == (["p5"] * 4 + ["p6"], {"linked", "unlinked"})


def test_one_bad_type_leaves_the_last_try_to_another():
    s = Faulty("no GPUs", lambda order: order.type.name == "p5")
    job = s.submit("a", **TRAINING)
    s.until("3h")

    assert (s.bought(), job.outcome) == (["p5", "p5", "p6"], "succeeded")


def test_after_a_failure_another_zone_goes_first():
    s = Faulty("it never joins", lambda order: order.zone == "a", zones=["a", "b"])
    job = s.submit("a", **TRAINING)
    s.until("3h")

    assert ([order.zone for order in s.events(MachineRequested)], job.outcome) == (["a", "b"], "succeeded")


def test_after_a_failure_one_machine_is_tried_before_a_gangs_others_are_bought():
    s = Faulty("no GPUs", lambda order: order.machine == "burst-1", types="p5")
    s.submit("single", **TRAINING)
    s.until("10m")
    s.cancel("single")
    s.until("20m")
    gang = s.submit("gang", replicas=4, **TRAINING)
    s.until("21m")
    assert (len(s.live), gang.reason.message) == (
        1,
        "pool burst bought a machine in vain (p5; it did not show its GPUs in 15m), "
        "so it buys one at a time until one works",
    )
    s.until("25m")
    assert s.running() == {"gang"}


def test_a_few_duds_among_many_sound_machines_stop_nothing():
    s = Faulty(
        "no GPUs", lambda order: order.machine in {f"burst-{n}" for n in range(1, 5)}, max=20, types="p5"
    )
    s.submit("gang", replicas=16, **TRAINING)
    s.until("30m")

    assert (s.running(), len(s.bought())) == ({"gang"}, 20)


def test_a_gang_replaces_only_the_machine_that_does_not_fit():
    s = Faulty("a taint", lambda order: order.machine == "burst-2")
    s.submit("gang", replicas=4, **TRAINING)
    s.until("25m")

    assert (s.running(), s.released()) == ({"gang"}, [("burst-2", "machine_faulty")])


def test_a_node_that_comes_right_in_time_is_no_failure():
    s = Faulty("a taint")
    s.submit("a", **TRAINING)
    s.until("5m")
    s.join("burst-1")
    s.submit("gang", replicas=4, **TRAINING)
    s.advance("5s")

    assert (s.running(), len(s.live)) == ({"a"}, 5)


def test_nodes_that_were_a_little_small_do_not_stop_a_larger_type():
    sizes = {"a": "64Gi", "b": "64Gi", "c": "64Gi", "large": "128Gi"}
    catalogue = [machine_type(name, 16, size, 1, 1 + n) for n, (name, size) in enumerate(sizes.items())]
    s = Burst(catalogue=catalogue, simulated={"boot": "100d"})
    s.submit("a", gpu=1, memory="57Gi")
    for count in range(1, 5):
        s.advance("2m")
        s.join(f"burst-{count}", memory_bytes=(56 if count < 4 else 112) * GIB)

    assert (s.bought(), s.running()) == (list(sizes), {"a"})


def test_a_gang_whose_sound_machines_never_share_a_rack_is_bought_for_once():
    config = growing(catalogue=CATALOGUE, simulated={"boot": "100d"})
    config["pools"][0]["topology"] = {"rack": "hoped-for"}
    s = Burst()
    s.configure(config)
    job = s.submit("gang", replicas=2, topology=Topology(within="rack"), **TRAINING)
    s.until("2m")
    for name in list(s.live):
        s.join(name, labels={MACHINE_LABEL: name, "rack": name})
    s.until("1d")

    assert (len(s.bought()), job.reason.code) == (2, "purchases_stopped")


def test_purchases_resume_at_an_operators_word():
    s = Faulty("no NVLink", types="p5")
    job = s.submit("a", **TRAINING)
    s.until("3h")
    [stopped] = capacity_view(s.state, s.now_ms).stopped
    assert (stopped.types, stopped.machines) == (("p5",), 3)
    assert [finding.status for finding in judge_pools(s.state, s.now_ms)] == ["failed"]

    s.hits = lambda order: False
    s.tell(UpgradeFinished(rules=2))
    assert s.tell(PurchasesResumed(pool="burst"))
    s.advance("3h")
    assert (job.outcome, capacity_view(s.state, s.now_ms).stopped) == ("succeeded", ())


def test_purchases_resume_when_the_pool_is_changed_and_not_for_a_new_team_or_a_restart():
    s = Faulty("no GPUs", types="p5")
    job = s.submit("a", **TRAINING)
    s.until("3h")
    s.hits = lambda order: False
    s.configure(growing({"types": "p5"}, teams={"default": {}, "new": {}}, **s.settings))
    assert list(copy_of(s.state, POLICY).machines.outcomes) == list(s.state.machines.outcomes)
    s.advance("3h")
    assert (len(s.bought()), job.reason.code) == (3, "purchases_stopped")

    s.configure(growing({"types": "p5", "driver": "580"}, **s.settings))
    s.advance("3h")
    assert job.outcome == "succeeded"
