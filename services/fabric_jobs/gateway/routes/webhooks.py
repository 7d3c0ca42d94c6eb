"""A team's webhook secrets, and the messages that its receivers have not taken yet."""

from fastapi import APIRouter, Response

from fabric_jobs.gateway.access import forbidden, require_read
from fabric_jobs.gateway.deps import Anyone, Live, Team
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.submitting import team_for
from fabric_schemas.api.webhooks import Backlog, BacklogQuestion, SecretQuestion, SecretRequest, WebhookSecret
from fabric_schemas.webhooks import Endpoint, objection_to

router = APIRouter(prefix="/v1/webhooks", tags=["webhooks"])


@router.get("")
async def webhook_backlog(gateway: Live, caller: Anyone, team: Team = None) -> Backlog:
    """What is not delivered yet, for one team or for all that the caller may read."""
    if team:
        require_read(caller, team, "webhooks")
    question = BacklogQuestion(teams=(team,) if team else None if caller.is_operator else caller.reads)
    return await gateway.service.ask("publisher", "webhook_backlog", question, Backlog)


@router.post("/secret")
async def webhook_secret(
    asked: SecretRequest, gateway: Live, caller: Anyone, response: Response
) -> WebhookSecret:
    """With which a receiver verifies the team's messages. Whoever may submit for the team may have it."""
    if asked.team and not caller.may_change(asked.team):
        raise forbidden(caller, f"have the webhook secrets of team {asked.team}")
    team, config = team_for(gateway.state, caller, asked.team), gateway.state.config
    if team not in config.teams:
        raise Refusal(422, "invalid", f"There is no team {team}. The teams are {', '.join(config.teams)}.")
    if objection := objection_to(asked.url, config.allowed.webhooks, team):
        raise Refusal(422, "not_allowed", f"Nothing would be sent there, since {objection}.")
    gateway.spend(team)
    response.headers["Cache-Control"] = "no-store"
    if asked.rotate:
        gateway.service.log.warning("webhook_secrets_rotated", team=team, by=caller.name)
    question = SecretQuestion(team=team, origin=Endpoint.parse(asked.url).origin, rotate=asked.rotate)
    return await gateway.service.ask("publisher", "webhook_secret", question, WebhookSecret)
