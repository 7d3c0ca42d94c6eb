"""A stream of one team's facts, on which that team may have any consumer.

NATS grants the right to pull from, acknowledge or delete a consumer by stream and not by filter. On a shared
stream, that right would reach every other team's consumers.
"""

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal, unavailable
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_schemas import subjects
from fabric_schemas.requests import TeamStream

KEPT_FACTS = 100_000
MOST_CONSUMERS = 100


async def open_team_stream(gateway: Gateway, team: str) -> TeamStream:
    """Made on request, since each costs NATS a second copy and most teams need none. NATS keeps it filled."""
    if team not in gateway.state.config.teams:
        raise Refusal(404, "unknown_team", f"There is no team {team}. Ask an operator to add it.")
    name, facts = subjects.team_stream(team), subjects.team_facts(team)
    try:
        await gateway.bus.create_stream(
            name,
            gateway.settings.nats_replicas,
            # As a source, NATS 2.9 would refuse each fact for the place that its header expects.
            mirror={"name": subjects.FACTS_STREAM, "filter_subject": facts},
            max_msgs=KEPT_FACTS,
            max_consumers=MOST_CONSUMERS,
        )
    except LogUnavailable as error:
        fix = "If this lasts, an operator must run `fabctl nats-config` again and reload NATS."
        raise unavailable("log_down", f"The stream {name} could not be made ({error}). {fix}") from None
    return TeamStream(stream=name, subjects=facts)
