"""The objects of one run: a pod for each replica, its claim on devices, and a gang's Service."""

import math
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.cache import OF_ANOTHER_USER
from fabric_jobs.executor.environment import (
    GPU_OVERRIDES,
    GPU_VARIABLES,
    Rendezvous,
    RunFolders,
    expanded_environment,
    run_environment,
)
from fabric_jobs.executor.kubernetes import names, templates
from fabric_jobs.executor.kubernetes.devices import DeviceAsk, ask_for_devices
from fabric_jobs.executor.kubernetes.nodes import tolerated_in
from fabric_jobs.executor.kubernetes.pod import commands, layout
from fabric_jobs.executor.kubernetes.pod.layout import (
    CACHE,
    GATE,
    MESSAGE,
    ROOT,
    TOOLKIT,
    AgentOrder,
    Folders,
    LaunchOrder,
)
from fabric_jobs.kube import Object, Resource
from fabric_jobs.kube.objects import RESOURCE_CLAIMS, SERVICES
from fabric_schemas.config import Config
from fabric_schemas.config.pods import PodTemplate
from fabric_schemas.units import GIB, MIB

RENDEZVOUS_PORT = 29500
HELPER_REQUESTS = {"cpu": 100, "memory": 64 * MIB}
HELPER_LIMITS = {"cpu": 2000, "memory": 512 * MIB}
SCRATCH_HEADROOM_BYTES = 16 * GIB
"""The launcher stops a job at its scratch. The kubelet would kill the collector too, so it allows more."""

_FOLDERS = Folders.under(ROOT)


class Site(NamedTuple):
    """What all runs of this executor have in common."""

    config: Config
    installation: str
    helper_image: str
    store: str


class Manifests:
    def __init__(self, assignment: Assignment, site: Site) -> None:
        self.run = names.RunId(assignment.job.id, assignment.run.number)
        self.config = site.config.kubernetes
        self.namespace = self.config.namespace_of(assignment.job.team)
        self._assignment = assignment
        self._spec = assignment.spec
        self._site = site
        self._name = self.run.name(site.installation)
        self.cache_claim = self.config.cache_claim if self._spec.image else None
        self._cache = CACHE if self.cache_claim else f"{ROOT}/cache"
        self._pools = [node.pool if node else "" for node in assignment.nodes]
        self._no_gpus = {
            name: value
            for vendor in self.config.vendors.values()
            for name, value in vendor.hiding_variables.items()
        }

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
            "volumes": [*self._volumes(replica), *template.volumes],
            "initContainers": self._helpers(replica, template),
            "containers": [self._application(replica, devices, template)],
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

    def _volumes(self, replica: int) -> list[Object]:
        scratch_bytes = self._spec.claim_of(replica).scratch_bytes
        limit = {"sizeLimit": str(scratch_bytes + max(scratch_bytes, SCRATCH_HEADROOM_BYTES))}
        told = [
            {"path": file, "fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}
            for file, annotation in (
                ("open", names.GATE_ANNOTATION),
                (layout.TIMEOUT, names.TIMEOUT_ANNOTATION),
            )
        ]
        # Unless the claim itself is read-only, the kubelet gives every file on it to the pod's group.
        claims = {
            f"volume-{number}": {"claimName": mount.volume, "readOnly": mount.read_only}
            for number, mount in enumerate(self._spec.volumes)
        }
        claims |= {"cache": {"claimName": self.cache_claim}} if self.cache_claim else {}
        return [
            {"name": "scratch", "emptyDir": limit if scratch_bytes else {}},
            {"name": "toolkit", "emptyDir": {}},
            # Data loaders and NCCL need more than the 64 MiB that a container gets.
            {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
            {"name": "gate", "downwardAPI": {"items": told}},
            *({"name": name, "persistentVolumeClaim": claim} for name, claim in claims.items()),
        ]

    def _job_mounts(self) -> list[Object]:
        return [
            {"name": f"volume-{number}", "mountPath": mount.path, "readOnly": mount.read_only}
            for number, mount in enumerate(self._spec.volumes)
        ]

    def _own_mounts(self, template: PodTemplate) -> list[Object]:
        apart = {} if template.user == self.config.user else {"subPath": f"{OF_ANOTHER_USER}{template.user}"}
        cache = [{"name": "cache", "mountPath": CACHE, **apart}] if self.cache_claim else []
        return [{"name": "scratch", "mountPath": ROOT}, *cache]

    def _helpers(self, replica: int, template: PodTemplate) -> list[Object]:
        job, spec, image = self._assignment.job, self._spec, self._site.helper_image
        order: AgentOrder = {
            "root": ROOT,
            "message": MESSAGE,
            "store": self._site.store,
            "team": job.team,
            "job": job.id,
            "run": self.run.run,
            "replica": replica,
            "replicas": spec.size,
            "source": spec.source.digest if spec.source else None,
            "inputs": spec.inputs,
            "after": list(spec.after),
            "may_follow_failure": spec.may_follow_failure,
            "resume": spec.resume,
            "cache": self._cache,
            "cache_bytes": self._site.config.retention.cache_bytes,
            "cache_idle_ms": self._site.config.retention.cache_idle_ms,
        }
        of_helpers, *of_sidecars = map(_quantities, self._requests_beside(replica, template))
        resources = {"requests": of_helpers, "limits": _quantities(HELPER_LIMITS)}

        def helper(name: str, image: str, command: list[str], mounts: list[Object], **more: object) -> Object:
            return _container(name, image, command, self._no_gpus, mounts) | {"resources": resources, **more}

        def agent(step: str, mounts: list[Object], **more: object) -> Object:
            storage = [{"secretRef": {"name": self.config.storage_secret, "optional": True}}]
            own: AgentOrder = order if step == layout.PREPARE else {**order, "inputs": {}, "after": []}
            return helper(step, image, commands.agent(step, own), mounts, envFrom=storage, **more)

        toolkit = [{"name": "toolkit", "mountPath": TOOLKIT}]
        name_the_user = commands.name_the_user(template.user or 0, _FOLDERS.home)
        return [
            helper(layout.TOOLS, image, commands.tools(), toolkit),
            # Its start also proves that the image and the secrets are there.
            helper(layout.PULL, self._image(), name_the_user, toolkit, envFrom=self._secrets()),
            agent(layout.PREPARE, self._own_mounts(template) + self._job_mounts()),
            *(
                templates.sidecar(given, requests, self._no_gpus)
                for given, requests in zip(template.sidecars, of_sidecars, strict=True)
            ),
            agent(layout.COLLECT, self._own_mounts(template), restartPolicy="Always"),
        ]

    def _launch(self, replica: int) -> list[str]:
        spec = self._spec
        order: LaunchOrder = {
            "root": ROOT,
            "message": MESSAGE,
            "gate": f"{GATE}/open",
            "cache": self._cache,
            # What is still relative starts from the image's own working directory.
            "working_dir": str(PurePosixPath(_FOLDERS.source if spec.source else "", spec.workdir or "")),
            "setup_words": len(spec.setup),
            "entrypoint_words": len(spec.entrypoint),
            "expand": spec.expand,
            "timeout_ms": spec.timeout_ms,
            "grace_ms": self._assignment.grace_ms,
            "scratch_bytes": spec.claim_of(replica).scratch_bytes,
        }
        return commands.launch(order, [*spec.setup, *spec.entrypoint, *spec.command])

    def _application(self, replica: int, devices: DeviceAsk, template: PodTemplate) -> Object:
        claim = self._spec.claim_of(replica)
        mounts = [
            *self._own_mounts(template),
            {"name": "toolkit", "mountPath": TOOLKIT, "readOnly": True},
            *(
                {"name": "toolkit", "mountPath": f"/etc/{name}", "subPath": name, "readOnly": True}
                for name in ("passwd", "group")
            ),
            {"name": "gate", "mountPath": GATE, "readOnly": True},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
            *self._job_mounts(),
            *template.volume_mounts,
        ]
        container = _container(
            layout.APPLICATION,
            self._image(),
            self._launch(replica),
            self._environment(replica, template),
            mounts,
        )
        container["envFrom"] = self._secrets()
        container["securityContext"] = templates.application_security(template)
        if self._spec.setup:
            # The one way for a container without a token to tell that it has got somewhere. It never fails.
            probe = {"exec": {"command": commands.exists(f"{_FOLDERS.own}/{layout.SET_UP}")}}
            container["startupProbe"] = probe | {
                "periodSeconds": 2,
                "timeoutSeconds": 10,
                "failureThreshold": 2**31 - 1,
            }
        limits = {"cpu": claim.cpu_milli, "memory": claim.memory_bytes}
        beside = self._requests_beside(replica, template)
        requests = {name: limit - sum(each.get(name, 0) for each in beside) for name, limit in limits.items()}
        limits |= dict(claim.extended) | devices.limits
        container["resources"] = {
            "requests": _quantities(requests | {"ephemeral-storage": claim.scratch_bytes}),
            "limits": _quantities({name: limit for name, limit in limits.items() if limit}),
            "claims": [{"name": "devices"}] if devices.claim else [],
        }
        return container

    def _requests_beside(self, replica: int, template: PodTemplate) -> list[dict[str, int]]:
        """Of our helpers and then of each sidecar.

        They take up to half of the claim, so that the pod asks for exactly what the ledger holds for it.
        """
        claim = self._spec.claim_of(replica)
        claimed = {"cpu": claim.cpu_milli, "memory": claim.memory_bytes}
        wanted = [HELPER_REQUESTS, *map(templates.wanted_by, template.sidecars)]
        totals = {name: sum(each.get(name, 0) for each in wanted) for name in claimed}
        return [
            {name: min(amount, claimed[name] // 2 * amount // totals[name]) for name, amount in each.items()}
            for each in wanted
        ]

    def _image(self) -> str:
        return self._spec.image or self._site.helper_image  # only a fence probe has none

    def _secrets(self) -> list[Object]:
        return [{"secretRef": {"name": name}} for name in self._spec.secrets]

    def _environment(self, replica: int, template: PodTemplate) -> dict[str, str]:
        folders = RunFolders(
            _FOLDERS.inputs, _FOLDERS.outputs, _FOLDERS.scratch, _FOLDERS.checkpoint, self._cache
        )
        host = f"{self.pod_name(0)}.{self._name}.{self.namespace}.svc" if self._spec.size > 1 else "127.0.0.1"
        variables = run_environment(self._assignment, replica, folders, Rendezvous(host, RENDEZVOUS_PORT))
        to_expand = expanded_environment(self._spec)
        for name, text in template.env.items():
            if name not in self._spec.env and name not in GPU_VARIABLES:
                (to_expand if "$" in text else variables)[name] = text
        return {
            "HOME": _FOLDERS.home,
            "TMPDIR": _FOLDERS.scratch,
            "USER": commands.USER_NAME,
            **{name: value for name, value in variables.items() if name not in GPU_OVERRIDES},
            **{layout.TO_EXPAND + name: text for name, text in to_expand.items()},
            **({} if self._assignment.run.slots[replica].devices else self._no_gpus),
        }


def steered_to(node: str) -> Object:
    """Not `nodeName`, which would skip kube-scheduler and leave a claim unallocated."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def owned_by(item: Object, pod: Object) -> Object:
    owner = {key: pod["metadata"][key] for key in ("name", "uid")} | {"apiVersion": "v1", "kind": "Pod"}
    return item | {"metadata": item["metadata"] | {"ownerReferences": [owner]}}


def _container(
    name: str, image: str, command: list[str], variables: dict[str, str], mounts: list[Object]
) -> Object:
    return {
        "name": name,
        "image": image,
        "command": [templates.literal(word) for word in command],
        "env": [{"name": name, "value": templates.literal(value)} for name, value in variables.items()],
        "volumeMounts": mounts,
        "terminationMessagePath": MESSAGE,
        "securityContext": templates.RESTRICTED,
    }


def _quantities(amounts: dict[str, int]) -> dict[str, str]:
    return {name: f"{amount}m" if name == "cpu" else str(amount) for name, amount in amounts.items()}


def toleration(taint: str) -> Object:
    key, has_value, value = taint.partition("=")
    return {"key": key, "value": value} if has_value else {"key": key, "operator": "Exists"}


def _seconds(duration_ms: int) -> int:
    return math.ceil(duration_ms / 1000)
