"""Both Kubernetes providers against a real API server, under the chart's rules."""

from functools import partial

import pytest

from fabric_jobs.client.calls import Call
from fabric_jobs.kube import Resource
from fabric_jobs.kube.objects import NODES, PODS, RESOURCE_SLICES
from fabric_jobs.provisioner.clouds.autoscaler import POD_TEMPLATES, REQUESTS, SHIELD
from fabric_jobs.provisioner.clouds.karpenter import NODE_CLAIMS
from fabric_schemas.findings import Checkup
from tests.support.cloud import CATALOGUE
from tests.support.kube_cloud import Controller, install, name_of
from tests.support.kube_nodes import gpu, node
from tests.support.kube_pods import now
from tests.support.kube_site import Site
from tests.traces.collectors import HttpCollector, attributes

pytestmark = pytest.mark.slow

DAEMON_SETS = Resource("apps/v1", "daemonsets")
NODE_CLASSES = Resource("karpenter.k8s.aws/v1", "ec2nodeclasses")
JOB = {"command": ["true"], "resources": {"gpu": 1}}


def required(claim):
    return {each["key"]: each["values"] for each in claim["spec"]["requirements"]}


@pytest.fixture(scope="module")
def collector():
    with HttpCollector() as collector, pytest.MonkeyPatch.context() as patch:
        for name, value in (collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": "100"}).items():
            patch.setenv(name, value)
        yield collector


@pytest.fixture(scope="module")
def cloud(tmp_path_factory, cluster, s3_server, registry_server, collector):
    config = {"pools": [{"name": "burst"}], "policy": {"grace": "1s"}}
    folder = tmp_path_factory.mktemp("cloud")
    site = Site(folder, cluster, s3_server, registry_server, config=config, teams=("default",))
    site.helper_image = site.push("helper")
    with site.installed() as system:
        install(site)
        with system:
            yield Controller(site)


def test_karpenter_falls_back_after_a_stock_out_runs_the_job_and_gives_the_machine_back(cloud):
    cloud.configure("karpenter", types=["g.small", "g.medium"])
    job = cloud.system.submit(JOB)
    first = cloud.one(NODE_CLAIMS)
    assert required(first) == {
        "node.kubernetes.io/instance-type": ["g.small"],
        "karpenter.sh/capacity-type": ["on-demand"],
        "topology.kubernetes.io/zone": ["a"],
    }

    cloud.site.until_why(job, "machine_requested")
    cloud.system.part("provisioner").kill()
    cloud.report(
        name_of(first),
        "InsufficientCapacityError",
        "all requested instance types were unavailable during launch",
    )
    cloud.site.admin("delete", NODE_CLAIMS, name_of(first))
    cloud.system.part("provisioner").start()

    second = cloud.one(NODE_CLAIMS, other_than=first)
    assert required(second)["node.kubernetes.io/instance-type"] == ["g.medium"]
    cloud.site.until_why(job, "falling_back")
    joined = cloud.launch(second)

    assert cloud.system.until(job).phase == "succeeded"
    assert "stock_out" in [interval.code for interval in cloud.site.client.timeline(job)]
    cloud.until_all_is_given_back(NODE_CLAIMS)
    cloud.site.admin("delete", NODES, joined)


def test_the_request_for_a_machine_is_in_its_jobs_trace(cloud, collector):
    def requests():
        spans = (span for service, span in collector.of(job) if service == "fabric-provisioner")
        return [attributes(span)["url.path"] for span in spans if span.name == "kubernetes POST"]

    cloud.configure("karpenter", types="g.medium")
    job = cloud.system.submit(JOB)
    cloud.until(requests, "the span")
    assert requests() == ["/apis/karpenter.sh/v1/nodeclaims"]
    cloud.site.client.cancel(job)
    cloud.until_all_is_given_back(NODE_CLAIMS)


def test_nvidias_daemons_reach_a_machine_from_karpenter_and_other_pods_do_not(cloud):
    def daemon_set(name, tolerations):
        pod = {
            "nodeSelector": {"fabric.dev/installation": cloud.site.name},
            "tolerations": tolerations,
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": name, "image": name, "command": ["sleep", "300"]}],
        }
        labels = {"app": name}
        spec = {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        cloud.site.admin(
            "create", DAEMON_SETS, {"metadata": {"name": name, "namespace": cloud.site.name}, "spec": spec}
        )

    def placed():
        pods = cloud.site.admin("list", PODS, cloud.site.name)
        return {pod["metadata"]["labels"]["app"]: pod["spec"].get("nodeName") for pod in pods}

    daemon_set("other", [])
    # `daemonsets.tolerations` in the values of NVIDIA's gpu-operator chart.
    daemon_set("driver", [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}])
    with_efa = [
        each | {"extended": {"vpc.amazonaws.com/efa": 1, "hugepages-2Mi": "1Gi"}} for each in CATALOGUE
    ]
    cloud.configure("karpenter", {"catalogue": with_efa}, types="g.quad")
    job = cloud.system.submit(JOB)
    claim = cloud.one(NODE_CLAIMS)
    assert claim["spec"]["resources"] == {"requests": {"vpc.amazonaws.com/efa": "1"}}
    cloud.set_condition(NODE_CLAIMS, claim, "Launched")
    joined = f"{cloud.site.name}-bare"
    bare, cards = node(
        joined,
        "burst",
        gpus=[gpu("NVIDIA L4", "24Gi")] * 4,
        labels=claim["metadata"]["labels"],
        taints=claim["spec"]["taints"],
    )
    cloud.site.kubelet.add((bare,))
    cloud.site.until_why(job, "awaiting_gpus")

    cloud.until(lambda: placed() == {"driver": joined}, "the driver's pod, and no other")
    cloud.site.admin("create", RESOURCE_SLICES, cards)
    assert cloud.system.until(job).phase == "succeeded"
    assert placed() == {"driver": joined}

    for name in ("driver", "other"):
        cloud.site.admin("delete", DAEMON_SETS, name, cloud.site.name)
    cloud.until_all_is_given_back(NODE_CLAIMS)
    cloud.site.admin("delete", NODES, joined)


def lacks_its_spot_role(cloud, claim):
    said = "insufficient capacity, with fleet error(s), AuthFailure.ServiceLinkedRoleCreationNotPermitted"
    cloud.report(name_of(claim), "InsufficientCapacityError", f"NodeClaim {name_of(claim)} event: {said}")
    cloud.site.admin("delete", NODE_CLAIMS, name_of(claim))
    return f"({said})"


def is_denied_by_iam(cloud, claim):
    said = "User is not authorized to perform this operation due to a service control policy"
    cloud.set_condition(NODE_CLAIMS, claim, "Launched", "Unknown", reason="Unauthorized", message=said)
    return f"(Unauthorized: {said})"


def has_a_node_class_that_is_not_ready(cloud, claim):
    """Karpenter then deletes the claim, and writes no Event."""
    node_class = {
        "apiVersion": NODE_CLASSES.api_version,
        "kind": "EC2NodeClass",
        "metadata": {"name": "default"},
    }
    cloud.site.admin("create", NODE_CLASSES, node_class)
    conditions = [
        {
            "type": "Ready",
            "status": "False",
            "reason": "UnhealthyDependents",
            "message": "SubnetsReady=False",
        },
        {
            "type": "SubnetsReady",
            "status": "False",
            "reason": "SubnetsNotFound",
            "message": "SubnetSelector did not match any Subnets",
        },
    ]
    cloud.site.admin("patch", NODE_CLASSES, "default/status", changes={"status": {"conditions": conditions}})
    cloud.site.admin("delete", NODE_CLAIMS, name_of(claim))
    return "EC2NodeClass default is not ready: SubnetsNotFound: SubnetSelector did not match any Subnets"


@pytest.mark.parametrize("fault", [lacks_its_spot_role, is_denied_by_iam, has_a_node_class_that_is_not_ready])
def test_a_job_is_told_in_karpenters_words_what_karpenter_lacks(cloud, fault):
    cloud.configure("karpenter", types="g.small", zones=fault.__name__[:3])
    job = cloud.system.submit(JOB)
    words = fault(cloud, cloud.one(NODE_CLAIMS))

    assert words in cloud.site.until_why(job, "provider_refused").message
    cloud.site.client.cancel(job)
    cloud.site.admin("delete", NODE_CLASSES, "default")
    cloud.until_all_is_given_back(NODE_CLAIMS)


def test_the_doctor_warns_of_a_node_class_whose_disk_is_smaller_than_was_planned_on(cloud):
    def findings():
        return [
            (each.status, each.message)
            for each in cloud.site.client.send(Call("GET", "/v1/checkup", Checkup)).findings
            if each.check == "cloud"
        ]

    cloud.configure("karpenter", types="g.small")
    missing = ("failed", "pool burst can buy nothing: EC2NodeClass default does not exist")
    cloud.until(lambda: missing in findings(), "the missing node class")

    node_class = {
        "apiVersion": NODE_CLASSES.api_version,
        "kind": "EC2NodeClass",
        "metadata": {"name": "default"},
    }
    cloud.site.admin(
        "create", NODE_CLASSES, node_class | {"spec": {"amiSelectorTerms": [{"alias": "al2023@latest"}]}}
    )
    assert (
        "warning",
        "pool burst plans on disks of 200Gi, and EC2NodeClass default gives each machine 20Gi",
    ) in findings()
    cloud.site.admin("delete", NODE_CLASSES, "default")


def test_an_operator_resumes_a_pool_that_has_stopped_buying(cloud):
    cloud.configure(
        "simulated",
        {"join_timeout": "200ms", "simulated": {"answer": "0s"}},
        types=["g.small", "g.medium"],
        zones="z",
    )
    job = cloud.system.submit(JOB)
    cloud.site.until_why(job, "purchases_stopped")
    cloud.site.client.cancel(job)
    assert "it did not join" in cloud.system.fabctl("capacity").stdout

    assert "Those that do: burst" in cloud.system.fabctl("capacity", "--resume", "brust", expect=2).stderr
    assert cloud.system.fabctl("capacity", "--resume", "burst", "--json").json()["stopped"] == []
    cloud.until_all_is_given_back()


def test_karpenter_leaks_nothing_across_a_crash(cloud):
    cloud.configure("karpenter", types="g.medium")
    job = cloud.system.submit(JOB)
    claim = cloud.one(NODE_CLAIMS)
    cloud.system.part("provisioner").kill()
    cloud.set_condition(NODE_CLAIMS, claim, "Launched")
    stray = claim | {"metadata": {"name": f"{cloud.site.name}-stray", "labels": claim["metadata"]["labels"]}}
    cloud.site.admin("create", NODE_CLAIMS, stray)
    cloud.system.part("provisioner").start()

    cloud.site.until_why(job, "machine_booting")
    assert name_of(cloud.one(NODE_CLAIMS)) == name_of(claim)
    cloud.site.client.cancel(job)
    cloud.configure("simulated", types="g.medium")
    cloud.until_all_is_given_back(NODE_CLAIMS)


def test_karpenter_deleting_a_spot_claim_stops_the_run_and_queues_it_again(cloud):
    cloud.configure("karpenter", types="g.small", capacity="spot")
    job = cloud.system.submit(JOB | {"command": ["sleep", "300"], "preemptible": True})
    claim = cloud.one(NODE_CLAIMS)
    joined = cloud.launch(claim)
    cloud.system.until(job, "running")

    draining = {"metadata": {"finalizers": ["karpenter.sh/termination"]}}
    cloud.site.admin("patch", NODE_CLAIMS, name_of(claim), changes=draining)
    cloud.site.admin("delete", NODE_CLAIMS, name_of(claim))
    cloud.system.until(job, "provisioning")
    assert "interrupted" in [interval.code for interval in cloud.site.client.timeline(job)]

    cloud.site.client.cancel(job)
    cloud.site.admin("patch", NODE_CLAIMS, name_of(claim), changes={"metadata": {"finalizers": None}})
    cloud.site.admin("delete", NODES, joined)
    cloud.until_all_is_given_back(NODE_CLAIMS)


def test_the_autoscaler_is_asked_for_a_flex_start_gang_in_one_request(cloud):
    cloud.configure("provisioning_request", types="g.quad", capacity="flex-start", lease="6h")
    job = cloud.system.submit(JOB | {"replicas": 2, "resources": {"gpu": 4}, "timeout": "1h"})
    request = cloud.one(REQUESTS)
    assert request["spec"] == {
        "provisioningClassName": "queued-provisioning.gke.io",
        "parameters": {"maxRunDurationSeconds": "21600"},
        "podSets": [{"count": 2, "podTemplateRef": {"name": name_of(cloud.one(POD_TEMPLATES))}}],
    }
    cloud.set_condition(REQUESTS, request, "Provisioned", "False", reason="CapacityIsNotFound")
    cloud.site.until_why(job, "queued_at_provider")

    labels = cloud.one(POD_TEMPLATES)["template"]["spec"]["nodeSelector"]
    queued = [{"key": "cloud.google.com/gke-queued", "value": "true", "effect": "NoSchedule"}]
    joined = [cloud.add_node(name, labels, gpus=4, taints=queued) for name in ("flex-1", "flex-2")]
    cloud.set_condition(REQUESTS, request, "Provisioned")
    assert cloud.system.until(job).phase == "succeeded"

    for name in joined:
        cloud.until(
            lambda name=name: cloud.site.admin("get", NODES, name)["spec"].get("unschedulable"), "a cordon"
        )
        assert SHIELD not in cloud.site.admin("get", NODES, name)["metadata"].get("annotations", {})
    assert [machine.state for machine in cloud.site.client.capacity().machines] == ["releasing"] * 2
    for name in joined:
        cloud.site.admin("delete", NODES, name)
    cloud.until_all_is_given_back(REQUESTS, POD_TEMPLATES)


def test_the_autoscaler_is_asked_for_each_offer_in_turn_until_a_node_comes(cloud):
    settings = {
        "join_timeout": "4s",
        "provisioning_request": {"namespace": cloud.site.name, "selectors": {"spot": {"spot": "true"}}},
    }
    cloud.configure(
        "provisioning_request", settings, types="g.small", zones=["x", "y"], capacity=["spot", "on_demand"]
    )
    job = cloud.system.submit(JOB | {"preemptible": True})
    asked = []

    def next_request(before=None, status="True", reason="CapacityIsProvisioned"):
        request = cloud.one(REQUESTS, other_than=before)
        template = cloud.site.admin("get", POD_TEMPLATES, name_of(request), cloud.site.name)
        asked.append(template["template"]["spec"]["nodeSelector"])
        return request, partial(
            cloud.set_condition,
            REQUESTS,
            request,
            "Provisioned",
            status,
            reason=reason,
            lastTransitionTime=now(),
        )

    sold_out, answer = next_request()
    answer()
    cloud.report_scale_up(sold_out, "TriggeredScaleUp", "pod triggered scale-up: [{spot-x 0->1 (max: 9)}]")
    failure = "Failed adding 1 nodes to group spot-x due to OutOfResource.RESOURCE_POOL_EXHAUSTED"
    cloud.report(
        "cluster-autoscaler-status",
        "ScaleUpFailed",
        failure,
        "kube-system",
        "ConfigMap",
        "cluster-autoscaler",
    )

    silent, answer = next_request(sold_out)
    answer()

    absent, answer = next_request(silent, "False", "CapacityIsNotFound")
    objection = "pod didn't trigger scale-up: 1 max node group size reached"
    cloud.report_scale_up(absent, "NotTriggerScaleUp", objection)
    answer()

    _, answer = next_request(absent)
    answer()
    joined = cloud.add_node("at-last", asked[-1])

    assert cloud.system.until(job).phase == "succeeded"
    offers = [(each["topology.kubernetes.io/zone"], "spot" in each) for each in asked]
    assert offers == [("x", True), ("y", True), ("x", False), ("y", False)]
    assert [
        (each.cause, each.detail) for each in cloud.site.client.capacity().supply if each.zone in "xy"
    ] == [
        ("stock_out", f"ScaleUpFailed: {failure}"),
        ("stock_out", "the autoscaler asked for it, and no node came in 4s"),
        ("error", objection),
    ]
    cloud.site.admin("delete", NODES, joined)
    cloud.until_all_is_given_back(REQUESTS, POD_TEMPLATES)


def test_a_request_that_the_autoscaler_fails_gives_the_job_its_words(cloud):
    cloud.configure("provisioning_request", types="p.octo")
    job = cloud.system.submit(JOB)
    request = cloud.one(REQUESTS)
    assert request["spec"]["provisioningClassName"] == "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
    cloud.set_condition(REQUESTS, request, "Failed", reason="QuotaExceeded", message="NVIDIA_A100_GPUS is 0")

    assert "QuotaExceeded: NVIDIA_A100_GPUS is 0" in cloud.site.until_why(job, "provider_refused").message
    cloud.site.client.cancel(job)
    cloud.until_all_is_given_back(REQUESTS, POD_TEMPLATES)
