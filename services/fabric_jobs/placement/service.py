"""The placement service's process."""

from fabric_jobs.placement.metrics import FleetMetrics
from fabric_jobs.placement.rules import PlacementRules
from fabric_jobs.runtime.driver import drive
from fabric_jobs.runtime.main import run_service
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.telemetry import collecting


async def lead(service: Service) -> None:
    with collecting(FleetMetrics(service.state)):
        await drive(service, PlacementRules)


def main() -> None:
    run_service("placement", lead)
