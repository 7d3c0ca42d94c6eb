"""The published policy."""

from fastapi import APIRouter

from fabric_jobs.advice.figures import estimate_record, team_figures
from fabric_jobs.gateway.deps import Anyone, Live
from fabric_jobs.policy.entitlements import Entitlements
from fabric_schemas.api.policy import PolicyView

router = APIRouter(prefix="/v1", tags=["fleet"])


@router.get("/policy")
async def policy(_: Anyone, gateway: Live) -> PolicyView:
    """The rules in force with their numbers, each team's entitlement, and how start estimates have fared.

    While admission cannot be asked, `rules` and `shortfalls` are empty and `note` says why.
    """
    await gateway.catch_up()
    answer, state = await gateway.advice.policy(), gateway.state
    return answer.policy or PolicyView(
        rules=(),
        settings=state.config.policy,
        teams=tuple(team_figures(state, Entitlements(state.config, state.usage), gateway.now_ms())),
        shortfalls=(),
        estimates=estimate_record(state.history),
        note=f"the rules and any shortfalls are left out, because {answer.unavailable}",
    )
