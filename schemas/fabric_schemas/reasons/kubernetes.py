"""Why a run's pods wait, and why they ended badly."""

from typing import Literal

from fabric_schemas.reasons.base import Reason
from fabric_schemas.units import format_duration


class ClusterUnreachable(Reason):
    code = "cluster_unreachable"
    layer = "executor"
    detail: str

    @property
    def message(self) -> str:
        return f"Kubernetes does not answer ({self.detail}); trying again"


class PodRefused(Reason):
    code = "pod_refused"
    layer = "executor"
    detail: str

    @property
    def message(self) -> str:
        return f"Kubernetes refuses to create its pod: {self.detail}"


class PodNotAllowed(Reason):
    code = "pod_not_allowed"
    layer = "executor"
    detail: str

    @property
    def message(self) -> str:
        return self.detail


class _PodReason(Reason):
    layer = "executor"
    node: str


class SchedulerRefused(_PodReason):
    code = "scheduler_refused"
    detail: str

    @property
    def message(self) -> str:
        return f"kube-scheduler will not bind its pod to {self.node}: {self.detail}"


class ImagePullFailed(_PodReason):
    code = "image_pull_failed"
    image: str
    detail: str

    @property
    def message(self) -> str:
        return f"{self.node} cannot pull {self.image}: {self.detail}"


class ContainerNotCreated(_PodReason):
    code = "container_not_created"
    detail: str

    @property
    def message(self) -> str:
        return f"{self.node} cannot create its container: {self.detail}"


class StartTimedOut(_PodReason):
    code = "start_timed_out"
    step: Literal["schedule", "pull", "prepare", "start"]
    deadline_ms: int

    @property
    def message(self) -> str:
        undone = {
            "schedule": "its pod was not bound",
            "pull": "its image was not pulled",
            "prepare": "its source and inputs were not fetched",
            "start": "its container did not start",
        }
        return f"{undone[self.step]} within {format_duration(self.deadline_ms)} on {self.node}"


class WaitingForReplicas(Reason):
    code = "waiting_for_replicas"
    layer = "executor"
    replicas: int

    @property
    def message(self) -> str:
        return f"some of its {self.replicas} replicas are ready, and none starts until all are"


class PodEvicted(_PodReason):
    code = "pod_evicted"
    detail: str

    @property
    def message(self) -> str:
        return f"Kubernetes evicted its pod from {self.node}: {self.detail}"


class PodDeleted(_PodReason):
    code = "pod_deleted"
    pod: str

    @property
    def message(self) -> str:
        return f"somebody else deleted its pod {self.pod} on {self.node}"


class SavingOutputs(_PodReason):
    code = "saving_outputs"

    @property
    def message(self) -> str:
        return f"the command has ended, and it keeps {self.node} until its outputs have left the pod"


class OutputsNotSaved(_PodReason):
    code = "outputs_not_saved"
    detail: str

    @property
    def message(self) -> str:
        return f"the command succeeded, but its outputs could not leave {self.node}: {self.detail}"


class AwaitingPods(Reason):
    code = "awaiting_pods"
    layer = "executor"
    kind: str

    @property
    def message(self) -> str:
        return f"the {self.kind} may start, and its controller has made no pod yet: see `kubectl describe`"


class WorkloadFailed(Reason):
    code = "workload_failed"
    layer = "executor"
    kind: str
    detail: str

    @property
    def message(self) -> str:
        return f"the {self.kind} failed" + (f": {self.detail}" if self.detail else "")
