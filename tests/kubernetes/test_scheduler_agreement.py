"""The real kube-scheduler allocates our claims, and agrees with the fit test on which can be allocated."""

import asyncio
import random
from collections import Counter
from functools import partial

import pytest

from fabric_jobs.capacity.fit import fit
from fabric_jobs.capacity.ledger import NodeState
from fabric_jobs.kube import KubeClient
from fabric_jobs.kube.objects import NODES
from fabric_schemas.units import GIB
from tests.support.builders import claim
from tests.support.kube import ControlPlane
from tests.support.kube_bench import bench_on
from tests.support.kube_fleets import amd_dra, consumable, hgx, partitionable
from tests.support.kube_nodes import gpu, mig, nic, node
from tests.support.waiting import eventually

ROUNDS = 4
CARDS = [("NVIDIA A100-SXM4-40GB", "39538Mi"), ("NVIDIA A100-SXM4-80GB", "80Gi"), ("NVIDIA A10", "22Gi")]


@pytest.fixture
async def bench(cluster, kube, tmp_path):
    async with bench_on(cluster, kube, tmp_path) as ready:
        yield ready


async def test_a_nodes_problem_comes_through_the_watch_with_its_reason(bench):
    await bench.add(node("hung", "dra", gpus=[gpu()]))
    hung = {"type": "KernelDeadlock", "status": "True", "reason": "TaskHung"}
    await bench.kube.patch(NODES, "hung/status", changes={"status": {"conditions": [hung]}}, strategic=True)

    await eventually(lambda: bench.state("hung").node.problems)
    assert bench.state("hung").node.problems == ("KernelDeadlock: TaskHung",)


async def test_a_gpu_and_a_network_card_are_allocated_on_one_pcie_root(bench):
    await bench.add(
        node("roots", "dra", gpus=[gpu(root="pci0"), gpu(root="pci1")], nics=[nic("pci2"), nic("pci1")])
    )
    wanted = claim(gpu=1, nic="pcie_root")

    assert await bench.schedule("first", "roots", wanted, fit(wanted, bench.state("roots"))) == [
        "gpu-1",
        "nic-1",
    ]

    # A GPU and a card are left, but not together.
    assert fit(wanted, bench.state("roots")) is None
    assert await bench.schedule("second", "roots", wanted) is None


async def test_a_slice_is_given_the_very_mig_instance_of_its_slot(bench):
    instances = [
        mig("3g.40gb", "GPU-p", "40192Mi"),
        mig("1g.10gb", "GPU-p", "9728Mi"),
        mig("1g.10gb", "GPU-q", "9728Mi"),
    ]
    await bench.add(node("parted", "dra", gpus=instances))
    wanted = claim(mig_profile="1g.10gb")
    state = bench.state("parted")
    state.take(wanted, fit(wanted, state))

    slot = fit(wanted, state)

    assert (slot.devices, slot.device_milli) == ((1,), 125)
    assert await bench.schedule("part", "parted", wanted, slot) == ["gpu-2"]


@pytest.mark.parametrize("told", [True, False], ids=["told our slot", "left to choose"])
async def test_8_gpus_and_8_network_cards_are_allocated_over_four_roots(bench, told):
    await bench.add(hgx("hgx", "dra") if told else without_ethernet(hgx("hgx", "dra")))
    wanted = claim(gpu=8, nic="pcie_root", nic_count=8)
    slot = fit(wanted, bench.state("hgx"))

    given = await bench.schedule("all", "hgx", wanted, slot if told else None)

    assert slot.devices == slot.nics == tuple(range(8))
    assert given == [*(f"gpu-{n}" for n in range(8)), *(f"nic-{n}" for n in range(1, 9))]


def without_ethernet(published):
    del published[2]["spec"]["devices"][0]
    return published


async def test_gpus_get_cards_on_their_numa_node_though_their_driver_names_none(bench):
    await bench.add(hgx("numa", "dra", cards=4))
    wanted = claim(gpu=4, nic="numa", nic_count=2)

    given = await bench.schedule("half", "numa", wanted, fit(wanted, bench.state("numa")))

    assert given == ["gpu-0", "gpu-1", "gpu-2", "gpu-3", "nic-1", "nic-2"]


async def test_amds_cards_are_allocated_and_its_partitions_are_not(bench):
    await bench.add(amd_dra("amd", "dra"))
    wanted = claim(gpu=2, models=["MI300X"], gpu_memory_bytes=128 * GIB, gpu_vendor="amd")

    given = await bench.schedule("both", "amd", wanted, fit(wanted, bench.state("amd")))

    assert given == ["gpu-1-129", "gpu-2-130"]


@pytest.mark.slow
async def test_the_scheduler_fills_partitionable_and_consumable_cards_as_the_ledger_does(tmp_path):
    cases = {
        "sevenths": (partitionable, claim(mig_profile="1g.10gb"), 7),
        "media": (partitionable, claim(mig_profile="1g.10gb+me"), 1),
        "halves": (partitionable, claim(gpu=0.5), 2),
        "uncut": (partitionable, claim(gpu=1), 1),
        "quarters": (consumable, claim(gpu=0.25), 4),
        "whole": (consumable, claim(gpu=1), 1),
        "shares": (partial(consumable, shares=3), claim(gpu=0.1), 3),
    }

    async def fill(bench, name, published, wanted, count):
        await bench.add(published(name, "dra"))
        state = NodeState(bench.state(name).node, fenced=True)
        for number in range(count):
            state.take(wanted, slot := fit(wanted, state))
            assert await bench.schedule(f"{name}-{number}", name, wanted, slot), (name, number)
        assert fit(wanted, state) is None, name
        assert await bench.schedule(f"{name}-more", name, wanted, slot) is None, name

    with ControlPlane(tmp_path, features=("DRAPartitionableDevices", "DRAConsumableCapacity")) as cluster:
        async with KubeClient.connect(cluster.kubeconfig) as kube, bench_on(cluster, kube, tmp_path) as bench:
            await asyncio.gather(*(fill(bench, name, *case) for name, case in cases.items()))


def random_node(name, dice):
    def position():
        root = dice.randrange(3)
        return {"root": dice.choice([f"pci{root}"] * 5 + [None]), "numa": root // 2}

    usual = dice.choice(CARDS)
    gpus = [
        gpu(*dice.choice([usual, usual, *CARDS]), **position(), island=dice.choice("aab"))
        for _ in range(dice.randint(2, 6))
    ]
    nics = [nic(**position()) for _ in range(dice.randint(0, 7))]
    return node(name, "dra", gpus=gpus, nics=nics, cpu="12", **{"rdma/ib": dice.choice("0244")})


def random_claim(dice):
    count, scope = dice.choice([1, 1, 1, 2, 2, 2, 3, 4]), dice.choice([None, "pcie_root", "numa"])
    return claim(
        gpu=count,
        cpu=dice.choice([1, 1, 2, 6]),
        memory=dice.choice(["1Gi", "1Gi", "8Gi", "40Gi"]),
        models=dice.choice([(), (), (), ("a100",), ("A10",), ("A100-80GB", "A10"), ("H100", "nvidia a100")]),
        gpu_memory_bytes=dice.choice([0, 0, 0, 22 * GIB, 40 * GIB]),
        nic=scope,
        nic_count=dice.choice([1, count, count, 2 - count % 2]) if scope else 1,
        extended=dice.choice([(), (), (), (("rdma/ib", 2),)]),
        nvlink=dice.random() < 0.3,
    )


@pytest.mark.parametrize(
    "fleets", [50, pytest.param(200, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])]
)
async def test_the_scheduler_agrees_with_the_fit_test_on_random_claims_and_fleets(bench, fleets):
    await bench.add(*(random_node(f"random-{seed}", random.Random(seed)) for seed in range(fleets)))
    tally = Counter()

    async def try_claims(seed):
        dice, name = random.Random(f"claims {seed}"), f"random-{seed}"
        for round_ in range(ROUNDS):
            wanted, state = random_claim(dice), bench.state(name)
            slot = fit(wanted, state)
            # Half of the time the scheduler is not told our choice, and has to find its own.
            told = slot if round_ % 2 else None
            given = await bench.schedule(f"{name}-{round_}", name, wanted, told)
            assert (given is not None) == (slot is not None), (
                seed,
                round_,
                wanted,
                state.node,
                state.outside,
            )
            if told:
                assert [each for each in given if "gpu" in each] == [f"gpu-{index}" for index in slot.devices]
            tally["fits" if slot else "does not"] += 1
            tally["fits with several network cards"] += bool(slot and slot.more_nics)

    await asyncio.gather(*map(try_claims, range(fleets)))

    assert tally.pop("fits with several network cards") >= fleets // 20
    assert min(tally.values()) >= fleets, f"too one-sided to mean much: {tally}"
