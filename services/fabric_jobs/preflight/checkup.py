"""For the doctor: whether each team's logins can be read, and reach the images that its jobs get unasked."""

import asyncio
from collections import defaultdict

from fabric_jobs.preflight.case import Tools
from fabric_jobs.preflight.logins.teams import PullSecrets
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_schemas.config import Config
from fabric_schemas.findings import Checkup, CheckupQuestion, Finding, failed, or_ok, warning
from fabric_schemas.images import ImageReference

_PATIENCE_S = 8
_AT_ONCE = 16
_TEAMS_NAMED = 5
_FIX = "Correct the image's name, or the team's pull secret."
_HELPER_FIX = "Push it, and give the teams a pull secret for it, unless the nodes have a login of their own."
_SECRET_FIX = "Make it, and list it in the chart's `teamNamespaces.pullSecrets`."


async def check_up(tools: Tools, question: CheckupQuestion) -> Checkup:
    config, turns = tools.service.state.config, asyncio.Semaphore(_AT_ONCE)
    images = {team: _images_of(config, team) for team in (*config.teams, PROBE_TEAM)}
    if not images[PROBE_TEAM]:
        del images[PROBE_TEAM]
    teams_with: dict[Finding, list[str]] = defaultdict(list)

    async def check(team: str) -> None:
        async with turns:
            for problem in await _problems(tools, team, images[team], question.helper_image):
                teams_with[problem].append(team)

    await asyncio.gather(*map(check, images))
    problems = [
        each.model_copy(update={"message": f"{each.message} (team {_some(teams)})"})
        for each, teams in teams_with.items()
    ]
    count = len({question.helper_image, *(image for each in images.values() for image in each)} - {None})
    summary = f"{count} image(s) resolve with each team's logins" if count else "no image is a default"
    return Checkup(findings=tuple(or_ok(problems, "registry", summary)))


def _images_of(config: Config, team: str) -> list[str]:
    if team == PROBE_TEAM:
        return sorted({pool.slices.probe_image for pool in config.pools if pool.slices.probe_image})
    image = config.teams[team].defaults.image or config.defaults.image
    return [image] if image else []


async def _problems(tools: Tools, team: str, images: list[str], helper_image: str | None) -> list[Finding]:
    try:
        secrets = await tools.logins.pull_secrets(tools.service.state.config, team)
    except Unavailable as error:
        return [failed("registry", str(error), "Mend that: no image is checked until then.")]
    problems = [warning("registry", fault, _SECRET_FIX) for fault in secrets.faults]
    for image in images:
        if fault := await _fault(tools, image, secrets):
            problems.append(failed("registry", fault, _FIX))
    if helper_image and (fault := await _fault(tools, helper_image, secrets)):
        problems.append(warning("registry", fault, _HELPER_FIX))
    return problems


async def _fault(tools: Tools, image: str, secrets: PullSecrets) -> str | None:
    try:
        async with asyncio.timeout(_PATIENCE_S):
            await tools.registries.resolve(ImageReference.parse(image), PullSecrets(secrets.configs))
    except TimeoutError:
        return f"image {image}: its registry gave no answer in {_PATIENCE_S}s"
    except (Refused, Unavailable, ValueError) as error:
        return f"image {image}: {error}"
    return None


def _some(teams: list[str]) -> str:
    rest = len(teams) - _TEAMS_NAMED
    return ", ".join(sorted(teams)[:_TEAMS_NAMED]) + (f" and {rest} more" if rest > 0 else "")
