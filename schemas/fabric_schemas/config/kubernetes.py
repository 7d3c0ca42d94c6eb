"""How jobs become pods."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fabric_schemas.accelerators import Vendor, built_in_vendors
from fabric_schemas.config.pods import PodAllowance, PodTemplate
from fabric_schemas.config.pools import Taint
from fabric_schemas.files.fields import Word, listed
from fabric_schemas.files.resources import Positive, VendorName
from fabric_schemas.model import Model, Since
from fabric_schemas.units import HOUR_MS, MINUTE_MS, SECOND_MS, Duration

GpuMechanism = Literal["dra", "device_plugin", "fractioning"]
Adopt = Literal["none", "labelled", "all"]


def _namespace(name: str) -> str:
    example = name.replace("{team}", "team")
    plain = all(letter in "abcdefghijklmnopqrstuvwxyz0123456789-" for letter in example)
    if not plain or not 0 < len(example) < 64 or example != example.strip("-"):
        raise ValueError("a namespace is up to 63 lower-case letters, digits and dashes, and may hold {team}")
    return name


def _attribute(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9.-]+/[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("write a device attribute with its domain, such as dra.net/numaNode")
    return name


def _findable(vendors: dict[str, Vendor]) -> dict[str, Vendor]:
    for name, vendor in vendors.items():
        if name not in built_in_vendors() and not (vendor.resource or vendor.dra):
            raise ValueError(f"nothing says how {name}'s GPUs are found: give it a `resource` or `dra`")
    return vendors


Namespace = Annotated[str, AfterValidator(_namespace)]
Attribute = Annotated[str, AfterValidator(_attribute)]


class KubernetesPool(Model):
    selector: dict[str, str] = Field({})
    """The labels of its nodes, if they are not marked `fabric.dev/pool=<name>`."""
    gpus: GpuMechanism | None = None
    """How GPUs are asked for, if not as in the rest of the cluster."""
    runtime_class: str | None = None
    """For pods that use a GPU. Fenced slices need `nvidia`, unless the GPU Operator runs its NRI plugin."""
    tolerations: Annotated[tuple[Taint, ...], BeforeValidator(listed), Since(2)] = ()
    """Taints of its nodes that keep other work off, and that every job here tolerates."""
    pod: Annotated[PodTemplate, Since(2)] = PodTemplate()
    """For every pod on its nodes."""


class KubernetesTeam(Model):
    pod: PodTemplate = PodTemplate()
    """For each of its pods, above the pool's."""
    allow: PodAllowance = PodAllowance()
    """What its jobs may add, beyond what all may."""
    adopt: Adopt | None = None
    """If not as for the other teams."""


_USUAL_POOL, _USUAL_TEAM = KubernetesPool(), KubernetesTeam()


class Deadlines(Model):
    """How long each step may take."""

    schedule_ms: Duration = Field(MINUTE_MS, alias="schedule")
    """For Kubernetes to accept the pods and bind them."""
    pull_ms: Duration = Field(15 * MINUTE_MS, alias="pull")
    prepare_ms: Duration = Field(2 * HOUR_MS, alias="prepare")
    upload_ms: Duration = Field(HOUR_MS, alias="upload")
    """For outputs to leave the pod once the application has ended."""
    silent_node_ms: Duration = Field(2 * MINUTE_MS, alias="silent_node")
    """For a node that is not ready to come back, before its runs count as lost."""
    release_ms: Duration = Field(MINUTE_MS, alias="release")
    """For a deleted pod to end once its grace period has, before its capacity is freed all the same."""


class KubernetesConfig(Model):
    installation: str = Field("fabric", pattern=r"^[a-z0-9]([a-z0-9-]{0,28}[a-z0-9])?$")
    """Tells this Fabric's pods from those of another in the same cluster."""
    namespace: Namespace = "fabric-{team}"
    """Where a team's pods go."""
    namespaces: dict[str, Namespace] = Field({})
    """By team, for those that do not follow `namespace`."""
    adopt: Annotated[Adopt, Since(2)] = "none"
    """Which of the workloads that others create in a team's namespace are queued as its jobs."""
    gpus: GpuMechanism = "dra"
    """How pods ask for GPUs. A node that has only a DRA driver or only a device plugin is asked by that."""
    accelerators: Annotated[dict[VendorName, Vendor], Since(2), AfterValidator(_findable)] = Field({})
    """More vendors, and additions to those that are built in."""
    nic_class: str = "dra.net"
    """The DeviceClass of network cards."""
    nic_driver: str = "dra.net"
    """The DRA driver that publishes them."""
    numa_attribute: Attribute = "dra.net/numaNode"
    """The attribute that gives a network card's NUMA node."""
    nvlink_attribute: Attribute | None = None
    """The attribute that names a GPU's NVLink island, if a node can have several."""
    pools: dict[str, KubernetesPool] = Field({})
    """What differs by pool."""
    teams: Annotated[dict[str, KubernetesTeam], Since(2)] = Field({})
    """What differs by team."""
    pod: Annotated[PodTemplate, Since(2)] = PodTemplate()
    """For every pod, below the pool's and the team's."""
    templates: Annotated[dict[Word, PodTemplate], Since(2)] = Field({})
    """By name, for jobs to choose from."""
    allow: Annotated[PodAllowance, Since(2)] = PodAllowance()
    """What any job may add to its pods."""
    sample_every_ms: Annotated[Duration, Positive, Since(2)] = Field(15 * SECOND_MS, alias="sample_every")
    """How often GPU activity is read from the exporters."""
    storage_secret: str = "fabric-storage"
    """In each team's namespace: the variables with which its pods reach object storage."""
    cache_claim: str | None = None
    """In each team's namespace: the PersistentVolumeClaim of its cache. Without one, none outlives a run."""
    service_account: str | None = None
    """For workload identity and image pull secrets. Its Kubernetes token is never mounted."""
    user: int = Field(1000, ge=1)
    """The user and group id of every container."""
    deadlines: Deadlines = Deadlines()

    @property
    def vendors(self) -> Mapping[str, Vendor]:
        known = built_in_vendors()
        own = {name: known.get(name, Vendor()).amended(by) for name, by in self.accelerators.items()}
        return {**known, **own} if own else known

    def namespace_of(self, team: str) -> str:
        return self.namespaces.get(team, self.namespace).replace("{team}", team.replace("_", "-"))

    def pool(self, name: str) -> KubernetesPool:
        return self.pools.get(name, _USUAL_POOL)

    def team(self, name: str) -> KubernetesTeam:
        return self.teams.get(name, _USUAL_TEAM)

    def account_of(self, team: str) -> str:
        """The service account of the team's pods, unless a pool or a job names another."""
        named = self.team(team).pod.service_account or self.pod.service_account or self.service_account
        return named or "default"

    def adoption_of(self, team: str) -> Adopt:
        return self.team(team).adopt or self.adopt

    def mechanism_of(self, pool: str) -> GpuMechanism:
        return self.pool(pool).gpus or self.gpus

    def runtime_class_of(self, pool: str) -> str | None:
        return self.pool(pool).runtime_class
