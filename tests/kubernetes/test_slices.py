"""Sharing a card: the audit reads the cluster, the probe runs as a pod, and only then are slices fenced."""

import subprocess
from pathlib import Path

import pytest

from fabric_jobs.executor.kubernetes.stack import CLUSTER_POLICIES, FRACTIONING_CONFIGS
from fabric_jobs.kube import Resource, condition
from fabric_jobs.kube.objects import NODES, RESOURCE_CLAIMS
from tests.support.kube_nodes import gpu, node
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DEFINITIONS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
DRIVER_SOURCE = Path(__file__).parents[1] / "support/libcuda.c"


def install(site, resource, kind, item):
    """Define a custom resource, and make one."""
    group, version = resource.api_version.split("/")
    name = f"{resource.plural}.{group}"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {
        "group": group,
        "scope": "Cluster",
        "names": {"kind": kind, "plural": resource.plural},
        "versions": versions,
    }
    site.admin("ensure", DEFINITIONS, {"metadata": {"name": name}, "spec": spec})
    wait_until(lambda: condition(site.admin("get", DEFINITIONS, name), "Established").get("status") == "True")
    site.admin("ensure", resource, {"apiVersion": resource.api_version, "kind": kind, **item})


def test_two_slices_share_a_card_once_a_probe_pod_has_proved_the_fence(site, tmp_path):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", DRIVER_SOURCE], check=True)
    (tmp_path / "mode").write_text("enforce")
    site.kubelet.driver = {"LD_LIBRARY_PATH": str(tmp_path), "STAND_IN_CUDA": str(tmp_path / "mode")}
    operator = {"name": "cluster-policy", "labels": {"app.kubernetes.io/version": "v26.7.1"}}
    install(site, CLUSTER_POLICIES, "ClusterPolicy", {"metadata": operator, "spec": {}})
    install(site, FRACTIONING_CONFIGS, "GpuFractioningConfig", {"metadata": {"name": "default"}, "spec": {}})
    site.add_nodes(node("shared-1", "shared", gpus=[gpu("NVIDIA L4", "24Gi")]))
    daemon = {"status": {"conditions": [{"type": "gpu-fractioning.nvidia.com/Ready", "status": "True"}]}}
    site.admin("patch", NODES, "shared-1/status", changes=daemon, strategic=True)
    wait_until(lambda: any("fence.probed" in event["type"] for event in site.client.events()), "a probe", 120)

    command = f"echo $NVIDIA_GPU_MEMORY_LIMIT; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    jobs = [
        site.system.submit({"command": command, "resources": {"gpu": 0.25}, "pools": ["shared"]})
        for _ in range(2)
    ]

    for job in jobs:
        site.system.until(job, "running")
        annotations = site.bound_for(job)[0]["metadata"]["annotations"]
        assert annotations["nvidia.com/container.application.gpus.devices"] == "GPU-shared-1-0"
        assert site.left_of(job, RESOURCE_CLAIMS) == []
    (tmp_path / "go").touch()
    assert [site.system.until(job).phase for job in jobs] == ["succeeded"] * 2
    assert site.system.fabctl("logs", jobs[0]).stdout == "6144\n"
