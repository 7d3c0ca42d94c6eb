"""What is past its retention."""

from fastapi import APIRouter, Request

from fabric_jobs.gateway.deps import Operator
from fabric_jobs.gateway.gc.collector import Collector
from fabric_schemas.api.gc import GcReport

router = APIRouter(prefix="/v1/gc", tags=["config"])


@router.get("")
async def plan_gc(_: Operator, request: Request) -> GcReport:
    """What is past its retention and needed by no live job. Nothing is deleted."""
    collector: Collector = request.app.state.collector
    return await collector.plan()


@router.post("")
async def gc(_: Operator, request: Request) -> GcReport:
    """Delete what is past its retention and needed by no live job."""
    collector: Collector = request.app.state.collector
    return await collector.collect()
