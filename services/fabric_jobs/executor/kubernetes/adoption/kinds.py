"""The kinds of workload, each as a row: where its pods are described, how it is held, and how it ends."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fabric_jobs.kube import Object, Resource, condition


class PodSet(NamedTuple):
    name: str
    replicas: int
    template: Object
    """Within the object that it was read from, so that a change to it is a change to that."""


class Outcome(NamedTuple):
    succeeded: bool
    detail: str = ""


@dataclass(frozen=True)
class Kind:
    name: str
    resource: Resource
    pod_sets: Callable[[Object], Iterable[PodSet]]
    """Of its `spec`."""
    outcome: Callable[[Object], Outcome | None] = lambda _: None
    controls: tuple[str, ...] | None = ("spec",)
    """Where its `suspend` and `activeDeadlineSeconds` are. None if only its pods' gates hold it."""
    objections: Callable[[Object], Iterable[str]] = lambda _: ()
    """Of its `spec`."""
    endless: bool = False

    def controls_in(self, item: Object) -> Object:
        for key in self.controls or ():
            item = item.get(key) or {}
        return item if self.controls else {}


def _by_conditions(success: str, item: Object) -> Outcome | None:
    for name in (success, "Failed"):
        if (found := condition(item, name)).get("status") == "True":
            return Outcome(name == success, found.get("message") or found.get("reason", ""))
    return None


def _count(spec: Object, key: str, default: int = 1) -> int:
    found: int | None = spec.get(key)
    return default if found is None else found


def _at_once(job: Object) -> int:
    parallelism = _count(job, "parallelism")
    return min(parallelism, _count(job, "completions", parallelism))


def _job(spec: Object) -> Iterator[PodSet]:
    yield PodSet("main", _at_once(spec), spec["template"])


def _stateful_set(spec: Object) -> Iterator[PodSet]:
    yield PodSet("main", _count(spec, "replicas"), spec["template"])


def _job_set(spec: Object) -> Iterator[PodSet]:
    for each in spec["replicatedJobs"]:
        job = each["template"]["spec"]
        yield PodSet(each["name"], _count(each, "replicas") * _at_once(job), job["template"])


def _kubeflow(name: str, field: str, version: str = "v1") -> Kind:
    def pod_sets(spec: Object) -> Iterator[PodSet]:
        for role, each in sorted(spec[field].items()):
            yield PodSet(role.lower(), _count(each, "replicas"), each["template"])

    def objections(spec: Object) -> Iterator[str]:
        if (spec.get("elasticPolicy") or {}).get("metrics"):
            yield "a gang's size is fixed, and it would be autoscaled: remove spec.elasticPolicy.metrics"

    resource = Resource(f"kubeflow.org/{version}", f"{name.lower()}s")
    outcome = partial(_by_conditions, "Succeeded")
    return Kind(name, resource, pod_sets, outcome, ("spec", "runPolicy"), objections)


def _ray_job(spec: Object) -> Iterator[PodSet]:
    cluster = spec["rayClusterSpec"]
    head = cluster["headGroupSpec"]["template"]
    yield PodSet("head", 1, head)
    for group in cluster.get("workerGroupSpecs") or ():
        wanted = _count(group, "replicas", 0)
        replicas = max(_count(group, "minReplicas", 0), min(wanted, _count(group, "maxReplicas", wanted)))
        count = 0 if group.get("suspend") else replicas * _count(group, "numOfHosts")
        yield PodSet(f"worker-{group['groupName']}", count, group["template"])
    if spec.get("submissionMode", "K8sJobMode") == "K8sJobMode":
        # KubeRay's own default is written out, since a pod without a template could not be marked.
        yield PodSet("submitter", 1, spec.setdefault("submitterPodTemplate", _ray_submitter(head)))


def _ray_submitter(head: Object) -> Object:
    container: dict[str, Any] = {
        "name": "ray-job-submitter",
        "image": head["spec"]["containers"][0]["image"],
        "resources": {
            "limits": {"cpu": "1", "memory": "1Gi"},
            "requests": {"cpu": "500m", "memory": "200Mi"},
        },
    }
    return {"spec": {"containers": [container], "restartPolicy": "Never"}}


def _ray_outcome(item: Object) -> Outcome | None:
    status = item.get("status", {})
    if status.get("jobDeploymentStatus") not in ("Complete", "Failed", "ValidationFailed"):
        return None
    return Outcome(status.get("jobStatus") == "SUCCEEDED", status.get("message", ""))


def _ray_objections(spec: Object) -> Iterator[str]:
    if not spec.get("shutdownAfterJobFinishes"):
        yield "KubeRay suspends only a RayJob that removes its cluster: set spec.shutdownAfterJobFinishes"
    if spec.get("submissionMode") == "SidecarMode":
        yield "the submitter's container would not be counted: use another submissionMode"
    if spec["rayClusterSpec"].get("enableInTreeAutoscaling"):
        yield "a gang's size is fixed, and it would be autoscaled: remove enableInTreeAutoscaling"


STATEFUL_SET = Kind(
    "StatefulSet", Resource("apps/v1", "statefulsets"), _stateful_set, controls=None, endless=True
)
KINDS = (
    Kind("Job", Resource("batch/v1", "jobs"), _job, partial(_by_conditions, "Complete")),
    STATEFUL_SET,
    Kind(
        "JobSet",
        Resource("jobset.x-k8s.io/v1alpha2", "jobsets"),
        _job_set,
        partial(_by_conditions, "Completed"),
    ),
    Kind("RayJob", Resource("ray.io/v1", "rayjobs"), _ray_job, _ray_outcome, objections=_ray_objections),
    _kubeflow("PyTorchJob", "pytorchReplicaSpecs"),
    _kubeflow("TFJob", "tfReplicaSpecs"),
    _kubeflow("JAXJob", "jaxReplicaSpecs"),
    _kubeflow("PaddleJob", "paddleReplicaSpecs"),
    _kubeflow("XGBoostJob", "xgbReplicaSpecs"),
    # A cluster serves one of these: the training operator's, or the MPI operator's.
    _kubeflow("MPIJob", "mpiReplicaSpecs"),
    _kubeflow("MPIJob", "mpiReplicaSpecs", "v2beta1"),
)
