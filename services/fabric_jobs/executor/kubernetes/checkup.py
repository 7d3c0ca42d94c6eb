"""For the doctor: whether each team's namespace has all that a run needs."""

import asyncio
import os
from collections.abc import Mapping
from http import HTTPStatus

from fabric_jobs.executor.kubernetes.adoption import marks
from fabric_jobs.executor.kubernetes.adoption.kinds import KINDS
from fabric_jobs.kube import KubeClient, KubeError, Object, Resource
from fabric_jobs.kube.objects import PODS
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

_WORKLOADS = [(kind.resource.api_version.partition("/")[0], kind.resource.plural) for kind in KINDS]
_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews")
_CHART = "Add the team to `config.teams` in the chart's values, and run `helm upgrade`."
_ADOPT = "Set `adopt` under `config.kubernetes` in the chart's values, and run `helm upgrade`."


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
    if lacking := await _lacking_rights(client, namespace, RIGHTS):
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
    problems = await _check_adoption(client, config, team, where)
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


async def _check_adoption(client: KubeClient, config: Config, team: str, where: str) -> list[Finding]:
    """`fabctl config apply` can turn it on, but only the chart gives the rights and the policies."""
    adopt, namespace = config.kubernetes.adoption_of(team), config.kubernetes.namespace_of(team)
    if adopt == "none" or team == PROBE_TEAM:
        return []
    lacking = await _lacking_rights(client, "", dict.fromkeys(_WORKLOADS, ("list", "watch")))
    lacking += await _lacking_rights(client, namespace, dict.fromkeys(_WORKLOADS, ("patch",)))
    if lacking:
        return [
            failed("teams", f"no workload is queued in {where}: the executor may not {lacking[0]}", _ADOPT)
        ]
    labels = {marks.TEAM_LABEL: team} if adopt == "labelled" else {}
    try:
        pod = await client.create(PODS, _trial_pod(namespace, labels), dry_run=True)
    except KubeError as error:
        fix = "Create a workload there, and see that it gets the annotation fabric.dev/job."
        return [warning("teams", f"whether workloads are held in {where} was not checked: {error}", fix)]
    if marks.is_gated(pod):
        return []
    verdict = failed if adopt == "all" else warning
    message = f"workloads in {where} start without admission, unless their owners suspend them"
    return [verdict("teams", message, f"Enable MutatingAdmissionPolicy in the cluster. {_ADOPT}")]


def _trial_pod(namespace: str, labels: dict[str, str]) -> Object:
    """It passes the `restricted` Pod Security level, and a quota that wants limits."""
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": "trial", "image": "trial", "securityContext": security}
    return {
        "metadata": {"generateName": "fabric-doctor-", "namespace": namespace, "labels": labels},
        "spec": {"containers": [container | {"resources": {"limits": {"cpu": "100m", "memory": "128Mi"}}}]},
    }


async def _lacking_rights(
    client: KubeClient, namespace: str, rights: Mapping[tuple[str, str], tuple[str, ...]]
) -> list[str]:
    async def lacks(group: str, resource: str, verb: str) -> str | None:
        name, _, part = resource.partition("/")
        asked = {"namespace": namespace, "group": group, "resource": name, "subresource": part, "verb": verb}
        review = await client.create(_ACCESS_REVIEWS, {"metadata": {}, "spec": {"resourceAttributes": asked}})
        return None if review["status"]["allowed"] else f"{verb} {resource}"

    answers = await asyncio.gather(*(lacks(*key, verb) for key, verbs in rights.items() for verb in verbs))
    return [each for each in answers if each]


def _has_identity(account: Object | None) -> bool:
    annotations = account["metadata"].get("annotations", {}) if account else {}
    return any(
        key.startswith(("eks.amazonaws.com/", "iam.gke.io/", "azure.workload.identity/"))
        for key in annotations
    )
