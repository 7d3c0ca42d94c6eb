"""The admission service's process."""

import asyncio

from fabric_jobs.admission.advising import Advising
from fabric_jobs.admission.metrics import QueueMetrics
from fabric_jobs.admission.rules import AdmissionRules
from fabric_jobs.advice.advisor import Advisor
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.telemetry import collecting
from fabric_jobs.state import State


async def lead(service: Service) -> None:
    metrics = QueueMetrics(service.state, service.now_ms)
    advising = Advising(service)

    def build(state: State) -> AdmissionRules:
        rules = AdmissionRules(state)
        advising.advisor = Advisor(rules.indexes)
        return rules

    with collecting(metrics), service.observing(metrics.observe):
        async with asyncio.TaskGroup() as group:
            group.create_task(drive(service, build))
            group.create_task(advising.run())


def main() -> None:
    run_service("admission", lead)
