"""The nodes of the clouds and of bare metal are read rightly, and their GPUs are asked for rightly."""

import pytest

from fabric_jobs.capacity.fit import fit, replicas_that_fit
from fabric_jobs.capacity.ledger import NodeState
from fabric_jobs.executor.kubernetes.devices import ask_for_devices
from fabric_schemas.claim import Slot
from fabric_schemas.config import Config
from fabric_schemas.units import MIB
from tests.kubernetes.test_nodes import holding, pod, report
from tests.support.builders import claim
from tests.support.kube_fleets import (
    EFA,
    TYPE,
    amd_dra,
    amd_plugin,
    consumable,
    discovered,
    eks_p5,
    gke,
    hgx,
    offering,
    partitionable,
)
from tests.support.kube_nodes import gpu, nic, node

LISTED = {"name": "gpu-big", "cpu": 8, "memory": "64Gi", "usd_per_hour": 1}
CONFIG = Config.model_validate(
    {
        "pools": [{"name": "p"}],
        "cloud": {"catalogue": [LISTED | {"gpu": {"model": "L40S", "count": 4, "memory": "44Gi"}}]},
        "kubernetes": {
            "accelerators": {
                "intel": {
                    "resource": "habana.ai/gaudi",
                    "products": [{"models": "Gaudi", "memory": "32Gi", "machines": "dl1.*"}],
                },
                "nvidia": {"products": [{"models": "R100", "nvlink": True}]},
            }
        },
    }
)
GPU = "nvidia.com/gpu"


def read(published, **facts):
    return report(published, config=CONFIG, **facts)


def asked(wanted, found, **state):
    return ask_for_devices(wanted, fit(wanted, NodeState(found, **state)), found, CONFIG.kubernetes)


def typed(machine, count, labels=(), resource=GPU):
    return offering("n", "p", {TYPE: machine, **dict(labels)}, {resource: count})


@pytest.mark.parametrize(
    ("published", "count", "model", "memory_mib", "nvlink", "resource"),
    [
        (discovered("n", "p", "NVIDIA-H100-80GB-HBM3", 81559), 8, "H100", 81559, True, GPU),
        (discovered("n", "p", "NVIDIA-H200", 143771), 8, "H200", 143771, True, GPU),
        (discovered("n", "p", "NVIDIA-B200", 183359), 8, "B200", 183359, True, GPU),
        (discovered("n", "p", "NVIDIA-H100-PCIe", 81559), 8, "H100", 81559, False, GPU),
        (discovered("n", "p", "NVIDIA-H200-NVL", 143771), 8, "H200", 143771, False, GPU),
        (discovered("n", "p", "Tesla-V100-PCIE-32GB", 32768), 8, "V100", 32768, False, GPU),
        (discovered("n", "p", "NVIDIA-R100", 1000), 8, "R100", 1000, True, GPU),
        (node("n", "p", gpus=[gpu("NVIDIA H200", "143771Mi")] * 2), 2, "H200", 143771, True, None),
        (hgx("n", "p"), 8, "H100", 81559, True, None),
        (eks_p5("n", "p"), 8, "H100", 81920, True, GPU),
        (typed("g6e.12xlarge", 4), 4, "L40S", 45776, False, GPU),
        (typed("p4de.24xlarge", 8), 8, "A100-80GB", 81920, True, GPU),
        (typed("gpu-big", 4), 4, "L40S", 45056, False, GPU),
        (gke("n", "p", "a3-megagpu-8g", "nvidia-h100-mega-80gb", 8), 8, "H100", 81559, True, GPU),
        (gke("n", "p", "a2-highgpu-2g", "nvidia-tesla-a100", 2), 2, "A100", 40960, True, GPU),
        (gke("n", "p", "g2-standard-24", "nvidia-l4", 2), 2, "L4", 22888, False, GPU),
        (typed("Standard_ND96isr_H100_v5", 8), 8, "H100", 81559, True, GPU),
        (
            typed("Standard_NC48ads_A100_v4", 2, {"karpenter.azure.com/sku-gpu-name": "A100"}),
            *(2, "A100", 81920, False, GPU),
        ),
        (amd_plugin("n", "p"), 8, "MI300X", 196608, True, "amd.com/gpu"),
        (amd_dra("n", "p"), 2, "MI300X", 196592, True, None),
        (typed("dl1.24xlarge", 8, resource="habana.ai/gaudi"), 8, "Gaudi", 32768, False, "habana.ai/gaudi"),
    ],
)
def test_a_job_gets_all_of_a_nodes_cards_by_their_usual_name(
    published, count, model, memory_mib, nvlink, resource
):
    found, wanted = read(published).node, claim(gpu=count, models=[model])

    assert [card.memory_bytes // MIB for card in found.gpus] == [memory_mib] * count
    assert bool(fit(claim(gpu=count, nvlink=True), NodeState(found))) == nvlink
    assert bool(fit(claim(gpu=1, cuda="12"), NodeState(found))) == (model not in ("MI300X", "Gaudi"))
    ask = asked(wanted, found)
    assert (ask.limits, bool(ask.claim)) == ({resource: count} if resource else {}, not resource)


def test_gke_states_its_driver_in_an_annotation():
    assert read(gke("n", "p", "g2-standard-8", "nvidia-l4", 1)).node.driver == "580.126.20"


MIXED = {"mig.strategy": "mixed", "mig-3g.71gb.memory": "71424", "mig-3g.71gb.replicas": "1"}


@pytest.mark.parametrize(
    ("published", "profile", "cards", "instances", "resource"),
    [
        (discovered("n", "p", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 4864, 56), "1g.5gb", 8, 56, GPU),
        (discovered("n", "p", "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb.me", 9984, 1), "1g.10gb+me", 1, 1, GPU),
        (
            gke("n", "p", "a2-highgpu-2g", "nvidia-tesla-a100", 6, gpu_partition_size="2g.10gb"),
            "2g.10gb",
            2,
            6,
            GPU,
        ),
        (
            discovered(
                "n", "p", "NVIDIA-H200", 143771, 0, labels=MIXED, resources={"nvidia.com/mig-3g.71gb": 16}
            ),
            *("3g.71gb", 8, 16, "nvidia.com/mig-3g.71gb"),
        ),
    ],
)
def test_mig_instances_never_pass_for_cards(published, profile, cards, instances, resource):
    found, wanted = read(published).node, claim(mig_profile=profile)

    assert (len(found.gpus), replicas_that_fit(wanted, NodeState(found))) == (cards, instances)
    assert not any(card.nvlink_island for card in found.gpus)
    assert fit(claim(gpu=1), NodeState(found)) is None
    assert asked(wanted, found).limits == asked(claim(gpu=0.1), found).limits == {resource: 1}


@pytest.mark.parametrize(
    "published",
    [
        discovered("n", "p", "NVIDIA-A100-SXM4-40GB-MIG-INVALID", 0),
        discovered("n", "p", "Tesla-T4-SHARED", 15360, labels={"gpu.replicas": "4"}),
        discovered("n", "p", "Tesla-T4", 15360, 0, resources={"nvidia.com/gpu.shared": 4}),
        discovered("n", "p", "NVIDIA-H200", 143771, 0, resources={"nvidia.com/mig-1g.18gb.shared": 4}),
        gke("n", "p", "g2-standard-8", "nvidia-l4", 4, max_shared_clients_per_gpu="4"),
    ],
)
def test_cards_that_are_time_sliced_or_misconfigured_are_not_offered(published):
    found = read(published).node
    assert (found.gpus, found.extended) == ((), {})


def test_runs_on_instances_that_were_taken_for_cards_finish_first():
    before = read(discovered("n", "p", "NVIDIA-A100-SXM4-40GB", 4864, 56))
    published = discovered("n", "p", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 4864, 56)

    during = read(published, known=holding(before, 40))

    assert (during.node, during.ready) == (before.node, False)
    assert len(read(published, known=holding(during)).node.gpus) == 8


def test_until_the_upgrade_is_finished_only_what_0_1_0_understands_is_reported():
    assert read(amd_plugin("n", "p"), rules=1).node.gpus == ()
    assert read(partitionable("n", "p", whole=False), rules=1).node.gpus == ()
    assert [card.mig_choices for card in read(partitionable("n", "p"), rules=1).node.gpus] == [()]


def test_extended_resources_are_less_what_others_take_and_what_is_unhealthy():
    (manifest,) = eks_p5("n", "p")
    manifest["status"]["allocatable"] = manifest["status"]["capacity"] | {EFA: "30"}
    pods = [pod("agent", {"hugepages-2Mi": "562Mi"}, owner="DaemonSet"), pod("other", {EFA: "4"})]

    found = read((manifest,), pods=pods)

    assert found.node.extended == {"hugepages-2Mi": 10_000 * MIB, EFA: 32}
    assert found.outside.extended == {EFA: 6}


def test_a_plugin_that_restarts_leaves_its_resource_in_the_shape_and_out_of_use():
    before, (manifest,) = read(eks_p5("n", "p")), eks_p5("n", "p")
    manifest["status"]["capacity"][EFA] = "0"

    during = read((manifest,), known=holding(before))

    assert (during.node, during.outside.extended) == (before.node, {EFA: 32})


def test_a_gpu_is_on_the_numa_node_that_its_driver_names_or_else_on_that_of_its_root():
    newer = gpu(root="pci9")
    newer["attributes"]["resource.kubernetes.io/numaNode"] = {"ints": [3]}
    published = node("n", "p", gpus=[gpu(root="pci1"), newer, gpu(root="pci2")], nics=[nic("pci1", 1)])
    assert [card.numa for card in read(published).node.gpus] == [1, 3, None]


def test_network_cards_keep_their_places_while_a_run_has_one():
    before, published = read(hgx("n", "p")), hgx("n", "p")
    known = NodeState(before.node)
    known.holders["job"] = [Slot(node="n", devices=(0,), nic=0)]
    del published[2]["spec"]["devices"][1]
    theirs = {"driver": "dra.net", "pool": "n", "device": "nic-2"}
    status = {"allocation": {"devices": {"results": [theirs]}}}

    found = read(
        published, known=known, claims=[{"metadata": {"name": "c", "namespace": "x"}, "status": status}]
    )

    assert (len(before.node.nics), found.node.nics, found.outside.nics) == (8, before.node.nics, (1,))


def test_a_partitionable_card_serves_whole_or_as_instances_of_one_profile():
    state = NodeState(read(partitionable("n", "p")).node, fenced=True)
    small, large, whole = claim(gpu=0.1), claim(mig_profile="3g.40gb"), claim(gpu=1)
    media = claim(mig_profile="1g.10gb+me")
    assert [replicas_that_fit(each, state) for each in (small, media, large, whole)] == [7, 1, 2, 1]

    state.take(small, slot := fit(small, state))
    assert [replicas_that_fit(each, state) for each in (small, media, large, whole)] == [6, 0, 0, 0]

    state.take(small, slot, -1)
    state.take(whole, fit(whole, state))
    assert fit(small, state) is None


def test_consumable_memory_is_sliced_only_behind_the_fence():
    found = read(consumable("n", "p")).node

    def booked(ask):
        return ask.claim["requests"][0]["exactly"]["capacity"]["requests"]["memory"], len(ask.annotations)

    assert booked(asked(claim(gpu=0.25), found, fenced=True)) == (str(20389 * MIB), 3)
    assert booked(asked(claim(gpu=0.25), found, fenced=False)) == (str(81559 * MIB), 0)


def test_a_card_of_three_shares_takes_three_slices_however_small():
    state = NodeState(read(consumable("n", "p", shares=3)).node, fenced=True)
    assert replicas_that_fit(claim(gpu=0.05), state) == 3
