"""The one change that Fabric makes to somebody's pod."""

from fabric_jobs.executor.kubernetes.adoption import claims, marks
from fabric_jobs.executor.kubernetes.manifests import toleration
from fabric_jobs.executor.kubernetes.names import STEERED_LABEL
from fabric_jobs.executor.kubernetes.nodes import tolerated_in
from fabric_jobs.kube import Object
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.node import Node
from fabric_schemas.records import Job


def slot_name(job: Job, replica: int) -> str:
    return f"{job.id}/{job.run.number}/{replica}"


def steering(pod: Object, node: Node, slot: str, config: KubernetesConfig, installation: str) -> Object:
    """A merge patch that narrows a gated pod to one node, and opens the gate in the same write."""
    spec, here = pod["spec"], {"key": "metadata.name", "operator": "In", "values": [node.name]}
    terms = [
        term | {"matchFields": [*term.get("matchFields", ()), here]}
        for term in claims.node_terms(spec) or [{}]
    ]
    own = spec.get("tolerations", [])
    of_pool = (toleration(taint) for taint in dict.fromkeys(tolerated_in(node.pool, config)))
    return {
        "metadata": {
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "labels": {STEERED_LABEL: installation},
            "annotations": {marks.SLOT_ANNOTATION: slot},
        },
        "spec": {
            "affinity": {"nodeAffinity": {claims.REQUIRED: {"nodeSelectorTerms": terms}}},
            "tolerations": own + [each for each in of_pool if each not in own],
            "schedulingGates": [gate for gate in spec["schedulingGates"] if gate != marks.GATE],
        },
    }
