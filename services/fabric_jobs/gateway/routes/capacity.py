"""The limits between jobs and machines."""

from fastapi import APIRouter

from fabric_jobs.gateway.deps import Anyone, Live, Operator
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.state.headroom import capacity_view
from fabric_schemas.api.capacity import CapacityView
from fabric_schemas.events.machines import PurchasesResumed
from fabric_schemas.files.errors import printable

router = APIRouter(prefix="/v1", tags=["fleet"])


@router.get("/capacity")
async def capacity(_: Anyone, gateway: Live) -> CapacityView:
    """Each layer's limit, use and headroom in its own unit, what the cloud refuses, and its machines."""
    await gateway.catch_up()
    return capacity_view(gateway.state, gateway.now_ms())


@router.post("/pools/{pool}/resume")
async def resume_purchases(pool: str, caller: Operator, gateway: Live) -> CapacityView:
    """Have a pool forget its useless machines, and what they showed of its types, and buy again."""
    await gateway.catch_up()
    state = gateway.state
    if pool not in state.machines.supply.growth:
        growing = ", ".join(state.machines.supply.growth) or "none"
        raise Refusal(404, "pool_not_found", f"No pool '{printable(pool)}' grows. Those that do: {growing}.")
    if state.rules_version < 2:
        detail = "Run `fabctl upgrade --finish` first, or change the pool's settings, which resumes it too."
        raise Refusal(409, "upgrade_unfinished", detail)
    await gateway.record(PurchasesResumed(pool=pool), caller)
    return capacity_view(state, gateway.now_ms())
