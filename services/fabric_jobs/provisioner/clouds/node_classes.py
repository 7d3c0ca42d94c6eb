"""What Karpenter's node class says of the machines that it would launch."""

from fabric_jobs.kube import KubeClient, Object, Resource, condition
from fabric_schemas.config import Config
from fabric_schemas.config.cloud import NodeClass
from fabric_schemas.units import GIB, format_bytes, parse_kubernetes_quantity

_EC2_DEFAULT_DISK_BYTES = 20 * GIB


def node_class_of(config: Config, pool: str) -> NodeClass:
    return config.cloud.karpenter.node_classes.get(pool, config.cloud.karpenter.node_class)


async def read_node_class(client: KubeClient, reference: NodeClass) -> Object | None:
    """Raises KubeError if its API is not served, or not ours to read."""
    group = await client.request("GET", f"/apis/{reference.group}")
    resource = Resource(group["preferredVersion"]["groupVersion"], f"{reference.kind.lower()}es")
    return await client.get(resource, reference.name)


def fault_of(reference: NodeClass, node_class: Object | None) -> str | None:
    """Why Karpenter launches nothing from it, in Karpenter's words."""
    title = f"{reference.kind} {reference.name}"
    if node_class is None:
        return f"{title} does not exist"
    if condition(node_class, "Ready").get("status") != "False":
        return None
    failing = [each for each in node_class["status"]["conditions"] if each["status"] == "False"]
    causes = [each for each in failing if each["type"] != "Ready"] or failing
    return f"{title} is not ready: " + "; ".join(
        f"{each.get('reason')}: {each.get('message')}" for each in causes
    )


def disk_shortfall(config: Config, pool: str, node_class: Object) -> str | None:
    """A claim cannot choose its disk, so the node class must have the one that was planned on."""
    growth = next((each.grow for each in config.pools if each.name == pool), None)
    given = _disk_bytes(node_class)
    if growth is None or given is None:
        return None
    planned = [each.disk_bytes or growth.disk_bytes for each in config.cloud.catalogue if growth.lists(each)]
    if max(planned, default=0) <= given:
        return None
    return (
        f"pool {pool} plans on disks of {format_bytes(max(planned))}, and {node_class['kind']} "
        f"{node_class['metadata']['name']} gives each machine {format_bytes(given)}"
    )


def _disk_bytes(node_class: Object) -> int | None:
    """None if it depends on the machine, or is not known for this kind."""
    spec = node_class.get("spec", {})
    if "osDiskSizeGB" in spec:  # Azure's
        return int(spec["osDiskSizeGB"]) * GIB
    if node_class["kind"] != "EC2NodeClass" or spec.get("instanceStorePolicy") == "RAID0":
        return None
    aliases = (term.get("alias", "").partition("@")[0] for term in spec.get("amiSelectorTerms", ()))
    family = (spec.get("amiFamily") or next(filter(None, aliases), "custom")).lower()
    sized = [each for each in spec.get("blockDeviceMappings", ()) if each.get("ebs", {}).get("volumeSize")]
    device = "/dev/xvdb" if family == "bottlerocket" else "/dev/xvda"
    usual = sized[-1:] if family == "custom" else [each for each in sized if each.get("deviceName") == device]
    chosen = [each for each in sized if each.get("rootVolume")] or usual
    return parse_kubernetes_quantity(chosen[0]["ebs"]["volumeSize"]) if chosen else _EC2_DEFAULT_DISK_BYTES
