"""The labels, annotations and gate by which workloads are held, and are known again after a restart."""

from fabric_jobs.kube import Object

PREFIX = "fabric.dev/"

# Written by owners.
TEAM_LABEL = "fabric.dev/team"
GROUP_LABEL = "fabric.dev/pod-group"
GROUP_SIZE_ANNOTATION = "fabric.dev/pod-group-size"
OPTIONS = (
    *("priority", "preemptible", "timeout", "deadline", "max_wait", "checkpoint_interval"),
    *("pools", "within", "prefer"),
)
"""Each is an annotation, with dashes for its underscores."""

# Written by owners for Kueue. They count where Fabric's own are missing.
KUEUE_OPTION_LABELS = {
    "priority": "kueue.x-k8s.io/priority-class",
    "timeout": "kueue.x-k8s.io/max-exec-time-seconds",
}
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_KUEUE_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"

# Written by Fabric on a workload.
KEY_ANNOTATION = "fabric.dev/key"
FINALIZER = "fabric.dev/job-ended"
"""Keeps a workload until its job has ended, so that no ending is missed."""

# Written by Fabric on pods.
GATE = {"name": "fabric.dev/admission"}
WORKLOAD_LABEL = "fabric.dev/workload"
ROLE_ANNOTATION = "fabric.dev/role"
SLOT_ANNOTATION = "fabric.dev/slot"


def labels_of(item: Object) -> dict[str, str]:
    return item.get("metadata", {}).get("labels") or {}


def annotations_of(item: Object) -> dict[str, str]:
    return item.get("metadata", {}).get("annotations") or {}


def group_of(pod: Object) -> str | None:
    labels = labels_of(pod)
    return labels.get(GROUP_LABEL) or labels.get(_KUEUE_GROUP) or annotations_of(pod).get(_KUEUE_GROUP)


def group_size_of(pod: Object) -> str:
    annotations = annotations_of(pod)
    return annotations.get(GROUP_SIZE_ANNOTATION) or annotations.get(_KUEUE_GROUP_SIZE, "")


def is_kept(item: Object) -> bool:
    return FINALIZER in item["metadata"].get("finalizers", ())


def is_gated(pod: Object) -> bool:
    return GATE in (pod["spec"].get("schedulingGates") or ())


def controller_of(item: Object) -> Object:
    owners: list[Object] = item["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), {})
