"""The executor's process."""

from typing import cast

from fabric_jobs.executor.backend import Backend
from fabric_jobs.executor.local.expired import ExpiredFiles
from fabric_jobs.executor.local.workspace import Workspace
from fabric_jobs.executor.reconciler import Reconciler
from fabric_jobs.executor.settings import ExecutorSettings
from fabric_jobs.executor.streams import Streams
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_schemas.findings import CheckupQuestion
from fabric_schemas.questions import (
    DeleteQuestion,
    DryRunQuestion,
    ExpiredAnswer,
    ExpiredQuestion,
    LogQuestion,
)
from fabric_schemas.use import UseQuestion


async def lead(service: Service) -> None:
    settings = cast(ExecutorSettings, service.settings)
    backend = _backend(service, settings)
    files = ExpiredFiles(service, Workspace(settings.work_folder)) if settings.backend == "local" else None
    reconciler = Reconciler(service, backend)
    async with (
        Streams(backend.inside, reconciler.find).answering(service),
        service.answering("use", UseQuestion, reconciler.use),
        service.answering("dry_run", DryRunQuestion, backend.dry_run),
        service.answering("checkup", CheckupQuestion, backend.check_up),
        service.answering("logs", LogQuestion, backend.read_log),
        service.answering("expired", ExpiredQuestion, files.find if files else _nothing_on_disk),
        service.answering("delete", DeleteQuestion, files.delete if files else _nothing_on_disk),
    ):
        await reconciler.run()


async def _nothing_on_disk(_: object) -> ExpiredAnswer:
    return ExpiredAnswer()


def _backend(service: Service, settings: ExecutorSettings) -> Backend:
    match settings.backend:
        case "local":
            from fabric_jobs.executor.local.backend import LocalBackend

            return LocalBackend(service, settings)
        case "kubernetes":
            from fabric_jobs.executor.kubernetes.backend import KubernetesBackend

            return KubernetesBackend(service, settings)
        case "instant":
            from fabric_jobs.executor.instant import InstantBackend

            return InstantBackend(service)


def main() -> None:
    run_service("executor", lead, ExecutorSettings)
