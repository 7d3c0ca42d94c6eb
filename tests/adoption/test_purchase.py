"""A machine is bought for a workload. The test does Karpenter's part."""

import pytest

from fabric_jobs.kube.objects import NODES
from fabric_jobs.provisioner.clouds.karpenter import NODE_CLAIMS
from tests.support.kube_cloud import Controller, install
from tests.support.kube_nodes import plugin_node
from tests.support.kube_workloads import indexed_job, pod_spec

pytestmark = pytest.mark.slow


@pytest.fixture
def cloud(site):
    site.system.part("provisioner").kill()
    install(site)
    site.system.part("provisioner").start()
    yield Controller(site)
    site.client.apply_config(site.config)


def test_a_job_gets_a_machine_whose_taint_it_never_heard_of_and_gives_it_back(site, cloud, vision):
    cloud.configure("karpenter", types=["g.small"])
    vision.apply(indexed_job("bought", 1, pod_spec("true"), pools="burst"))

    claim = cloud.one(NODE_CLAIMS)
    assert not vision.pods()
    cloud.set_condition(NODE_CLAIMS, claim, "Launched")
    marks = {"labels": claim["metadata"]["labels"], "taints": claim["spec"]["taints"]}
    site.kubelet.add(plugin_node("bought", "burst", 1, product="NVIDIA-L4", **marks))

    vision.shown("job/bought", "succeeded")
    assert marks["taints"]
    assert [each["spec"]["nodeName"] for each in vision.ever_bound("bought")] == ["bought"]
    cloud.until_all_is_given_back(NODE_CLAIMS)
    site.admin("delete", NODES, "bought")
