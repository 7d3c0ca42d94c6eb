"""The software under a node's GPUs, as the fence audit wants it. What cannot be read is left out."""

from collections.abc import Iterable

from fabric_jobs.kube import Object, Resource, condition

CLUSTER_POLICIES = Resource("nvidia.com/v1", "clusterpolicies")
FRACTIONING_CONFIGS = Resource("gpu-fractioning.kai.scheduler/v1alpha1", "gpufractioningconfigs")

_SKIP_CHECKS = "SKIP_GPU_STACK_VERSION_CHECKS"
_TRUE = ("1", "t", "true")


def skips_version_checks(pod: Object) -> bool:
    """Whether this is gpu-fractioning's operator, with its checks off or not readable."""
    for container in pod["spec"]["containers"]:
        for variable in container.get("env", ()):
            if variable["name"] == _SKIP_CHECKS:
                return "valueFrom" in variable or variable.get("value", "").lower() in _TRUE
    return False


def cluster_stack(
    policies: Iterable[Object], fractioning: Iterable[Object], skipping: bool
) -> dict[str, str]:
    stack = {}
    for policy in policies:
        stack["gpu-operator"] = policy["metadata"].get("labels", {}).get("app.kubernetes.io/version")
        stack["container-toolkit"] = policy["spec"].get("toolkit", {}).get("version")
        stack["device-plugin"] = policy["spec"].get("devicePlugin", {}).get("version")
    for config in fractioning:
        fails_open = config["spec"].get("fractioningAgent", {}).get("failOpen", False)
        stack["version-checks"] = "false" if skipping or fails_open else "true"
    return {part: version for part, version in stack.items() if version}


def injects_by_cdi(policies: Iterable[Object]) -> bool:
    return any(policy["spec"].get("cdi", {}).get("nriPluginEnabled") for policy in policies)


def node_stack(node: Object, driver: str | None) -> dict[str, str]:
    system = node["status"].get("nodeInfo", {})
    runtime, _, runtime_version = system.get("containerRuntimeVersion", "").partition("://")
    # No node reports NRI, but the fractioning daemon is an NRI plugin and is ready only once connected.
    fractioning = condition(node, "gpu-fractioning.nvidia.com/Ready").get("status")
    stack = {
        "kubernetes": system.get("kubeletVersion"),
        runtime: runtime_version,
        "driver": driver,
        "nri": {"True": "true", "False": "false"}.get(fractioning or ""),
    }
    return {part: version for part, version in stack.items() if version}
