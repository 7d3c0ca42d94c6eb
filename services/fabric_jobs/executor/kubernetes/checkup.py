"""For the doctor: whether each team's namespace has all that a run needs."""

import asyncio
import os
from http import HTTPStatus

from fabric_jobs.kube import KubeClient, KubeError, Object, Resource
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_schemas.config import Config
from fabric_schemas.findings import Finding, failed, or_ok, warning

RIGHTS = {
    ("", "pods"): ("create", "patch", "delete"),
    ("", "pods/log"): ("get",),
    ("", "services"): ("create",),
    ("resource.k8s.io", "resourceclaims"): ("create",),
    ("", "persistentvolumeclaims"): ("get",),
    ("", "resourcequotas"): ("list",),
}
"""Those of the chart's executor-rbac.yaml that jobs depend on."""

_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
_CHART = "Add the team to `config.teams` in the chart's values, and run `helm upgrade`."


async def check_teams(client: KubeClient, config: Config) -> list[Finding]:
    teams = [*config.teams, *([PROBE_TEAM] if any(pool.slices.probe_image for pool in config.pools) else [])]
    try:
        found = await asyncio.gather(*(_check_team(client, config, team) for team in teams))
    except KubeError as error:
        return [failed("teams", str(error), "Mend the executor's way to the API server.")]
    problems = [problem for each in found for problem in each]
    return or_ok(
        problems, "teams", f"each of {len(teams)} has its namespace, its secrets and the executor's rights"
    )


async def _check_team(client: KubeClient, config: Config, team: str) -> list[Finding]:
    settings, namespace = config.kubernetes, config.kubernetes.namespace_of(team)
    where = f"namespace {namespace} of team {team}"
    if lacking := await _lacking_rights(client, namespace):
        if len(lacking) == sum(map(len, RIGHTS.values())):
            return [failed("teams", f"{where} does not exist, or the executor has no role in it", _CHART)]
        return [
            failed("teams", f"in {where} the executor may not {', '.join(lacking)}", "Run `helm upgrade`.")
        ]
    wanted = {
        "serviceaccounts": settings.account_of(team),
        "secrets": settings.storage_secret,
        "persistentvolumeclaims": settings.cache_claim,
    }
    try:
        have = {
            plural: await client.get(Resource("v1", plural), name, namespace)
            for plural, name in wanted.items()
            if name
        }
    except KubeError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return [warning("teams", f"{where} was not checked: {error}", "Upgrade the chart.")]
    problems = []
    if not have["serviceaccounts"]:
        message = f"{where} lacks the service account {wanted['serviceaccounts']}"
        problems.append(
            failed("teams", message, "Make it, or set the chart's `teamNamespaces.serviceAccount`.")
        )
    if settings.cache_claim and not have["persistentvolumeclaims"]:
        message = f"{where} lacks the cache's claim, {settings.cache_claim}"
        problems.append(failed("teams", message, "Make it, or remove `kubernetes.cache_claim`."))
    if not have["secrets"] and not _has_identity(have["serviceaccounts"]):
        # If the services need keys, so do pods. Otherwise the nodes' own identity may do.
        verdict = failed if os.environ.get("AWS_ACCESS_KEY_ID") else warning
        message = f"{where} lacks the Secret {settings.storage_secret}, with which pods reach the store"
        problems.append(verdict("teams", message, "Set the chart's `teamNamespaces.storageSecret`."))
    return problems


async def _lacking_rights(client: KubeClient, namespace: str) -> list[str]:
    async def lacks(group: str, resource: str, verb: str) -> str | None:
        name, _, part = resource.partition("/")
        asked = {"namespace": namespace, "group": group, "resource": name, "subresource": part, "verb": verb}
        review = await client.create(_ACCESS_REVIEWS, {"metadata": {}, "spec": {"resourceAttributes": asked}})
        return None if review["status"]["allowed"] else f"{verb} {resource}"

    answers = await asyncio.gather(*(lacks(*key, verb) for key, verbs in RIGHTS.items() for verb in verbs))
    return [each for each in answers if each]


def _has_identity(account: Object | None) -> bool:
    annotations = account["metadata"].get("annotations", {}) if account else {}
    return any(
        key.startswith(("eks.amazonaws.com/", "iam.gke.io/", "azure.workload.identity/"))
        for key in annotations
    )
