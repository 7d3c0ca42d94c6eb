"""From the cluster's objects to a node in the log, and from a slot back to what its pod asks for."""

import pytest

from fabric_jobs.capacity.audit import passes_audit
from fabric_jobs.capacity.fit import fit
from fabric_jobs.capacity.ledger import NodeState
from fabric_jobs.executor.kubernetes.devices import DeviceAsk, ask_for_devices
from fabric_jobs.executor.kubernetes.nodes import describe, pool_of
from fabric_jobs.executor.kubernetes.outside import trim_claim, trim_pod
from fabric_jobs.executor.kubernetes.stack import cluster_stack
from fabric_jobs.executor.kubernetes.survey import NodeFacts
from fabric_schemas.claim import Slot
from fabric_schemas.config import Config
from fabric_schemas.config.pools import Slices
from fabric_schemas.node import Device, Nic, OutsideUse
from fabric_schemas.units import GIB
from tests.support.builders import claim
from tests.support.kube_nodes import gpu, nic, node, plugin_node

CONFIG = Config.model_validate(
    {
        "pools": [{"name": name} for name in ("dra", "plugin", "shared", "chosen")],
        "kubernetes": {
            "pools": {
                "plugin": {"gpus": "device_plugin"},
                "shared": {"gpus": "fractioning", "runtime_class": "nvidia"},
                "chosen": {"selector": {"size": "big"}},
            }
        },
    }
)
FRACTION = "nvidia.com/container.application."


def report(
    published,
    *,
    pods=(),
    claims=(),
    known=None,
    stack=None,
    conditions=("Ready",),
    config=CONFIG,
    rules=2,
    **more,
):
    manifest, *slices = published
    manifest["status"]["conditions"] = [{"type": kind, "status": "True"} for kind in conditions]
    facts = NodeFacts(
        manifest, slices, [*map(trim_pod, pods)], [*map(trim_claim, claims)], stack or {}, **more
    )
    return describe(facts, pool_of(manifest, config), config, known, rules)


def pod(name, *containers, init=(), owner=None, **metadata):
    def asking(requests):
        return {"restartPolicy": requests.pop("restartPolicy", None), "resources": {"requests": requests}}

    metadata |= {"name": name, "namespace": "other", "ownerReferences": [{"kind": owner}] if owner else []}
    spec = {"nodeName": "n", "containers": [*map(asking, containers)], "initContainers": [*map(asking, init)]}
    return {"metadata": metadata, "spec": spec}


def holding(reported, *devices):
    state = NodeState(reported.node, outside=reported.outside)
    state.holders["job"] = [Slot(node="n", devices=devices)] if devices else []
    return state


def test_resource_slices_give_cards_and_their_wiring():
    found = report(
        node("n", "dra", gpus=[gpu(memory="39538Mi", root="pci0", numa=1)], nics=[nic("pci0", -1)])
    ).node

    card = Device(
        model="NVIDIA A100-SXM4-80GB",
        memory_bytes=39538 << 20,
        uuid="GPU-n-0",
        pcie_root="pci0",
        numa=1,
        nvlink_island="all",
    )
    assert (found.gpus, found.nics) == ((card,), (Nic(name="nic-0", pcie_root="pci0", rdma=True),))
    assert (found.cpu_milli, found.memory_bytes, found.cuda, found.driver) == (
        16_000,
        64 * GIB,
        "13.4.0",
        "615.20.3",
    )


def test_cards_are_in_the_order_of_their_numbers():
    found = report(node("n", "dra", gpus=[gpu()] * 11)).node
    assert [card.uuid for card in found.gpus] == [f"GPU-n-{index}" for index in range(11)]


def test_a_pool_is_found_by_our_label_or_by_its_own_selector():
    labelled, selected, foreign = node("n", "dra"), node("n", "x", labels={"size": "big"}), node("n", "x")
    pools = [pool_of(each[0], CONFIG) for each in (labelled, selected, foreign)]
    assert [pool and pool.name for pool in pools] == ["dra", "chosen", None]


@pytest.mark.parametrize(
    ("key", "effect", "ready", "taints"),
    [
        ("team", "NoSchedule", True, ("team=vision",)),
        ("team", "PreferNoSchedule", True, ()),
        ("nvidia.com/gpu", "NoSchedule", True, ()),
        ("node.kubernetes.io/disk-pressure", "NoSchedule", False, ()),
        ("karpenter.sh/disrupted", "NoSchedule", False, ()),
    ],
)
def test_a_taint_is_a_lasting_rule_or_a_passing_fault(key, effect, ready, taints):
    found = report(node("n", "dra", taints=[{"key": key, "value": "vision", "effect": effect}]))
    assert (found.ready, found.node.taints) == (ready, taints)


def test_daemons_shrink_the_node_and_other_pods_are_outside_use():
    sidecar, migration = {"cpu": "1", "restartPolicy": "Always"}, {"cpu": "4"}
    pods = [
        pod("agent", {"cpu": "500m"}, owner="DaemonSet"),
        pod("web", {"cpu": "2", "memory": "1288490188800m"}, init=[sidecar, migration]),
    ]

    found = report(node("n", "dra"), pods=pods)

    assert found.node.cpu_milli == 15_500
    assert found.outside == OutsideUse(cpu_milli=5000, memory_bytes=1_288_490_189, pods=("other/web",))


def test_other_peoples_claims_and_fractions_take_whole_cards():
    def allocated(name, driver, device, **more):
        results = [{"driver": driver, "pool": "n", "device": device, **more}]
        return {
            "metadata": {"name": name, "namespace": "other"},
            "status": {"allocation": {"devices": {"results": results}}},
        }

    claims = [
        allocated("train", "gpu.nvidia.com", "gpu-1"),
        allocated("net", "dra.net", "nic-0"),
        allocated("monitor", "gpu.nvidia.com", "gpu-0", adminAccess=True),
    ]
    fraction = pod("half", {}, annotations={"nvidia.com/container.main.gpus.devices": "GPU-n-2"})

    found = report(node("n", "dra", gpus=[gpu()] * 3, nics=[nic()]), pods=[fraction], claims=claims)

    assert found.outside == OutsideUse(devices=(1, 2), nics=(0,), pods=("other/half", "other/train"))


@pytest.mark.parametrize(
    ("whole", "withdrawn"),
    [
        pytest.param(node("n", "dra", gpus=[gpu()] * 2), node("n", "dra"), id="dra"),
        pytest.param(plugin_node("n", "plugin", 2), plugin_node("n", "plugin", 0), id="device plugin"),
    ],
)
def test_a_driver_that_restarts_stops_no_run_and_is_sent_no_new_one(whole, withdrawn):
    before = report(whole)

    during = report(withdrawn, known=holding(before, 1))

    assert ([card.healthy for card in during.node.gpus], during.outside.devices) == ([False, True], (1,))
    assert report(whole, known=holding(during, 1)) == before


def test_the_device_plugins_counts_fall_on_cards_that_we_do_not_hold():
    published = plugin_node("n", "plugin", 4)
    known = holding(report(published), 3)
    published[0]["status"]["allocatable"] = published[0]["status"]["capacity"] | {"nvidia.com/gpu": "3"}

    found = report(published, pods=[pod("train", {"nvidia.com/gpu": "1"})], known=known)

    assert ([card.healthy for card in found.node.gpus], found.outside.devices) == (
        [True, True, False, True],
        (1,),
    )


def test_time_slices_are_never_offered_as_cards():
    assert report(plugin_node("n", "plugin", 8, labels={"nvidia.com/gpu.replicas": "4"})).node.gpus == ()


def test_the_stack_is_what_the_audit_needs():
    operands = {"toolkit": {"version": "v1.20.1"}, "devicePlugin": {"version": "v0.20.1"}}
    policy = {"metadata": {"labels": {"app.kubernetes.io/version": "v26.7.1"}}, "spec": operands}
    stack = cluster_stack([policy], [{"spec": {}}], skipping=False)
    conditions = ("Ready", "gpu-fractioning.nvidia.com/Ready")

    shared = report(plugin_node("n", "shared", 2), stack=stack, conditions=conditions).node
    plugin = report(plugin_node("n", "plugin", 2), stack=stack, conditions=conditions).node

    assert shared.stack == {
        "kubernetes": "v1.34.1",
        "containerd": "2.1.4",
        "nri": "true",
        "driver": "615.20.03",
        "gpu-operator": "v26.7.1",
        "container-toolkit": "v1.20.1",
        "device-plugin": "v0.20.1",
        "version-checks": "true",
    }
    assert [passes_audit(each, Slices()) for each in (shared, plugin)] == [True, False]
    assert cluster_stack([], [{"spec": {}}], skipping=True) == {"version-checks": "false"}


def test_under_cdi_a_card_is_used_once_its_uuid_is_known():
    published, wanted = plugin_node("n", "shared", 2), claim(gpu=2)
    assert fit(wanted, NodeState(report(published, injects_by_cdi=True).node)) is None

    told = report(published, injects_by_cdi=True, gpu_ids=("GPU-a", "GPU-b"))
    # After a restart the executor has yet to hear from the exporter again.
    found = report(published, injects_by_cdi=True, known=holding(told)).node

    ask = ask_for_devices(wanted, fit(wanted, NodeState(found)), found, CONFIG.kubernetes)
    assert ask.annotations == fraction("GPU-a,GPU-b", "81920Mi")


def fraction(devices, limit):
    return {f"{FRACTION}gpus.devices": devices} | {
        f"{FRACTION}gpu-memory.{key}": limit for key in ("request", "limit")
    }


@pytest.mark.parametrize(
    ("published", "wanted", "ask"),
    [
        pytest.param(plugin_node("n", "plugin", 2), claim(), DeviceAsk(), id="no GPU"),
        pytest.param(
            plugin_node("n", "plugin", 2), claim(gpu=2), DeviceAsk(limits={"nvidia.com/gpu": 2}), id="whole"
        ),
        pytest.param(
            plugin_node("n", "plugin", 0, **{"nvidia.com/mig-1g.10gb": "14"}),
            claim(mig_profile="1g.10gb"),
            DeviceAsk(limits={"nvidia.com/mig-1g.10gb": 1}),
            id="MIG",
        ),
        pytest.param(
            node("n", "dra", gpus=[gpu()]),
            claim(gpu=0.25),
            DeviceAsk(annotations=fraction("GPU-n-0", "20480Mi")),
            id="a fenced slice",
        ),
        pytest.param(
            plugin_node("n", "shared", 2),
            claim(gpu=2),
            DeviceAsk(annotations=fraction("0,1", "81920Mi"), runtime_class="nvidia"),
            id="whole, beside slices",
        ),
    ],
)
def test_a_slot_is_asked_for_by_its_pools_mechanism(published, wanted, ask):
    found = report(published).node
    assert (
        ask_for_devices(wanted, fit(wanted, NodeState(found, fenced=True)), found, CONFIG.kubernetes) == ask
    )


def test_node_problem_detectors_conditions_are_problems_once_every_service_can_read_them():
    conditions = ("Ready", "KernelDeadlock", "SomethingElse")
    assert report(plugin_node("n", "plugin", 2), conditions=conditions).node.problems == (
        "KernelDeadlock: True",
    )
    assert report(plugin_node("n", "plugin", 2), conditions=conditions, rules=1).node.problems == ()
