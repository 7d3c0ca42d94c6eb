"""A workload: an object with a controller of its own, a group of pods, or one pod."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple, Protocol, Self

from pydantic_core import to_json

from fabric_jobs.executor.kubernetes.adoption import claims, marks
from fabric_jobs.executor.kubernetes.adoption.kinds import Kind, Outcome, PodSet
from fabric_jobs.kube import Object, Resource
from fabric_jobs.kube.objects import PODS, is_deleted, time_ms
from fabric_schemas.accelerators import Vendor

_ENDLESS_OWNERS = ("ReplicaSet", "StatefulSet")


class Key(NamedTuple):
    """Names one job of a workload. It is on the workload before the job exists, so a restart finds it."""

    workload: str
    team: str
    shape: str
    options: str
    number: int

    def __str__(self) -> str:
        return "/".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            workload, team, shape, options, number = text.split("/")
            return cls(workload, team, shape, options, int(number))
        except ValueError:
            return None


def digest(value: object) -> str:
    return blake2b(to_json(value), digest_size=4).hexdigest()


class Workload(Protocol):
    """As the watches show it at one moment."""

    @property
    def items(self) -> list[Object]:
        """The objects that bear its marks. The first speaks for all."""

    @property
    def pods(self) -> list[Object]: ...

    @property
    def resource(self) -> Resource: ...

    @property
    def kind_name(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def is_endless(self) -> bool: ...

    @property
    def is_held(self) -> bool:
        """Whether it waits to be let go. One that was running before Fabric saw it does not."""

    @property
    def is_suspendable(self) -> bool: ...

    @property
    def outcome(self) -> Outcome | None: ...

    @property
    def deadline_s(self) -> int | None: ...

    def pod_sets(self) -> list[PodSet]: ...

    def objections(self) -> list[str]: ...

    def lacks(self) -> str | None:
        """What must still come before it can be queued."""

    def shape(self, vendors: Mapping[str, Vendor]) -> str:
        """Changes when its job would no longer hold its pods."""

    def role_of(self, pod: Object) -> str: ...

    def suspension(self, suspend: bool) -> Object | None:
        """The changes that suspend or resume it, if it needs any."""


@dataclass(frozen=True)
class Controlled:
    kind: Kind
    item: Object
    pods: list[Object]

    @property
    def items(self) -> list[Object]:
        return [self.item]

    @property
    def resource(self) -> Resource:
        return self.kind.resource

    @property
    def kind_name(self) -> str:
        return self.kind.name

    @property
    def name(self) -> str:
        return str(self.item["metadata"]["name"])

    @property
    def is_endless(self) -> bool:
        return self.kind.endless

    @property
    def is_suspendable(self) -> bool:
        return self.kind.controls is not None

    @property
    def is_held(self) -> bool:
        return self._is_suspended or any(map(marks.is_gated, self.pods))

    @property
    def _is_suspended(self) -> bool:
        return bool(self.kind.controls_in(self.item).get("suspend"))

    @property
    def outcome(self) -> Outcome | None:
        return self.kind.outcome(self.item)

    @property
    def deadline_s(self) -> int | None:
        return self.kind.controls_in(self.item).get("activeDeadlineSeconds")

    def pod_sets(self) -> list[PodSet]:
        return [each for each in self.kind.pod_sets(deepcopy(self.item["spec"])) if each.replicas > 0]

    def objections(self) -> list[str]:
        return list(self.kind.objections(self.item["spec"]))

    def lacks(self) -> str | None:
        return None if self.pod_sets() else "it asks for no pods"

    def shape(self, vendors: Mapping[str, Vendor]) -> str:
        sets = [(each.name, each.replicas, each.template["spec"]) for each in self.pod_sets()]
        asked = [(name, count, claims.claim_of(spec, vendors)) for name, count, spec in sets]
        objections = [list(claims.objections_to(spec, vendors)) for *_, spec in sets]
        # Without defaults, or a release that adds a field to claims would restart every workload.
        plain = [(name, count, claim.model_dump(exclude_defaults=True)) for name, count, claim in asked]
        return digest([plain, any(objections), bool(self.objections())])

    def role_of(self, pod: Object) -> str:
        return marks.annotations_of(pod).get(marks.ROLE_ANNOTATION, "") if self.is_suspendable else "main"

    def suspension(self, suspend: bool) -> Object | None:
        if not self.kind.controls or self._is_suspended == suspend:
            return None
        changes: Object = {"spec": {} if suspend else self._with_marked_templates()}
        controls = changes
        for key in self.kind.controls:
            controls = controls.setdefault(key, {})
        controls["suspend"] = suspend
        return changes

    def _with_marked_templates(self) -> Object:
        """Its spec, with pods that wait at the gate and say whose they are. The same for every run."""
        spec: Object = deepcopy(self.item["spec"])
        for role, _, template in self.kind.pod_sets(spec):
            labels = marks.labels_of(template) | {marks.WORKLOAD_LABEL: self.item["metadata"]["uid"]}
            annotations = marks.annotations_of(template) | {marks.ROLE_ANNOTATION: role}
            template.setdefault("metadata", {}).update(labels=labels, annotations=annotations)
            if not marks.is_gated(template):
                template["spec"].setdefault("schedulingGates", []).append(marks.GATE)
        return spec


@dataclass(frozen=True)
class Pods:
    """One pod, or a group in order of age. Nothing makes these again, so to stop them is to delete them."""

    pods: list[Object]
    resource = PODS
    is_suspendable = False

    @property
    def items(self) -> list[Object]:
        return self.pods[: self._size]

    @property
    def _size(self) -> int:
        given = marks.group_size_of(self.pods[0])
        return int(given) if self._group and given.isdecimal() and int(given) else len(self.pods)

    @property
    def _group(self) -> str | None:
        return marks.group_of(self.pods[0])

    @property
    def kind_name(self) -> str:
        return "pod group" if self._group else "Pod"

    @property
    def name(self) -> str:
        return self._group or self.pods[0]["metadata"]["name"]

    @property
    def is_endless(self) -> bool:
        first = self.pods[0]
        always = first["spec"].get("restartPolicy") == "Always"
        return always or marks.controller_of(first).get("kind") in _ENDLESS_OWNERS

    @property
    def is_held(self) -> bool:
        return all(map(marks.is_gated, self.items))

    @property
    def outcome(self) -> Outcome | None:
        ended = [pod for pod in self.items if _ended_by_itself(pod)]
        for pod in ended:
            if pod["status"]["phase"] == "Failed":
                return Outcome(False, f"pod {pod['metadata']['name']}: {_failure(pod)}")
        return Outcome(True) if len(ended) == self._size else None

    @property
    def deadline_s(self) -> int | None:
        deadlines = [pod["spec"].get("activeDeadlineSeconds") for pod in self.items]
        return max(deadlines) if all(deadlines) else None

    def pod_sets(self) -> list[PodSet]:
        return [PodSet(self.role_of(pod), 1, pod) for pod in self.items]

    def objections(self) -> list[str]:
        return []

    def lacks(self) -> str | None:
        if self._group and marks.group_size_of(self.pods[0]) != str(self._size):
            return f"its pod group has no size: give the number in {marks.GROUP_SIZE_ANNOTATION}"
        if len(self.pods) < self._size:
            return f"{len(self.pods)} of the {self._size} pods of its group exist"
        return None

    def shape(self, vendors: Mapping[str, Vendor]) -> str:
        return "pods"  # which cannot change

    def role_of(self, pod: Object) -> str:
        return str(pod["metadata"]["name"])

    def suspension(self, suspend: bool) -> Object | None:
        return None


def identity_of(workload: Workload) -> str:
    return str(workload.items[0]["metadata"]["uid"])


def key_on(workload: Workload) -> Key | None:
    """That of its latest job. A manifest that was copied from another workload brings that one's."""
    key = Key.parse(marks.annotations_of(workload.items[0]).get(marks.KEY_ANNOTATION, ""))
    return key if key and key.workload == identity_of(workload) else None


def _ended_by_itself(pod: Object) -> bool:
    if pod["status"].get("phase") not in ("Succeeded", "Failed"):
        return False
    if not is_deleted(pod):
        return True
    metadata, ends = pod["metadata"], [each.get("finishedAt") for each in _terminations(pod)]
    deleted_ms = time_ms(metadata["deletionTimestamp"]) - 1000 * metadata.get("deletionGracePeriodSeconds", 0)
    return bool(ends) and all(end and time_ms(end) < deleted_ms for end in ends)


def _terminations(pod: Object) -> list[Object]:
    status = pod["status"]
    containers = *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())
    return [ended for each in containers if (ended := each.get("state", {}).get("terminated"))]


def _failure(pod: Object) -> str:
    codes = (f"exit code {each['exitCode']}" for each in _terminations(pod) if each["exitCode"])
    return pod["status"].get("message") or next(codes, "it failed")
