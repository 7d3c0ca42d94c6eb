"""Karpenter: one NodeClaim for each machine."""

from collections.abc import Collection, Sequence

from fabric_jobs.capacity.offers import TYPE_LABEL, ZONE_LABEL
from fabric_jobs.kube import KubeClient, KubeError, Object, Resource, condition
from fabric_jobs.kube.objects import is_deleted
from fabric_jobs.provisioner.clouds import node_classes
from fabric_jobs.provisioner.clouds.cluster import (
    EVENTS,
    INSTALLATION_LABEL,
    POOL_LABEL,
    ClusterCloud,
)
from fabric_jobs.provisioner.clouds.refusals import refusal
from fabric_jobs.runtime.service import Service
from fabric_jobs.state.machines import Machine
from fabric_schemas.events import Event
from fabric_schemas.events.machines import MACHINE_LABEL, MachineInterrupted, MachineLaunched, MachineReleased
from fabric_schemas.findings import Finding, failed, ok, warning

NODE_CLAIMS = Resource("karpenter.sh/v1", "nodeclaims")
CAPACITY_LABEL = "karpenter.sh/capacity-type"
EFA = "vpc.amazonaws.com/efa"

_PASSING_LAUNCH_ERRORS = ("RequestLimitExceeded", "InternalError", "NodeClassReadinessUnknown")
"""Karpenter tries again by itself, for five minutes."""


class Karpenter(ClusterCloud):
    provider = "karpenter"

    def __init__(self, service: Service, client: KubeClient) -> None:
        super().__init__(service, client)
        self._claims = self._own(NODE_CLAIMS)
        self._seen: dict[str, str] = {}
        """The claims that have existed, each with its last error. One that is gone again was refused."""
        self._warned_of: set[str] = set()

    async def check_up(self) -> list[Finding]:
        findings = await super().check_up()
        for pool in self._service.state.machines.supply.growth:
            findings.append(await self._check_node_class(pool))
        return findings

    async def _check_node_class(self, pool: str) -> Finding:
        config = self._service.state.config
        reference = node_classes.node_class_of(config, pool)
        try:
            node_class = await node_classes.read_node_class(self._client, reference)
        except KubeError as error:
            fix = "Correct `cloud.karpenter.node_class`, and let the provisioner get objects of its kind."
            return warning("cloud", f"{reference.kind} {reference.name} cannot be read: {error}", fix)
        if fault := node_classes.fault_of(reference, node_class):
            return failed("cloud", f"pool {pool} can buy nothing: {fault}", "Mend it, or name another.")
        if node_class and (shortfall := node_classes.disk_shortfall(config, pool, node_class)):
            return warning(
                "cloud", shortfall, "Enlarge the node class's volume, or lower the pool's `grow.disk`."
            )
        return ok("cloud", f"pool {pool} buys with {reference.kind} {reference.name}")

    def _wanted(self) -> Collection[str]:
        wanted = set(map(self._claim_name, self._machines()))
        self._seen = {name: said for name, said in self._seen.items() if name in wanted}
        return wanted

    def _claim_name(self, machine: Machine) -> str:
        # With the time, so that a new log never takes an old claim for its own.
        return self._object_name(f"{machine.name}-{machine.requested_ms:x}")

    async def _reconcile(self, machine: Machine) -> Sequence[Event]:
        name = self._claim_name(machine)
        claim = self._claims.items.get(("", name)) or await self._client.get(NODE_CLAIMS, name)
        if claim is None:
            if machine.releasing or machine.launched_ms is not None:
                return [MachineReleased(machine=machine.name)]
            return await self._ask(machine, name)
        launch = condition(claim, "Launched")
        self._seen[name] = _error_of(launch)
        if is_deleted(claim):
            # Karpenter answers a spot notice by deleting the claim.
            in_use = machine.ready_ms is not None and machine.may_get_notice
            return [MachineInterrupted(machine=machine.name)] if in_use else []
        if machine.releasing:
            await self._client.delete(NODE_CLAIMS, name)
        elif machine.launched_ms is None and launch.get("status") == "True":
            return [MachineLaunched(machine=machine.name, provider_id=claim["status"].get("providerID"))]
        elif (
            machine.launched_ms is None
            and self._seen[name]
            and launch["reason"] not in _PASSING_LAUNCH_ERRORS
        ):
            return [refusal(machine, self._seen[name])]
        return []

    async def _ask(self, machine: Machine, name: str) -> Sequence[Event]:
        """Karpenter deletes a claim that it cannot launch, and says why in an Event or not at all."""
        selector = {"fieldSelector": f"involvedObject.kind=NodeClaim,involvedObject.name={name},type=Warning"}
        warnings = (await self._client.request("GET", EVENTS.path("default"), params=selector))["items"]
        if warnings:
            said = (each.get("message", "").removeprefix(f"NodeClaim {name} event: ") for each in warnings)
            return [refusal(machine, "; ".join(said))]
        if name in self._seen:
            finding = await self._check_node_class(machine.order.pool)
            silence = (
                finding.message
                if finding.status == "failed"
                else "Karpenter deleted the claim without a word"
            )
            return [refusal(machine, self._seen[name] or silence, "error")]
        await self._client.ensure(NODE_CLAIMS, self._claim(machine, name))
        self._seen[name] = ""
        await self._warn_once(machine.order.pool)
        return []

    async def _warn_once(self, pool: str) -> None:
        if pool not in self._warned_of:
            self._warned_of.add(pool)
            if (finding := await self._check_node_class(pool)).status == "warning":
                self._service.log.warning("node_class_in_doubt", problem=finding.message, fix=finding.fix)

    def _claim(self, machine: Machine, name: str) -> Object:
        order, config = machine.order, self._service.state.config
        settings = config.cloud.karpenter
        required = {
            TYPE_LABEL: order.type.name,
            CAPACITY_LABEL: order.capacity.replace("_", "-"),
            ZONE_LABEL: order.zone,
            settings.reservation_label: order.reservation,
        }
        labels = {INSTALLATION_LABEL: self._installation, MACHINE_LABEL: machine.name}
        return {
            "apiVersion": NODE_CLAIMS.api_version,
            "kind": "NodeClaim",
            "metadata": {
                "name": name,
                "labels": self._pool_labels(order.pool)
                | labels
                | ({"karpenter.sh/nodepool": settings.node_pool} if settings.node_pool else {}),
                # Fabric alone knows whether an empty node is kept for a job.
                "annotations": {"karpenter.sh/do-not-disrupt": "true"},
            },
            "spec": {
                "nodeClassRef": node_classes.node_class_of(config, order.pool).model_dump(),
                "requirements": [
                    {"key": key, "operator": "In", "values": [value]}
                    for key, value in required.items()
                    if value
                ],
                # Asked for one, Karpenter attaches all that the type has. It knows no other extended resource
                # of a network, and would find no type for a claim that named one.
                "resources": {"requests": {EFA: "1"} if EFA in order.type.extended else {}},
                "taints": [self._taint(machine) | {"effect": "NoSchedule"}],
                "expireAfter": "Never",
            },
        }

    def _taint(self, machine: Machine) -> Object:
        """It keeps other work off. A vendor's drivers and plugins tolerate only the vendor's own."""
        if resource := self._gpu_resource(machine):
            return {"key": resource, "value": "present"}
        return {"key": POOL_LABEL, "value": machine.order.pool}


def _error_of(launch: Object) -> str:
    failing = launch.get("status") in ("Unknown", "False") and launch.get("reason") not in (
        None,
        "AwaitingReconciliation",
    )
    return f"{launch['reason']}: {launch.get('message', '')}" if failing else ""
