"""Kinds of object, and what all objects have in common."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

Object = dict[str, Any]
Key = tuple[str, str]
"""An object's namespace (empty if it has none) and name."""


@dataclass(frozen=True)
class Resource:
    """A collection in the API, such as `Resource("karpenter.sh/v1", "nodeclaims")`."""

    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"namespaces/{namespace}" if namespace else ""
        return "/" + "/".join(filter(None, (root, self.api_version, scope, self.plural, name)))


NODES = Resource("v1", "nodes")
PODS = Resource("v1", "pods")
SERVICES = Resource("v1", "services")
RESOURCE_CLAIMS = Resource("resource.k8s.io/v1", "resourceclaims")
RESOURCE_SLICES = Resource("resource.k8s.io/v1", "resourceslices")


def key_of(item: Object) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def is_deleted(item: Object) -> bool:
    """It stays until its finalizers have gone, and a pod also for its grace period."""
    return "deletionTimestamp" in item["metadata"]


def is_over(pod: Object) -> bool:
    """Whether it is certain that no container runs, or ever will."""
    ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    return ended or (is_deleted(pod) and not pod["spec"].get("nodeName"))


def condition(item: Object, kind: str) -> Object:
    """The status condition of that type, or an empty one."""
    conditions: list[Object] = item.get("status", {}).get("conditions") or []
    return next((found for found in conditions if found["type"] == kind), {})


def time_ms(timestamp: str) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000)
