"""A job file leaves open whose GPUs it gets and how many network cards. These are the ways to settle both."""

from collections.abc import Collection, Iterator

from fabric_jobs.preflight.requirements import Requirements
from fabric_schemas.claim import Claim
from fabric_schemas.node import NVIDIA


def readings_of(needs: Requirements, fleet_vendors: Collection[str]) -> Iterator[Requirements]:
    """The best first. There is always one."""
    claim = needs.claim
    divisors = [count for count in range(claim.gpu_count, 0, -1) if claim.gpu_count % count == 0]
    for vendor in _vendors(needs, fleet_vendors) if claim.gpu_count else [None]:
        for nic_count in divisors if claim.nic and divisors else [1]:
            settled = claim.model_copy(update={"gpu_vendor": vendor, "nic_count": nic_count})
            yield needs._replace(claim=settled)


def notes_on(claim: Claim) -> list[str]:
    if not claim.nic or claim.nic_count == claim.gpu_count:
        return []
    sharing = claim.gpu_count // claim.nic_count
    return [f"it cannot have a network card for each GPU here, so every {sharing} GPUs share one"]


def _vendors(needs: Requirements, fleet_vendors: Collection[str]) -> list[str | None]:
    """A job has one vendor, since no collective spans two. Most code assumes NVIDIA, so that comes first."""
    claim = needs.claim
    if claim.gpu_vendor:
        return [claim.gpu_vendor]
    if claim.cuda or claim.driver:
        return [NVIDIA]
    if not needs.image_vendors and set(fleet_vendors) <= {NVIDIA}:
        return [None]
    return [*sorted(needs.image_vendors or fleet_vendors, key=lambda vendor: (vendor != NVIDIA, vendor))]
