"""The provisioner's process: its rules, and the clouds that carry them out."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from fabric_jobs.provisioner.clouds.simulated import SimulatedCloud
from fabric_jobs.provisioner.metrics import exporting
from fabric_jobs.provisioner.rules import ProvisionerRules
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.settings import Settings
from fabric_schemas.config.cloud import Provider
from fabric_schemas.events import Entry
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.machines import MachineRefused
from fabric_schemas.findings import Checkup, CheckupQuestion, Finding, failed

CONNECT_AGAIN_AFTER_S = 5.0

_Check = Callable[[], Awaitable[list[Finding]]]


class ProvisionerSettings(Settings):
    kubeconfig: Path | None = None
    """For the Kubernetes providers, if not the pod's service account or kubectl's default."""


async def lead(service: Service) -> None:
    state = service.state
    started: set[Provider] = {"simulated"}
    checks: dict[Provider, _Check] = {}

    def start(provider: Provider) -> None:
        """A provider goes on after the file has named another, since it has machines to give back."""
        if provider not in started:
            started.add(provider)
            group.create_task(_drive_cluster(service, provider, checks))

    def observe(entry: Entry) -> None:
        if isinstance(entry.event, ConfigApplied):
            start(entry.event.config.cloud.provider)

    async def check_up(_: CheckupQuestion) -> Checkup:
        check = checks.get(state.config.cloud.provider)
        return Checkup(findings=tuple(await check()) if check else ())

    async with asyncio.TaskGroup() as group, service.answering("checkup", CheckupQuestion, check_up):
        group.create_task(drive(service, ProvisionerRules))
        group.create_task(drive(service, SimulatedCloud))
        for provider in (
            state.config.cloud.provider,
            *(each.order.provider for each in state.machines.live.values()),
        ):
            start(provider)
        with service.observing(observe), exporting(state, service.now_ms):
            await asyncio.Event().wait()


async def _drive_cluster(service: Service, provider: Provider, checks: dict[Provider, _Check]) -> None:
    # Imported late: the Kubernetes client takes a second to load, and one machine never needs it.
    from fabric_jobs.kube import KubeClient, KubeError
    from fabric_jobs.provisioner.clouds.autoscaler import Autoscaler
    from fabric_jobs.provisioner.clouds.karpenter import Karpenter

    while True:
        try:
            client = KubeClient.connect(getattr(service.settings, "kubeconfig", None))
            break
        except KubeError as error:
            service.log.error("cloud_unreachable", error=str(error))
            checks[provider] = partial(_without_cluster, str(error))
            asked = [each for each in service.state.machines.live.values() if each.launched_ms is None]
            await service.record(
                *(
                    MachineRefused(machine=each.name, cause="error", detail=str(error))
                    for each in asked
                    if each.order.provider == provider
                )
            )
            await asyncio.sleep(CONNECT_AGAIN_AFTER_S)
    async with client:
        cloud = (Karpenter if provider == "karpenter" else Autoscaler)(service, client)
        checks[provider] = cloud.check_up
        await cloud.run()


async def _without_cluster(error: str) -> list[Finding]:
    return [
        failed("cloud", error, "Set FABRIC_KUBECONFIG, or mount the provisioner's service account token.")
    ]


def main() -> None:
    run_service("provisioner", lead, ProvisionerSettings)
