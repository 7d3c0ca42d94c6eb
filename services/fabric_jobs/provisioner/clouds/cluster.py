"""What the two Kubernetes back ends share: they make the cluster's objects agree with the log."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from fabric_jobs import calls
from fabric_jobs.kube import KubeClient, KubeError, KubeUnreachableError, Mirror, Resource
from fabric_jobs.kube.objects import is_deleted
from fabric_jobs.provisioner.clouds.refusals import refusal
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_jobs.state.machines import Machine
from fabric_schemas.accelerators import vendor_of
from fabric_schemas.config.cloud import Provider
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.machines import MachineEvent, MachinesAssigned
from fabric_schemas.findings import Finding, failed, or_ok

EVENTS = Resource("v1", "events")
POOL_LABEL = "fabric.dev/pool"
INSTALLATION_LABEL = "fabric.dev/installation"

RETRY_AFTER_S = 2.0
GATHER_CHANGES_S = 0.05


class ClusterCloud(ABC):
    provider: ClassVar[Provider]

    def __init__(self, service: Service, client: KubeClient) -> None:
        self._service, self._client = service, client
        self._installation = service.state.config.kubernetes.installation
        self._mirrors: list[Mirror] = []
        self._owned: dict[Resource, Mirror] = {}
        self._changed = asyncio.Event()
        self._is_timing = False
        """Whether the pass has met something that only time will settle."""

    @abstractmethod
    async def _reconcile(self, machine: Machine) -> Sequence[Event]:
        """Take the machine one step on, and say what the log lacks."""

    @abstractmethod
    def _wanted(self) -> Collection[str]:
        """The names of the objects that should exist."""

    async def check_up(self) -> list[Finding]:
        fix = "Install the provider's controller, and grant the rules of the chart's provisioner-rbac.yaml."
        errors = dict.fromkeys(str(each.error) for each in self._mirrors if each.error)
        return or_ok(
            [failed("cloud", each, fix) for each in errors], "cloud", f"{self.provider} can be asked"
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for mirror in self._mirrors:
                group.create_task(mirror.run())
            with self._service.observing(self._observe):
                while True:
                    self._changed.clear()
                    settled = await self._pass() and all(each.synced.is_set() for each in self._mirrors)
                    await wait_for(self._changed, None if settled else RETRY_AFTER_S)
                    await asyncio.sleep(GATHER_CHANGES_S)

    def _observe(self, entry: Entry) -> None:
        if isinstance(entry.event, MachineEvent | MachinesAssigned):
            self._changed.set()

    def _own(self, resource: Resource, namespace: str = "") -> Mirror:
        """Follow this installation's objects of a kind. One that the log does not want is deleted."""
        mirror = self._owned[resource] = Mirror(
            self._client,
            resource,
            namespace=namespace,
            labels=f"{INSTALLATION_LABEL}={self._installation}",
            on_change=lambda *_: self._changed.set(),
        )
        self._mirrors.append(mirror)
        return mirror

    def _machines(self) -> list[Machine]:
        live = self._service.state.machines.live
        return [each for each in live.values() if each.order.provider == self.provider]

    def _object_name(self, name: str) -> str:
        return f"{self._installation}-{re.sub('[^a-z0-9]+', '-', name)}"

    def _pool_labels(self, pool: str) -> dict[str, str]:
        """Those by which the executor knows a node to be in the pool."""
        settings = self._service.state.config.kubernetes.pools.get(pool)
        return dict((settings and settings.selector) or {POOL_LABEL: pool})

    def _gpu_resource(self, machine: Machine) -> str | None:
        """What the vendor's device plugin calls the machine's GPUs."""
        gpu, vendors = machine.order.type.gpu, self._service.state.config.kubernetes.vendors
        vendor = vendors.get(gpu.vendor or vendor_of(gpu.model)) if gpu else None
        return vendor.resource if vendor else None

    async def _pass(self) -> bool:
        """False if something must be tried again."""
        await self._service.confirm_lease()
        self._is_timing = False
        answers = await asyncio.gather(*map(self._step, self._machines()))
        if events := [event for answer in answers for event in answer or ()]:
            await self._service.record(*events)
        try:
            await self._sweep()
        except KubeError as error:
            self._service.log.warning("sweep_failed", error=str(error))
            return False
        return None not in answers and not self._is_timing

    async def _step(self, machine: Machine) -> Sequence[Event] | None:
        jobs = self._service.state.jobs
        try:
            with calls.on_behalf_of(*(jobs[each] for each in machine.order.jobs if each in jobs)):
                return await self._reconcile(machine)
        except KubeError as error:
            self._service.log.warning("cloud_request_failed", machine=machine.name, error=str(error))
            if isinstance(error, KubeUnreachableError) or machine.launched_ms is not None:
                return None
            return [refusal(machine, str(error), "error")]

    async def _sweep(self) -> None:
        wanted = self._wanted()
        for resource, mirror in self._owned.items():
            for (namespace, name), item in list(mirror.items.items()):
                if name not in wanted and not is_deleted(item):
                    await self._service.confirm_lease()
                    await self._client.delete(resource, name, namespace)
