"""What the providers say, as their sources word it, and what Fabric makes of it."""

from types import SimpleNamespace

import pytest

from fabric_jobs.provisioner.clouds.node_classes import disk_shortfall
from fabric_jobs.provisioner.clouds.refusals import refusal
from fabric_schemas.config import Config
from tests.support.cloud import growing

# From aws/karpenter-provider-aws (pkg/errors, pkg/providers/instance) and the cluster autoscaler's
# clusterstate package and cloud providers.
FLEET = "creating instance, insufficient capacity, with fleet error(s), "
SCALE_UP = "ScaleUpFailed: Failed adding 1 nodes to group g due to "


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        (FLEET + "InsufficientInstanceCapacity: We currently do not have sufficient capacity", "stock_out"),
        (FLEET + "UnfulfillableCapacity: Unable to fulfill capacity", "stock_out"),
        (FLEET + "VcpuLimitExceeded: You have requested more vCPU capacity", "quota"),
        (FLEET + "MaxSpotInstanceCountExceeded: Max spot instance count exceeded", "quota"),
        (FLEET + "InsufficientFreeAddressesInSubnet: There are not enough free addresses", "error"),
        (FLEET + "AuthFailure.ServiceLinkedRoleCreationNotPermitted: no permission", "error"),
        (FLEET + "Unsupported: not supported in your requested Availability Zone", "error"),
        ('insufficient capacity, resolving nodeclass, EC2NodeClass "default" not found', "error"),
        ("RequestLimitExceeded: Request limit exceeded", "error"),
        (SCALE_UP + "OutOfResource.RESOURCE_POOL_EXHAUSTED", "stock_out"),
        (SCALE_UP + "OutOfResource.placeholder-cannot-be-fulfilled", "stock_out"),
        (SCALE_UP + "OutOfResource.QUOTA_EXCEEDED", "quota"),
        (SCALE_UP + "Other.PERMISSIONS_ERROR", "error"),
    ],
)
def test_only_an_empty_shelf_is_a_stock_out_and_the_words_are_kept(said, cause):
    refused = refusal(SimpleNamespace(name="m"), said)
    assert (refused.cause, refused.detail) == (cause, said)


def volumes(alias, **sizes):
    mappings = [{"deviceName": f"/dev/{name}", "ebs": {"volumeSize": size}} for name, size in sizes.items()]
    return {"amiSelectorTerms": [{"alias": alias}], "blockDeviceMappings": mappings}


@pytest.mark.parametrize(
    ("spec", "given"),
    [
        pytest.param(volumes("al2023@latest"), "20Gi", id="Karpenter's default"),
        pytest.param(volumes("al2023@latest", xvda="200Gi"), None, id="as planned"),
        pytest.param(volumes("al2023@latest", xvda="50Gi", xvdb="1Ti"), "50Gi", id="a second volume"),
        pytest.param(volumes("bottlerocket@latest", xvda="4Gi", xvdb="200Gi"), None, id="Bottlerocket"),
        pytest.param({"instanceStorePolicy": "RAID0"}, None, id="the machine's own disks"),
        pytest.param({"osDiskSizeGB": 128}, "128Gi", id="Azure"),
    ],
)
def test_a_node_class_with_a_smaller_disk_than_was_planned_on_is_named(spec, given):
    node_class = {"kind": "EC2NodeClass", "metadata": {"name": "default"}, "spec": spec}
    found = disk_shortfall(Config.model_validate(growing()), "burst", node_class)

    warning = f"pool burst plans on disks of 200Gi, and EC2NodeClass default gives each machine {given}"
    assert found == (given and warning)
