"""The objects of one run: a pod for each replica, its claim on devices, and a gang's Service."""

import math
from collections.abc import Iterator

from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.environment import (
    Rendezvous,
)
from fabric_jobs.executor.kubernetes import names, templates
from fabric_jobs.executor.kubernetes.containers import Containers, Site
from fabric_jobs.executor.kubernetes.devices import DeviceAsk, ask_for_devices
from fabric_jobs.executor.kubernetes.nodes import tolerated_in
from fabric_jobs.kube import Object, Resource
from fabric_jobs.kube.objects import RESOURCE_CLAIMS, SERVICES
from fabric_schemas.config.pods import PodTemplate

RENDEZVOUS_PORT = 29500


class Manifests:
    def __init__(self, assignment: Assignment, site: Site) -> None:
        self.run = names.RunId(assignment.job.id, assignment.run.number)
        self.config = site.config.kubernetes
        self.namespace = self.config.namespace_of(assignment.job.team)
        self._assignment = assignment
        self._spec = assignment.spec
        self._site = site
        self._name = self.run.name(site.installation)
        self._pools = [node.pool if node else "" for node in assignment.nodes]

    def template(self, replica: int) -> PodTemplate:
        team, pool = self._assignment.job.team, self._pools[replica]
        return templates.template_for(self.config, team, pool, self._spec.pod)

    def objections(self) -> Iterator[str]:
        """Why the job may not have these pods."""
        for pool in dict.fromkeys(self._pools):
            yield from templates.objections(self.config, self._assignment.job.team, pool, self._spec.pod)

    def plugin_resources(self, replica: int) -> tuple[str, ...]:
        """Those by which it asks for GPUs. With any, the plugin may give it other cards than its slot's."""
        return tuple(self._devices(replica).limits)

    def pod_name(self, replica: int) -> str:
        return self.run.pod_name(self._site.installation, replica)

    def pod(self, replica: int) -> Object:
        devices, is_gang = self._devices(replica), self._spec.size > 1
        metadata = self._metadata(self.pod_name(replica))
        template = self.template(replica)
        first = f"{self.pod_name(0)}.{self._name}.{self.namespace}.svc" if is_gang else "127.0.0.1"
        inside = Containers(
            self._assignment, self._site, replica, template, Rendezvous(first, RENDEZVOUS_PORT)
        )
        tolerated = *tolerated_in(self._pools[replica], self.config), *self._spec.claim.tolerations
        metadata["labels"] |= template.labels | {names.REPLICA_LABEL: str(replica)}
        metadata["finalizers"] = [names.FINALIZER]
        metadata["annotations"] |= template.annotations | devices.annotations
        metadata["annotations"] |= {
            # Shut even for one replica: the kubelet may start a container after its pod was deleted.
            names.GATE_ANNOTATION: "",
            "karpenter.sh/do-not-disrupt": "true",
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        }
        spec = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": _seconds(
                self._assignment.grace_ms + self.config.deadlines.upload_ms
            ),
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "serviceAccountName": template.service_account,
            "priorityClassName": template.priority_class,
            "runtimeClassName": devices.runtime_class,
            "securityContext": templates.pod_security(template, self.config),
            "affinity": steered_to(self._assignment.run.slots[replica].node),
            "tolerations": [toleration(taint) for taint in dict.fromkeys(tolerated)],
            "volumes": [*inside.volumes(), *template.volumes],
            "initContainers": inside.helpers(),
            "containers": [inside.application(devices)],
        }
        if devices.claim:
            spec["resourceClaims"] = [{"name": "devices", "resourceClaimName": metadata["name"]}]
        if is_gang:
            spec |= {"hostname": metadata["name"], "subdomain": self._name}
        return {
            "metadata": metadata,
            "spec": {key: value for key, value in spec.items() if value is not None},
        }

    def companions(self, replica: int) -> Iterator[tuple[Resource, Object]]:
        """What a replica's pod needs beside it, and is to own."""
        if claim := self._devices(replica).claim:
            yield (
                RESOURCE_CLAIMS,
                {"metadata": self._metadata(self.pod_name(replica)), "spec": {"devices": claim}},
            )
        if replica == 0 and self._spec.size > 1:
            spec = {
                "clusterIP": "None",
                "publishNotReadyAddresses": True,
                "selector": {names.RUN_LABEL: self._name},
            }
            yield SERVICES, {"metadata": self._metadata(self._name), "spec": spec}

    def _metadata(self, name: str) -> Object:
        labels = {
            "app.kubernetes.io/managed-by": "fabric",
            names.INSTALLATION_LABEL: self._site.installation,
            names.RUN_LABEL: self._name,
        }
        annotations = {names.JOB_ANNOTATION: self.run.job}
        return {"name": name, "namespace": self.namespace, "labels": labels, "annotations": annotations}

    def _devices(self, replica: int) -> DeviceAsk:
        slot, node = self._assignment.run.slots[replica], self._assignment.nodes[replica]
        return ask_for_devices(self._spec.claim_of(replica), slot, node, self.config) if node else DeviceAsk()


def steered_to(node: str) -> Object:
    """Not `nodeName`, which would skip kube-scheduler and leave a claim unallocated."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def owned_by(item: Object, pod: Object) -> Object:
    owner = {key: pod["metadata"][key] for key in ("name", "uid")} | {"apiVersion": "v1", "kind": "Pod"}
    return item | {"metadata": item["metadata"] | {"ownerReferences": [owner]}}


def toleration(taint: str) -> Object:
    key, has_value, value = taint.partition("=")
    return {"key": key, "value": value} if has_value else {"key": key, "operator": "Exists"}


def _seconds(duration_ms: int) -> int:
    return math.ceil(duration_ms / 1000)
