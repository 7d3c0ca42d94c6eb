"""What is inside one replica's pod: its containers, and the volumes that they share."""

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
from fabric_jobs.executor.kubernetes.devices import DeviceAsk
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
from fabric_jobs.kube import Object
from fabric_schemas.config import Config
from fabric_schemas.config.pods import PodTemplate
from fabric_schemas.units import GIB, MIB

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


class Containers:
    def __init__(
        self, assignment: Assignment, site: Site, replica: int, template: PodTemplate, rendezvous: Rendezvous
    ) -> None:
        self._assignment, self._site, self._replica = assignment, site, replica
        self._template, self._rendezvous = template, rendezvous
        self._config = site.config.kubernetes
        self._spec = assignment.spec
        self._claim = self._spec.claim_of(replica)
        self._cache_claim = self._config.cache_claim if self._spec.image else None
        self._cache = CACHE if self._cache_claim else f"{ROOT}/cache"
        self._no_gpus = {
            name: value
            for vendor in self._config.vendors.values()
            for name, value in vendor.hiding_variables.items()
        }

    def volumes(self) -> list[Object]:
        scratch_bytes = self._claim.scratch_bytes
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
        claims |= {"cache": {"claimName": self._cache_claim}} if self._cache_claim else {}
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

    def _own_mounts(self) -> list[Object]:
        apart = (
            {}
            if self._template.user == self._config.user
            else {"subPath": f"{OF_ANOTHER_USER}{self._template.user}"}
        )
        cache = [{"name": "cache", "mountPath": CACHE, **apart}] if self._cache_claim else []
        return [{"name": "scratch", "mountPath": ROOT}, *cache]

    def helpers(self) -> list[Object]:
        """The init containers: Fabric's own, and the operator's sidecars."""
        job, spec, image = self._assignment.job, self._spec, self._site.helper_image
        order: AgentOrder = {
            "root": ROOT,
            "message": MESSAGE,
            "store": self._site.store,
            "team": job.team,
            "job": job.id,
            "run": self._assignment.run.number,
            "replica": self._replica,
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
        of_helpers, *of_sidecars = map(_quantities, self._requests_beside())
        resources = {"requests": of_helpers, "limits": _quantities(HELPER_LIMITS)}

        def helper(name: str, image: str, command: list[str], mounts: list[Object], **more: object) -> Object:
            return _container(name, image, command, self._no_gpus, mounts) | {"resources": resources, **more}

        def agent(step: str, mounts: list[Object], **more: object) -> Object:
            storage = [{"secretRef": {"name": self._config.storage_secret, "optional": True}}]
            own: AgentOrder = order if step == layout.PREPARE else {**order, "inputs": {}, "after": []}
            return helper(step, image, commands.agent(step, own), mounts, envFrom=storage, **more)

        toolkit = [{"name": "toolkit", "mountPath": TOOLKIT}]
        name_the_user = commands.name_the_user(self._template.user or 0, _FOLDERS.home)
        return [
            helper(layout.TOOLS, image, commands.tools(), toolkit),
            # Its start also proves that the image and the secrets are there.
            helper(layout.PULL, self._image(), name_the_user, toolkit, envFrom=self._secrets()),
            agent(layout.PREPARE, self._own_mounts() + self._job_mounts()),
            *(
                templates.sidecar(given, requests, self._no_gpus)
                for given, requests in zip(self._template.sidecars, of_sidecars, strict=True)
            ),
            agent(layout.COLLECT, self._own_mounts(), restartPolicy="Always"),
        ]

    def _launch(self) -> list[str]:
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
            "scratch_bytes": self._claim.scratch_bytes,
        }
        return commands.launch(order, [*spec.setup, *spec.entrypoint, *spec.command])

    def application(self, devices: DeviceAsk) -> Object:
        mounts = [
            *self._own_mounts(),
            {"name": "toolkit", "mountPath": TOOLKIT, "readOnly": True},
            *(
                {"name": "toolkit", "mountPath": f"/etc/{name}", "subPath": name, "readOnly": True}
                for name in ("passwd", "group")
            ),
            {"name": "gate", "mountPath": GATE, "readOnly": True},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
            *self._job_mounts(),
            *self._template.volume_mounts,
        ]
        container = _container(
            layout.APPLICATION,
            self._image(),
            self._launch(),
            self._environment(),
            mounts,
        )
        container["envFrom"] = self._secrets()
        container["securityContext"] = templates.application_security(self._template)
        if self._spec.setup:
            # The one way for a container without a token to tell that it has got somewhere. It never fails.
            probe = {"exec": {"command": commands.exists(f"{_FOLDERS.own}/{layout.SET_UP}")}}
            container["startupProbe"] = probe | {
                "periodSeconds": 2,
                "timeoutSeconds": 10,
                "failureThreshold": 2**31 - 1,
            }
        limits = {"cpu": self._claim.cpu_milli, "memory": self._claim.memory_bytes}
        beside = self._requests_beside()
        requests = {name: limit - sum(each.get(name, 0) for each in beside) for name, limit in limits.items()}
        limits |= dict(self._claim.extended) | devices.limits
        container["resources"] = {
            "requests": _quantities(requests | {"ephemeral-storage": self._claim.scratch_bytes}),
            "limits": _quantities({name: limit for name, limit in limits.items() if limit}),
            "claims": [{"name": "devices"}] if devices.claim else [],
        }
        return container

    def _requests_beside(self) -> list[dict[str, int]]:
        """Of our helpers and then of each sidecar.

        They take up to half of the claim, so that the pod asks for exactly what the ledger holds for it.
        """
        claimed = {"cpu": self._claim.cpu_milli, "memory": self._claim.memory_bytes}
        wanted = [HELPER_REQUESTS, *map(templates.wanted_by, self._template.sidecars)]
        totals = {name: sum(each.get(name, 0) for each in wanted) for name in claimed}
        return [
            {name: min(amount, claimed[name] // 2 * amount // totals[name]) for name, amount in each.items()}
            for each in wanted
        ]

    def _image(self) -> str:
        return self._spec.image or self._site.helper_image  # only a fence probe has none

    def _secrets(self) -> list[Object]:
        return [{"secretRef": {"name": name}} for name in self._spec.secrets]

    def _environment(self) -> dict[str, str]:
        folders = RunFolders(
            _FOLDERS.inputs, _FOLDERS.outputs, _FOLDERS.scratch, _FOLDERS.checkpoint, self._cache
        )
        variables = run_environment(self._assignment, self._replica, folders, self._rendezvous)
        to_expand = expanded_environment(self._spec)
        for name, text in self._template.env.items():
            if name not in self._spec.env and name not in GPU_VARIABLES:
                (to_expand if "$" in text else variables)[name] = text
        return {
            "HOME": _FOLDERS.home,
            "TMPDIR": _FOLDERS.scratch,
            "USER": commands.USER_NAME,
            **{name: value for name, value in variables.items() if name not in GPU_OVERRIDES},
            **{layout.TO_EXPAND + name: text for name, text in to_expand.items()},
            **({} if self._assignment.run.slots[self._replica].devices else self._no_gpus),
        }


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
