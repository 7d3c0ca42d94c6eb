"""The guide to the reasons."""

from fastapi import APIRouter

from fabric_jobs.gateway.deps import Anyone
from fabric_jobs.gateway.errors import Refusal
from fabric_schemas.reasons.guide import ReasonGuide, entry_for, guide

router = APIRouter(prefix="/v1/reasons", tags=["reasons"])


@router.get("")
async def reasons(_: Anyone) -> list[ReasonGuide]:
    """What each reason means, whose move it is, and what ends it."""
    return list(guide().values())


@router.get("/{code}")
async def reason(code: str, _: Anyone) -> ReasonGuide:
    try:
        return entry_for(code)
    except ValueError as error:
        raise Refusal(404, "not_found", str(error)) from None
