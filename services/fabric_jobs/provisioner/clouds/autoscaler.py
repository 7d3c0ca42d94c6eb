"""The cluster autoscaler: a ProvisioningRequest for each machine, or for a gang's machines together.

The autoscaler adds and removes the nodes itself. Fabric marks each new node as one of its machines, shields
it from scale-down, and to give it back cordons it and lifts the shield.
"""

from collections.abc import Collection, Sequence

from fabric_jobs.capacity.offers import TYPE_LABEL, ZONE_LABEL
from fabric_jobs.kube import KubeClient, Mirror, Object, Resource, condition
from fabric_jobs.kube.objects import NODES, is_deleted, time_ms
from fabric_jobs.provisioner.clouds import scale_ups
from fabric_jobs.provisioner.clouds.cluster import EVENTS, INSTALLATION_LABEL, ClusterCloud
from fabric_jobs.provisioner.clouds.refusals import refusal
from fabric_jobs.runtime.service import Service
from fabric_jobs.state.machines import Machine
from fabric_schemas.events import Event
from fabric_schemas.events.machines import MACHINE_LABEL, MachineInterrupted, MachineLaunched, MachineReleased
from fabric_schemas.units import SECOND_MS, format_duration

REQUESTS = Resource("autoscaling.x-k8s.io/v1", "provisioningrequests")
POD_TEMPLATES = Resource("v1", "podtemplates")
SHIELD = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
GKE_REQUEST_LABEL = "autoscaling.gke.io/provisioning-request"
NOTICE_TAINTS = frozenset(
    {
        "ToBeDeletedByClusterAutoscaler",
        "aws-node-termination-handler/spot-itn",
        "cloud.google.com/impending-node-termination",
    }
)


class Autoscaler(ClusterCloud):
    provider = "provisioning_request"

    def __init__(self, service: Service, client: KubeClient) -> None:
        super().__init__(service, client)
        self._namespace = service.state.config.cloud.provisioning_request.namespace
        self._requests = self._own(REQUESTS, self._namespace)
        self._own(POD_TEMPLATES, self._namespace)
        self._nodes = Mirror(client, NODES, trim=_trimmed, on_change=self._node_changed)
        self._events = Mirror(
            client,
            EVENTS,
            fields=scale_ups.SELECTOR,
            trim=scale_ups.trimmed,
            on_change=lambda *_: self._changed.set(),
        )
        self._mirrors += (self._nodes, self._events)
        self._node_of: dict[str, Object] = {}
        """By machine."""
        self._marking: dict[str, str] = {}
        """By node, the machine that it is being marked as, until the mirror shows that."""

    def _node_changed(self, before: Object | None, after: Object | None) -> None:
        if before and self._is_ours(before):
            self._node_of.pop(_machine_of(before), None)
        if before and (after is None or _machine_of(after)):
            self._marking.pop(before["metadata"]["name"], None)
        if after and self._is_ours(after):
            self._node_of[_machine_of(after)] = after
        self._changed.set()

    def _is_ours(self, node: Object) -> bool:
        return bool(
            _machine_of(node) and node["metadata"]["labels"].get(INSTALLATION_LABEL) == self._installation
        )

    def _wanted(self) -> Collection[str]:
        return {self._request_name(each) for each in self._machines() if not each.releasing}

    def _request_name(self, machine: Machine) -> str:
        # A group is requested at one instant, so its machines agree on the name.
        return self._object_name(f"{machine.order.group or machine.name}-{machine.requested_ms:x}")

    async def _sweep(self) -> None:
        await super()._sweep()
        for name, node in list(self._node_of.items()):
            if name not in self._service.state.machines.live:
                await self._let_go(node)

    async def _reconcile(self, machine: Machine) -> Sequence[Event]:
        if machine.launched_ms is None and not machine.releasing:
            return await self._ask(machine)
        if not self._nodes.synced.is_set():
            return []
        node = self._node_of.get(machine.name)
        if node is None:
            if machine.name in self._marking.values():
                return []
            if machine.releasing or machine.node:
                return [MachineReleased(machine=machine.name)]
            await self._adopt(machine)
        elif machine.releasing:
            await self._let_go(node)
        elif machine.may_get_notice and self._has_notice(machine, node):
            return [MachineInterrupted(machine=machine.name)]
        return []

    async def _ask(self, machine: Machine) -> Sequence[Event]:
        name = self._request_name(machine)
        request = self._requests.items.get((self._namespace, name))
        if request is None:
            # A job's assignment follows all of its requests, so by then its group is whole.
            if machine.kept_for or not machine.order.jobs:
                await self._create(machine, name)
            return []
        failed, provisioned = condition(request, "Failed"), condition(request, "Provisioned")
        if failed.get("status") == "True":
            return [refusal(machine, _said(failed))]
        launched = MachineLaunched(machine=machine.name, provider_id=f"{self._namespace}/{name}")
        if machine.order.capacity == "flex_start":
            return [launched] if provisioned.get("status") == "True" else []
        if provisioned.get("status") == "True" and self._nodes.synced.is_set():
            # Here it means only that a node group was asked to grow. A node is the proof.
            if (
                machine.name in self._node_of
                or machine.name in self._marking.values()
                or await self._adopt(machine)
            ):
                return [launched]
            return self._await_node(machine, request)
        if provisioned.get("reason") == "CapacityIsNotFound":
            if objection := scale_ups.objection(self._events.items.values(), request):
                return [refusal(machine, objection, "stock_out" if "backoff" in objection else "error")]
            return [refusal(machine, _said(provisioned))]
        return []

    def _await_node(self, machine: Machine, request: Object) -> Sequence[Event]:
        if failure := scale_ups.failure(self._events.items.values(), request):
            return [refusal(machine, failure)]
        since = condition(request, "Provisioned").get("lastTransitionTime")
        timeout_ms = self._service.state.config.cloud.join_timeout_ms
        if self._service.now_ms() < (time_ms(since) if since else machine.requested_ms) + timeout_ms:
            self._is_timing = True
            return []
        said = f"the autoscaler asked for it, and no node came in {format_duration(timeout_ms)}"
        return [refusal(machine, said, "stock_out")]

    async def _create(self, machine: Machine, name: str) -> None:
        order, settings = machine.order, self._service.state.config.cloud.provisioning_request
        group = [machine]
        if order.group:
            group = [
                each for each in self._machines() if each.order.group == order.group and not each.releasing
            ]
        if machine is not next(each for each in group if each.kept_for or not each.order.jobs):
            return
        metadata = {
            "name": name,
            "namespace": self._namespace,
            "labels": {INSTALLATION_LABEL: self._installation},
        }
        spec: Object = {
            "provisioningClassName": settings.class_name,
            "podSets": [{"podTemplateRef": {"name": name}, "count": len(group)}],
        }
        if order.lease_ms is not None:
            spec["provisioningClassName"] = settings.flex_start_class
            spec["parameters"] = {"maxRunDurationSeconds": str(-(-order.lease_ms // SECOND_MS))}
        await self._client.ensure(
            POD_TEMPLATES, {"metadata": metadata, "template": {"spec": self._pod(machine)}}
        )
        request = {"apiVersion": REQUESTS.api_version, "kind": "ProvisioningRequest", "metadata": metadata}
        await self._client.ensure(REQUESTS, request | {"spec": spec})

    def _pod(self, machine: Machine) -> Object:
        """Never run. It takes over half of a new machine, so that each pod stands for one."""
        order = machine.order
        resources: Object = {"requests": {"cpu": f"{order.type.vcpus * 500 + 1}m"}}
        resource = self._gpu_resource(machine)
        if resource and self._service.state.config.kubernetes.mechanism_of(order.pool) != "dra":
            resources["limits"] = {resource: str(order.type.gpus)}
        unmarked = {"matchExpressions": [{"key": MACHINE_LABEL, "operator": "DoesNotExist"}]}
        return {
            "nodeSelector": self._selector(machine),
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [unmarked]}
                }
            },
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
            "containers": [
                {"name": "machine", "image": "registry.k8s.io/pause:3.10", "resources": resources}
            ],
        }

    def _selector(self, machine: Machine) -> dict[str, str]:
        order, settings = machine.order, self._service.state.config.cloud.provisioning_request
        wanted = {
            TYPE_LABEL: order.type.name,
            ZONE_LABEL: order.zone,
            settings.reservation_label: order.reservation,
        }
        return (
            self._pool_labels(order.pool)
            | settings.selectors.get(order.capacity, {})
            | {label: value for label, value in wanted.items() if value}
        )

    async def _adopt(self, machine: Machine) -> bool:
        selector = self._selector(machine)
        request = self._requests.items.get((self._namespace, self._request_name(machine)), {})
        if resize := request.get("status", {}).get("provisioningClassDetails", {}).get("ResizeRequestName"):
            selector[GKE_REQUEST_LABEL] = resize
        settings = self._service.state.config.cloud.provisioning_request
        others = [
            labels for capacity, labels in settings.selectors.items() if capacity != machine.order.capacity
        ]
        for (_, name), node in self._nodes.items.items():
            labels = node["metadata"]["labels"].items()
            taken = (
                _machine_of(node)
                or name in self._marking
                or is_deleted(node)
                or node["spec"]["unschedulable"]
            )
            if (
                not taken
                and selector.items() <= labels
                and not any(each and each.items() <= labels for each in others)
            ):
                await self._mark(name, machine)
                return True
        return False

    async def _mark(self, node: str, machine: Machine) -> None:
        self._marking[node] = machine.name
        labels = {MACHINE_LABEL: machine.name, INSTALLATION_LABEL: self._installation}
        try:
            await self._client.patch(
                NODES, node, changes={"metadata": {"labels": labels, "annotations": {SHIELD: "true"}}}
            )
        except BaseException:
            self._marking.pop(node, None)
            raise

    async def _let_go(self, node: Object) -> None:
        if node["metadata"]["shielded"] or not node["spec"]["unschedulable"]:
            changes = {"metadata": {"annotations": {SHIELD: None}}, "spec": {"unschedulable": True}}
            await self._client.patch(NODES, node["metadata"]["name"], changes=changes)

    def _has_notice(self, machine: Machine, node: Object) -> bool:
        request = self._requests.items.get((self._namespace, self._request_name(machine)), {})
        revoked = condition(request, "CapacityRevoked").get("status") == "True"
        return revoked or is_deleted(node) or not NOTICE_TAINTS.isdisjoint(node["spec"]["taints"])


def _trimmed(node: Object) -> Object:
    """Without its status, so that a heartbeat is no change."""
    metadata, spec = node["metadata"], node.get("spec", {})
    kept = {key: metadata[key] for key in ("name", "deletionTimestamp") if key in metadata}
    return {
        "metadata": kept
        | {"labels": metadata.get("labels", {}), "shielded": SHIELD in metadata.get("annotations", {})},
        "spec": {
            "unschedulable": spec.get("unschedulable", False),
            "taints": [taint["key"] for taint in spec.get("taints", ())],
        },
    }


def _machine_of(node: Object) -> str:
    return str(node["metadata"]["labels"].get(MACHINE_LABEL, ""))


def _said(found: Object) -> str:
    return f"{found.get('reason', '')}: {found.get('message', '')}"
