"""About this Fabric, and about the caller."""

from fastapi import APIRouter

from fabric_jobs.gateway.checkup import check_up
from fabric_jobs.gateway.deps import Anyone, Live, Operator, Position, Wait
from fabric_schemas.api.access import Caller
from fabric_schemas.api.queue import Summary
from fabric_schemas.findings import Checkup
from fabric_schemas.records import Stage

router = APIRouter(tags=["system"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Answers while the gateway serves. It needs no token."""
    return {"status": "ok"}


@router.get("/v1/whoami")
async def whoami(caller: Anyone) -> Caller:
    return caller


@router.get("/v1/checkup")
async def checkup(_: Operator, gateway: Live) -> Checkup:
    """What the services find of the store, the teams' namespaces, the registry, the pools and the cloud."""
    await gateway.catch_up()
    return await check_up(gateway)


@router.get("/v1/summary")
async def summary(gateway: Live, _: Anyone, after: Position = 0, wait: Wait = 0) -> Summary:
    """Counts of live jobs. With `wait`, the answer is held back until the log is past `after`."""
    state = gateway.state
    for left_s in gateway.patience(wait):
        if state.sequence > after:
            break
        await gateway.changed(None, left_s)
    running, publishing, done = (len(state.in_stage[s]) for s in (Stage.PLACED, Stage.PUBLISHING, Stage.DONE))
    return Summary(
        sequence=state.sequence,
        now=gateway.now_ms(),
        waiting=len(state.jobs) - running - publishing - done,
        running=running,
        publishing=publishing,
        teams=tuple(state.config.teams),
    )
