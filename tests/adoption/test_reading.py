"""From a pod's spec or a custom resource to what Fabric is asked for."""

import pytest
import yaml

from fabric_jobs.executor.kubernetes.adoption.claims import claim_of, objections_to
from fabric_jobs.executor.kubernetes.adoption.kinds import KINDS
from fabric_jobs.executor.kubernetes.adoption.reading import options_of
from fabric_jobs.executor.kubernetes.adoption.workloads import Controlled, Pods
from fabric_schemas.accelerators import built_in_vendors
from fabric_schemas.claim import Claim
from fabric_schemas.units import GIB
from tests.support.kube_workloads import CHART

VENDORS = built_in_vendors()
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def asking(limits=None, requests=None, **fields):
    return {"containers": [{"image": "ray", "resources": {"limits": limits, "requests": requests}}], **fields}


def on_nodes(operator, *values):
    rule = {"key": "zone", "operator": operator, "values": list(values)}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}}


def workload(kind, spec, **metadata):
    [row] = [each for each in KINDS if each.name == kind]
    return Controlled(row, {"metadata": {"uid": "u1", **metadata}, "spec": spec}, [])


@pytest.mark.parametrize(
    ("spec", "claim"),
    [
        pytest.param(asking(), Claim(), id="nothing is filled in"),
        pytest.param(
            asking({"cpu": 4, "memory": "2Gi", "amd.com/gpu": 2}, {"cpu": "500m"}),
            Claim(cpu_milli=500, memory_bytes=2 * GIB, gpu_milli=2000, gpu_vendor="amd"),
            id="a limit stands for a missing request",
        ),
        pytest.param(
            asking(
                {"cpu": 1}, initContainers=[{"resources": {"limits": {"cpu": 2}}, "restartPolicy": "Always"}]
            ),
            Claim(cpu_milli=3000),
            id="a sidecar adds",
        ),
        pytest.param(asking({"nvidia.com/mig-1g.10gb": 1}), Claim(mig_profile="1g.10gb"), id="MIG"),
        pytest.param(
            asking(
                {"vpc.amazonaws.com/efa": 4},
                nodeSelector={"disk": "ssd"},
                affinity=on_nodes("In", "a"),
                tolerations=[{"key": "spot", "operator": "Exists"}, {"key": "team", "value": "x"}],
            ),
            Claim(
                extended=(("vpc.amazonaws.com/efa", 4),),
                node_labels=(("disk", "ssd"), ("zone", "a")),
                tolerations=("spot", "team=x"),
            ),
            id="nodes",
        ),
    ],
)
def test_a_pod_claims_what_kube_scheduler_would_count(spec, claim):
    assert (claim_of(spec, VENDORS), list(objections_to(spec, VENDORS))) == (claim, [])


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (asking(nodeName="n1"), "remove nodeName"),
        (asking(resourceClaims=[{"name": "gpu"}]), "DRA"),
        (asking({"nvidia.com/gpu": 1, "amd.com/gpu": 1}), "one kind of GPU"),
        (asking({"nvidia.com/mig-1g.10gb": 2}), "one MIG instance"),
        (asking(affinity=on_nodes("In", "a", "b")), "one value each"),
        (asking(affinity=on_nodes("NotIn", "a")), "one value each"),
        (asking(affinity={"podAffinity": {REQUIRED: [{"topologyKey": "zone"}]}}), "between pods"),
    ],
)
def test_what_placement_could_not_honour_is_refused(spec, cause):
    [objection] = objections_to(spec, VENDORS)
    assert cause in objection


def test_a_ray_job_is_its_head_its_workers_within_their_bounds_and_the_default_submitter():
    group = {
        "groupName": "tpu",
        "replicas": 9,
        "maxReplicas": 3,
        "numOfHosts": 2,
        "template": {"spec": asking()},
    }
    cluster = {"headGroupSpec": {"template": {"spec": asking()}}, "workerGroupSpecs": [group]}

    ray = workload("RayJob", {"rayClusterSpec": cluster, "suspend": True})

    assert [each[:2] for each in ray.pod_sets()] == [("head", 1), ("worker-tpu", 6), ("submitter", 1)]
    assert "shutdownAfterJobFinishes" in ray.objections()[0]
    submitter = ray.suspension(False)["spec"]["submitterPodTemplate"]["spec"]
    assert submitter["containers"][0]["image"] == "ray"
    assert submitter["schedulingGates"] == [{"name": "fabric.dev/admission"}]


def test_being_let_go_does_not_make_it_another_job():
    held = workload("Job", {"suspend": True, "parallelism": 2, "template": {"spec": asking({"cpu": 1})}})

    released = workload("Job", held.suspension(False)["spec"])

    assert not released.is_held
    assert released.shape(VENDORS) == held.shape(VENDORS)
    assert workload("Job", held.item["spec"] | {"parallelism": 3}).shape(VENDORS) != held.shape(VENDORS)


def test_options_are_read_from_its_template_and_from_kueues_labels_unless_it_has_its_own():
    template = {"metadata": {"annotations": {"fabric.dev/max-wait": "1h", "fabric.dev/pools": "a"}}}
    spec = {"activeDeadlineSeconds": 5, "template": template | {"spec": asking()}}
    labels = {"kueue.x-k8s.io/priority-class": "low", "kueue.x-k8s.io/max-exec-time-seconds": "90"}

    job = workload("Job", spec, labels=labels, annotations={"fabric.dev/pools": "b"})

    assert options_of(job) == {"priority": "low", "timeout": "90s", "max_wait": "1h", "pools": "b"}


def test_a_pod_group_that_was_written_for_kueue_is_still_a_gang():
    marks = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "pair"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"},
    }

    assert Pods([{"metadata": marks}]).lacks() == "1 of the 2 pods of its group exist"


def test_the_chart_grants_and_holds_the_kinds_that_the_executor_knows():
    ways = {"suspend": ("spec",), "runPolicy": ("spec", "runPolicy"), "gate": None}
    listed = yaml.safe_load((CHART / "files/workload-kinds.yaml").read_text())
    assert {
        (group, plural, ways[way])
        for way in listed
        for group, plurals in listed[way].items()
        for plural in plurals
    } == {
        (kind.resource.api_version.partition("/")[0], kind.resource.plural, kind.controls) for kind in KINDS
    }
