import pytest

from fabric_jobs.capacity.fit import fit, replicas_that_fit, unmet
from fabric_jobs.capacity.ledger import NodeState
from fabric_schemas.claim import Slot, model_matches
from fabric_schemas.config.pools import Machine, Slices
from fabric_schemas.node import Device, MigInstance
from fabric_schemas.units import GIB
from tests.support.builders import claim, node


def machine(nics=0, extended=(), **gpu):
    gpu = {"model": "A100", "count": 8, "memory": "80Gi", **gpu}
    return NodeState(
        Machine(cpu=64, memory="512Gi", gpu=gpu, nics=nics, extended=dict(extended)).as_node("n1", "pool")
    )


def take(state, wanted):
    slot = fit(wanted, state)
    state.take(wanted, slot)
    return slot


def said(wanted, state):
    return [each.message for each in unmet(wanted, state)]


def test_every_unmet_constraint_is_given_with_both_figures():
    small = node(gpus=1, model="L4", gpu_memory="24Gi", cpu=4, scratch="20Gi", cuda="12.4", taints=("spare",))
    wanted = claim(
        gpu=2, models=["A100"], gpu_memory_bytes=32 * GIB, cpu=6, scratch="30Gi", cuda="12.10", arch="arm64"
    )

    assert said(wanted, NodeState(small)) == [
        "is not arm64 (it has amd64)",
        "has the taint spare",
        "has another GPU model (it has L4)",
        "lacks 32Gi of GPU memory (it has 24Gi)",
        "lacks 2 GPUs (it has 1 GPU)",
        "lacks CUDA 12.10 (it has 12.4)",
        "lacks 6 cores (it has 4 cores)",
        "lacks 30Gi of scratch (it has 20Gi)",
    ]


def test_a_near_miss_is_shown_in_one_unit():
    card = NodeState(node(gpus=1, gpu_memory="46068Mi"))
    assert said(claim(gpu=1, gpu_memory_bytes=46 * GIB), card) == [
        "lacks 47104Mi of GPU memory (it has 46068Mi)"
    ]


def test_a_busy_node_is_told_apart_from_one_that_could_never_fit():
    state = NodeState(node(gpus=4, cpu=8))
    take(state, claim(gpu=3, cpu=7))

    found = unmet(claim(gpu=2, cpu=2, scratch="2Ti"), state)
    assert [(each.constraint, each.lasting) for each in found] == [
        ("scratch", True),
        ("gpu", False),
        ("cpu", False),
    ]


@pytest.mark.parametrize(
    ("wanted", "product", "matches"),
    [
        ("a100", "NVIDIA A100-SXM4-80GB", True),
        ("A100-80GB", "A100-SXM4-80GB", True),
        ("NVIDIA L4", "L4", True),
        ("A10", "A100", False),
        ("L4", "NVIDIA L40S", False),
        ("A100-80GB", "A100-SXM4-40GB", False),
        ("-", "A100", False),
    ],
)
def test_a_model_is_named_by_whole_words(wanted, product, matches):
    assert model_matches(wanted, product) == matches


def test_gpus_and_their_network_card_share_a_pcie_root():
    state, pair = machine(nics=4, per_pcie_root=2), claim(gpu=2, nic="pcie_root")
    state.take(claim(gpu=1), Slot(node="n1", devices=(0,)))

    assert take(state, pair) == Slot(node="n1", devices=(2, 3), nic=1)
    assert replicas_that_fit(pair, state) == 2
    assert said(claim(gpu=4, nic="pcie_root"), state) == ["lacks a network card on the GPUs' PCIe root"]


def test_each_gpu_gets_a_network_card_on_its_own_root():
    state = machine(nics=8, per_pcie_root=2)
    one, two, eight = (claim(gpu=count, nic="pcie_root", nic_count=count) for count in (1, 2, 8))
    assert fit(eight, state).nics == fit(eight, state).devices == tuple(range(8))

    state.take(one, Slot(node="n1", devices=(5,), nic=5))

    assert take(state, two) == Slot(node="n1", devices=(0, 4), nic=0, more_nics=(4,))
    assert replicas_that_fit(two, state) == 2


def test_gpus_whose_cards_are_taken_do_not_count():
    state, four = machine(nics=4, per_pcie_root=2), claim(gpu=4, nic="pcie_root", nic_count=4)
    take(state, claim(gpu=1, nic="pcie_root"))
    assert said(four, state) == ["lacks 4 free network cards beside free GPUs"]
    assert said(claim(gpu=8, nic="pcie_root", nic_count=8), state) == ["lacks 8 network cards beside GPUs"]


def test_extended_resources_are_counted():
    state = machine(extended={"rdma/ib": 8, "hugepages-2Mi": "4Gi"})
    wanted = claim(extended=(("hugepages-2Mi", GIB), ("rdma/ib", 3)))
    assert replicas_that_fit(wanted, state) == 2

    take(state, wanted), take(state, wanted)

    assert said(wanted, state) == ["lacks 3 free rdma/ib (it has 2)"]
    assert said(claim(extended=(("hugepages-2Mi", 5 * GIB), ("vpc.amazonaws.com/efa", 1))), state) == [
        "lacks 5Gi of hugepages-2Mi (it has 4Gi)",
        "lacks 1 vpc.amazonaws.com/efa (it has 0)",
    ]


def test_a_cuda_version_rules_out_other_vendors():
    state = machine(model="MI300X")
    assert said(claim(gpu=1), state) == []
    assert said(claim(gpu=1, cuda="12.4"), state) == ["has another vendor's GPUs (it has amd)"]


def test_a_network_card_serves_one_replica():
    state, one = machine(nics=1, per_numa_node=8), claim(gpu=1, nic="numa")
    take(state, one)
    assert said(one, state) == ["lacks a free network card on the GPUs' NUMA node"]


def test_the_fullest_island_that_will_do_is_taken():
    state = machine(per_nvlink_island=4)
    state.take(claim(gpu=2), Slot(node="n1", devices=(4, 5)))

    assert take(state, claim(gpu=2, nvlink=True)).devices == (6, 7)
    state.take(claim(gpu=1), Slot(node="n1", devices=(0,)))
    state.take(claim(gpu=2), Slot(node="n1", devices=(4, 5)), -1)
    assert said(claim(gpu=4, nvlink=True), state) == ["lacks 4 GPUs free on one NVLink island"]


@pytest.mark.parametrize(
    ("asked", "milli"),
    [
        pytest.param({"gpu": 0.05}, 200, id="up to the minimum"),
        pytest.param({"gpu": 0.21}, 450, id="up to a step above it"),
        pytest.param({"gpu": 0.45}, 450, id="exact"),
        pytest.param({"gpu": 0.96}, 1000, id="never more than the card"),
        pytest.param({"slice_bytes": 40 * GIB}, 700, id="by memory"),
        pytest.param({"gpu": 0.1, "gpu_memory_bytes": 20 * GIB}, 450, id="the larger of both"),
    ],
)
def test_a_slice_is_rounded_up_to_the_pools_sizes(asked, milli):
    slot = fit(claim(**asked), NodeState(node(gpus=1), slices=Slices(min=0.2, step=0.25), fenced=True))
    assert (slot.device_milli, slot.gpu_limit_bytes) == (milli, 80 * GIB * (milli % 1000) // 1000)


def test_a_slice_never_spans_cards():
    state = NodeState(node(gpus=2), fenced=True)
    take(state, claim(gpu=0.6)), take(state, claim(gpu=0.6))
    assert said(claim(gpu=0.5), state) == ["lacks 0.5 GPU free (it has 0.4 GPU)"]


def test_without_a_fence_a_slice_takes_a_whole_card():
    assert fit(claim(gpu=0.25), NodeState(node(gpus=1))) == Slot(node="n1", devices=(0,))


def test_mig_instances_stand_only_where_the_hardware_allows():
    card = machine(count=1, mig=True)

    # Each goes where it leaves the 4g, which has only one place, possible.
    assert take(card, claim(mig_profile="3g.40gb")).mig_position == 4
    assert take(card, claim(mig_profile="4g.40gb")).mig_position == 0
    assert said(claim(mig_profile="1g.10gb"), card) == ["lacks room for a 1g.10gb instance"]

    counts = {
        "1g.10gb": 7,
        "1g.10gb+me": 1,
        "1g.20gb": 4,
        "2g.20gb": 3,
        "3g.40gb": 2,
        "4g.40gb": 1,
        "1g.5gb": 0,
    }
    assert {name: replicas_that_fit(claim(mig_profile=name), card.emptied()) for name in counts} == counts


def test_a_card_in_mig_mode_serves_slices_but_not_whole_gpus():
    card = machine(count=1, mig=True)
    assert fit(claim(gpu=0.3), card).mig_profile == "3g.40gb"
    assert said(claim(gpu=1), card) == ["has GPUs only in MIG mode"]


def test_a_partitioned_card_offers_only_its_own_instances():
    instances = (MigInstance(profile="3g.40gb", uuid="a"), MigInstance(profile="1g.10gb", uuid="b"))
    card = Device(model="H100", memory_bytes=80 * GIB, mig=True, mig_instances=instances)
    state = NodeState(node().model_copy(update={"gpus": (card,)}))

    assert [take(state, claim(gpu=0.1)).mig_position for _ in range(2)] == [1, 0]
    assert said(claim(mig_profile="2g.20gb"), state) == ["lacks the MIG profile 2g.20gb"]
