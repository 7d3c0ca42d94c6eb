"""The manual's recipes, from their own text to the pods that kube-scheduler binds."""

# ruff: noqa: F811

import json
import re
from pathlib import Path

import pytest
import yaml

from fabric_jobs.kube.objects import NODES
from fabric_jobs.provisioner.clouds.autoscaler import POD_TEMPLATES, REQUESTS
from fabric_jobs.provisioner.clouds.karpenter import NODE_CLAIMS
from tests.provisioner.test_kubernetes import cloud, required  # noqa: F401
from tests.support.kube_fleets import EFA, eks_p5, gke, hgx
from tests.support.kube_nodes import NAMESPACES

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
ZONE = "topology.kubernetes.io/zone"


def follow(cloud, heading):
    """Apply the recipe's operator's file, and give its job."""
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    operator, job = map(yaml.safe_load, re.findall(r"^```yaml \w+\n(.*?)^```", section, re.M | re.S))
    site = cloud.site
    operator["kubernetes"] |= site.config["kubernetes"]
    operator.setdefault("cloud", {})["provisioning_request"] = {"namespace": site.name}
    site.client.apply_config(site.config | operator)
    return job | {"command": "env"}


def outcome(cloud, job):
    """Once it has succeeded on two nodes: one of its pods, and the variables that its command saw."""
    assert cloud.system.until(job).phase == "succeeded"
    pods = cloud.site.bound_for(job)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    lines = cloud.system.fabctl("logs", job).stdout.splitlines()
    for pod in pods:
        cloud.site.admin("delete", NODES, pod["spec"]["nodeName"])
    return pods[0], dict(line.partition("=")[::2] for line in lines)


def test_eks_with_efa_and_karpenter(cloud):
    job = cloud.system.submit(follow(cloud, "EKS with EFA and Karpenter"))
    claims = cloud.until(lambda: len(found := cloud.objects(NODE_CLAIMS)) == 2 and found, "two claims")
    for number, claim in enumerate(claims):
        spec = claim["spec"]
        assert (spec["nodeClassRef"]["name"], list(spec["resources"]["requests"])) == ("efa", [EFA])
        cloud.set_condition(NODE_CLAIMS, claim, "Launched")
        labels = claim["metadata"]["labels"] | {ZONE: required(claim)[ZONE][0]}
        cloud.site.kubelet.add(eks_p5(f"p5-{number}", "p5", labels, taints=spec["taints"]))

    pod, variables = outcome(cloud, job)

    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert [limits[name] for name in ("nvidia.com/gpu", EFA, "hugepages-2Mi")] == ["8", "32", str(5 << 30)]
    assert (variables["FI_PROVIDER"], variables["PET_NPROC_PER_NODE"]) == ("efa", "8")


def test_gke_with_flex_start(cloud):
    request, site = follow(cloud, "GKE with flex-start"), cloud.site
    assert "violates PodSecurity" in site.client.check(request).problems[0].message
    enforce = "pod-security.kubernetes.io/enforce"
    site.admin(
        "patch",
        NAMESPACES,
        site.namespace("default"),
        changes={"metadata": {"labels": {enforce: "privileged"}}},
    )
    cloud.until(lambda: site.client.check(request).ok, "the namespace to allow it")

    job = cloud.system.submit(request)
    asked, machine = cloud.one(REQUESTS), cloud.one(POD_TEMPLATES)["template"]["spec"]
    assert (asked["spec"]["provisioningClassName"], asked["spec"]["podSets"][0]["count"]) == (
        "queued-provisioning.gke.io",
        2,
    )
    assert machine["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    site.until_why(job, "queued_at_provider")
    for number in range(2):
        (node,) = gke(f"a3-{number}", "a3", "a3-ultragpu-8g", "nvidia-h200-141gb", 8)
        node["metadata"]["labels"] |= machine["nodeSelector"]
        node["spec"]["taints"].append(
            {"key": "cloud.google.com/gke-queued", "value": "true", "effect": "NoSchedule"}
        )
        for amounts in (node["status"]["capacity"], node["status"]["allocatable"]):
            amounts.update(cpu="223200m", memory="2890Gi")
        site.kubelet.add((node,))
    cloud.set_condition(REQUESTS, asked, "Provisioned")

    pod, variables = outcome(cloud, job)

    site.admin(
        "patch",
        NAMESPACES,
        site.namespace("default"),
        changes={"metadata": {"labels": {enforce: "restricted"}}},
    )
    assert len(json.loads(pod["metadata"]["annotations"]["networking.gke.io/interfaces"])) == 9
    assert pod["spec"]["containers"][0]["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
    assert "/lib64:/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"]
    assert "$" not in variables["LD_LIBRARY_PATH"]


def test_bare_metal_with_infiniband(cloud):
    request = follow(cloud, "Bare metal with InfiniBand")
    cloud.site.add_nodes(
        *(hgx(f"hgx-{n}", "hgx", labels={"example.com/leaf": leaf}) for n, leaf in enumerate("aba"))
    )
    _, claim, _ = cloud.site.client.check(request, manifests=True).manifests["hgx"]

    pod, variables = outcome(cloud, cloud.system.submit(request))

    devices = claim["spec"]["devices"]
    assert ([each["exactly"]["count"] for each in devices["requests"]], len(devices["constraints"])) == (
        [2] * 8,
        4,
    )
    assert pod["spec"]["nodeName"] in ("hgx-0", "hgx-2")
    (limit,) = yaml.safe_load(
        pod["metadata"]["annotations"]["ulimits.nri.containerd.io/container.application"]
    )
    assert (limit["type"], pod["spec"]["securityContext"]["runAsNonRoot"]) == ("RLIMIT_MEMLOCK", True)
    assert variables["NCCL_IB_HCA"] == "mlx5"
