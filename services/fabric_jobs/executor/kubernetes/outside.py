"""What pods and claims that are not Fabric's take from a node, counted as kube-scheduler counts it."""

from collections import Counter

from fabric_jobs.executor.kubernetes.stack import skips_version_checks
from fabric_jobs.kube import Object
from fabric_schemas.units import parse_kubernetes_quantity


def amounts(quantities: Object) -> Counter[str]:
    """A resource list in integers. Only CPU is in thousandths."""
    return Counter(
        {
            name: parse_kubernetes_quantity(value, milli=name.endswith("cpu") and "/" not in name)
            for name, value in quantities.items()
        }
    )


def pod_total(spec: Object, kind: str = "requests") -> Counter[str]:
    """The most that a pod's containers ask for at any one time."""
    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.get("initContainers", ()):
        asked = amounts(container.get("resources", {}).get(kind, {}))
        starting |= sidecars + asked
        if container.get("restartPolicy") == "Always":
            sidecars += asked
    running = sum((amounts(each.get("resources", {}).get(kind, {})) for each in spec["containers"]), sidecars)
    whole_pod = amounts(spec.get("resources", {}).get(kind, {}))
    return Counter({**(running | starting), **whole_pod}) + amounts(spec.get("overhead", {}))


def total_requests(pods: list[Object]) -> Counter[str]:
    """Of pods that `trim_pod` has been through."""
    return sum((pod["requests"] for pod in pods), Counter())


def trim_pod(pod: Object) -> Object:
    """A cluster has many pods that change often, and only this much of each matters."""
    metadata = pod["metadata"]
    owners = {owner["kind"] for owner in metadata.get("ownerReferences", ())}
    annotations = metadata.get("annotations", {})
    return {
        "name": f"{metadata['namespace']}/{metadata['name']}",
        "node": pod["spec"]["nodeName"],
        "requests": pod_total(pod["spec"]),
        # A daemon or a static pod is there for as long as the node is.
        "permanent": bool(owners & {"DaemonSet", "Node"}),
        # Any daemon may be an exporter of GPU activity.
        "labels": metadata.get("labels", {}) if "DaemonSet" in owners else {},
        "address": pod.get("status", {}).get("podIP") if "DaemonSet" in owners else None,
        "shared_gpus": [
            device.strip()
            for key, devices in annotations.items()
            if key.startswith("nvidia.com/container.") and key.endswith(".gpus.devices")
            for device in devices.split(",")
        ],
        "skips_version_checks": skips_version_checks(pod),
    }


def trim_claim(claim: Object) -> Object:
    metadata, status = claim["metadata"], claim.get("status", {})
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    holders = [holder["name"] for holder in status.get("reservedFor", ())] or [metadata["name"]]
    return {
        "name": f"{metadata['namespace']}/{holders[0]}",
        "devices": [
            (result["driver"], result["pool"], result["device"])
            for result in results
            if not result.get("adminAccess")
        ],
    }
