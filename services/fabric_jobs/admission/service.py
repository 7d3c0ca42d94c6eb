"""The admission service's process."""

import asyncio

from fabric_jobs.admission.advising import Advising
from fabric_jobs.admission.metrics import QueueMetrics
from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.policy.advisor import Advisor
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.telemetry import collecting


async def lead(service: Service) -> None:
    metrics = QueueMetrics(service.state, service.now_ms)
    with collecting(metrics), service.observing(metrics.observe):
        async with asyncio.TaskGroup() as group:
            # No await comes between indexing the state and `drive`, or the indexes would miss entries.
            rules = AdmissionRules(service.state)
            group.create_task(Advising(service, Advisor(service.state, rules.indexes)).run())
            await service.drive(rules)


def main() -> None:
    run_service("admission", lead)
