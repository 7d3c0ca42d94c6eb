"""What a pod's status says about its replica."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from fabric_jobs.executor.kubernetes.names import GATE_ANNOTATION
from fabric_jobs.executor.kubernetes.pod.layout import APPLICATION, PREPARE
from fabric_jobs.kube import Object, condition
from fabric_jobs.kube.objects import is_deleted, is_over, time_ms
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.kubernetes import ContainerNotCreated, ImagePullFailed, SchedulerRefused

_ON_ITS_WAY = ("ContainerCreating", "PodInitializing")
_PULL_ERRORS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "ImageInspectError",
    "InvalidImageName",
    "RegistryUnavailable",
    "SignatureValidationFailed",
)
_LONGEST_DETAIL = 500
_OPEN_FROM_THE_START = "open"
"""The gate of a pod that 0.1.0 made."""


class Step(IntEnum):
    SCHEDULE = 0
    PULL = 1
    PREPARE = 2
    START = 3
    SET_UP = 4
    AT_GATE = 5
    RUN = 6
    UPLOAD = 7


@dataclass(frozen=True)
class PodStatus:
    pod: Object
    node: str

    @property
    def is_deleted(self) -> bool:
        return is_deleted(self.pod)

    @property
    def is_over(self) -> bool:
        return is_over(self.pod)

    @property
    def gate_is_open(self) -> bool:
        return bool(self._gate)

    @property
    def _gate(self) -> str:
        """Empty until it is opened, and then the time of that."""
        return str(self.pod["metadata"]["annotations"].get(GATE_ANNOTATION, ""))

    @cached_property
    def step(self) -> Step:
        if self.ended(APPLICATION):
            return Step.UPLOAD if self.gate_is_open else Step.SET_UP
        if self.running(APPLICATION):
            is_set_up = self._statuses[APPLICATION].get("started", True)
            return Step.RUN if self.gate_is_open else Step.AT_GATE if is_set_up else Step.SET_UP
        if self._gate not in ("", _OPEN_FROM_THE_START):
            return Step.RUN  # an eviction erases what the kubelet has said of its containers
        if self.ended(PREPARE):
            return Step.PREPARE if self.ended(PREPARE)["exitCode"] else Step.START
        if self.running(PREPARE):
            return Step.PREPARE
        return Step.PULL if self.pod["spec"].get("nodeName") else Step.SCHEDULE

    def began_ms(self, step: Step) -> int:
        """By the cluster's clocks, so that a restart resets no deadline."""
        started = (self.running(APPLICATION) or self.ended(APPLICATION)).get("startedAt")
        times = {
            Step.PULL: condition(self.pod, "PodScheduled").get("lastTransitionTime"),
            Step.PREPARE: (self.running(PREPARE) or self.ended(PREPARE)).get("startedAt"),
            Step.START: self.ended(PREPARE).get("finishedAt"),
            Step.SET_UP: started,
            Step.RUN: started if self._gate == _OPEN_FROM_THE_START else self._gate,
            Step.UPLOAD: self.ended(APPLICATION).get("finishedAt"),
        }
        return time_ms(times.get(step) or self.pod["metadata"]["creationTimestamp"])

    @property
    def finished_ms(self) -> int | None:
        times = [time for name in self._statuses if (time := self.ended(name).get("finishedAt"))]
        return time_ms(max(times)) if times else None

    def running(self, container: str) -> Object:
        return self._state(container, "running")

    def ended(self, container: str) -> Object:
        state = self._state(container, "terminated")
        # The kubelet makes this one up for a container that never ran, or that it has lost.
        return {} if state.get("reason") == "ContainerStatusUnknown" else state

    @cached_property
    def obstacle(self) -> Reason | None:
        """What Kubernetes says is in the way of the start."""
        scheduled = condition(self.pod, "PodScheduled")
        if scheduled.get("status") == "False":
            # The rest is about preemption and the nodes that the pod was steered away from.
            detail = scheduled.get("message", "").partition(" preemption:")[0].rstrip(".")
            return SchedulerRefused(node=self.node, detail=clipped(detail))
        # A sidecar that restarts beside a running application holds nothing up.
        for container in self._statuses if self.step < Step.SET_UP else ():
            waiting = self._state(container, "waiting")
            if (reason := waiting.get("reason")) and reason not in _ON_ITS_WAY:
                detail = clipped(waiting.get("message") or reason)
                if reason in _PULL_ERRORS:
                    return ImagePullFailed(
                        node=self.node, image=self._statuses[container]["image"], detail=detail
                    )
                return ContainerNotCreated(node=self.node, detail=detail)
        return None

    @property
    def disruption(self) -> str | None:
        """Why Kubernetes ended it: pressure, a drain, a taint, preemption, or its kubelet's refusal."""
        status, target = self.pod["status"], condition(self.pod, "DisruptionTarget")
        if status.get("phase") == "Failed" and status.get("reason"):
            return clipped(status.get("message") or status["reason"])
        # The condition comes first, and is taken back if the eviction does not follow.
        if target.get("status") == "True" and (self.is_deleted or self.is_over):
            return clipped(target.get("message") or target.get("reason", ""))
        return None

    def _state(self, container: str, kind: str) -> Object:
        state: Object = self._statuses.get(container, {}).get("state", {}).get(kind) or {}
        return state

    @cached_property
    def _statuses(self) -> dict[str, Object]:
        status = self.pod["status"]
        listed = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
        return {container["name"]: container for container in listed}


def clipped(text: str) -> str:
    """One line, short enough for the log."""
    return " ".join(text.split())[:_LONGEST_DETAIL]
