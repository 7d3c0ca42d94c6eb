"""Has the API server judge the very objects that a run would be made of, and create none."""

from collections.abc import AsyncIterator
from pathlib import PurePosixPath

from fabric_jobs.executor.kubernetes import quotas
from fabric_jobs.executor.kubernetes.containers import Site
from fabric_jobs.executor.kubernetes.manifests import Manifests
from fabric_jobs.executor.kubernetes.rehearsal import as_if_placed
from fabric_jobs.executor.kubernetes.status import clipped
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import KubeClient, KubeError, KubeUnreachableError, Object, Resource
from fabric_jobs.kube.objects import PODS, RESOURCE_CLAIMS, SERVICES
from fabric_jobs.state import State
from fabric_jobs.storage.locations import is_remote, local_path
from fabric_schemas.config.kubernetes import KubernetesConfig
from fabric_schemas.problems import Problem
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion
from fabric_schemas.spec import JobSpec

VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims")
RESOURCE_QUOTAS = Resource("v1", "resourcequotas")

_KINDS = {PODS: "Pod", RESOURCE_CLAIMS: "ResourceClaim", SERVICES: "Service"}


async def dry_run(
    client: KubeClient, question: DryRunQuestion, site: Site, state: State, survey: Survey
) -> DryRunAnswer:
    spec, config = question.spec, site.config.kubernetes
    problems, notes = _unfit_for_a_pod(spec, site), []
    namespace = config.namespace_of(question.team)
    if spec.setup and not config.cache_claim:
        notes.append("No cache outlives a run here, so `setup` downloads everything each time.")
    by_pool = {
        pool: Manifests(as_if_placed(question, pool, state, survey), site) for pool in question.pools or ("",)
    }
    if objections := dict.fromkeys(text for each in by_pool.values() for text in each.objections()):
        problems += (Problem(code="not_allowed", message=text) for text in objections)
        return DryRunAnswer(problems=tuple(problems))
    kinds = _like_pools(by_pool)
    shown = {pools[0]: _objects(by_pool[pools[0]]) for pools in kinds} if question.manifests else {}
    refused: dict[tuple[str, ...], list[str]] = {}
    try:
        for pools in kinds:
            notes += _idle_capabilities(by_pool[pools[0]])
            async for refusal in _refusals(client, by_pool[pools[0]], spec.replicas):
                if quotas.is_merely_full(refusal):
                    notes.append(f"A quota of namespace {namespace} is full for now ({refusal}).")
                else:
                    refused.setdefault(pools, []).append(refusal)
        problems += await _missing_volumes(client, spec, config, namespace)
    except KubeUnreachableError as error:
        return DryRunAnswer(problems=tuple(problems), unavailable=clipped(str(error)))
    except KubeError as error:
        problems.append(Problem(code="kubernetes_refuses", message=clipped(str(error))))
    # One pool's template may need rights that the team lacks, which is no reason to keep it from the others.
    has_others = question.can_confine and len(refused) < len(kinds)
    closed = tuple(pool for pools in refused for pool in pools) if has_others else ()
    for pools, refusals in refused.items():
        if closed:
            notes.append(
                f"It stays out of pool {', '.join(pools)}, where Kubernetes would refuse it: {refusals[0]}"
            )
        else:
            words = f"Kubernetes would refuse this job in namespace {namespace}"
            problems += (Problem(code="kubernetes_refuses", message=f"{words}: {each}") for each in refusals)
    return DryRunAnswer(
        problems=tuple(dict.fromkeys(problems)),
        notes=tuple(dict.fromkeys(notes)),
        manifests={pool: objects for pool, objects in shown.items() if pool not in closed},
        closed_pools=closed,
    )


def _like_pools(by_pool: dict[str, Manifests]) -> list[tuple[str, ...]]:
    """In groups that get the same objects."""
    kinds: dict[object, tuple[str, ...]] = {}
    for pool, each in by_pool.items():
        kind = each.config.pool(pool).model_dump_json(exclude={"selector"}), each.plugin_resources(0)
        kinds[kind] = *kinds.get(kind, ()), pool
    return list(kinds.values())


def _idle_capabilities(manifests: Manifests) -> list[str]:
    template = manifests.template(0)
    if not template.capabilities or template.user == 0:
        return []
    return [f"{', '.join(template.capabilities)} has no effect for user {template.user}, only for root."]


def _unfit_for_a_pod(spec: JobSpec, site: Site) -> list[Problem]:
    problems = []
    if not spec.image:
        problems.append(
            Problem(code="image_required", message="Jobs here run in containers. Name an `image`.")
        )
    if (secret := site.config.kubernetes.storage_secret) in spec.secrets:
        message = f"The secret {secret} is Fabric's own key to storage. Remove it from `secrets`."
        problems.append(Problem(code="secret_not_allowed", message=message))
    mounted = [PurePosixPath(mount.path) for mount in spec.volumes]
    for name, location in spec.inputs.items():
        if not is_remote(location) and not any(map(local_path(location).is_relative_to, mounted)):
            message = (
                f"A pod cannot see input {name} at {location}. Put it in a bucket, or on one of `volumes`."
            )
            problems.append(Problem(code="input_out_of_reach", message=message))
    return problems


async def _missing_volumes(
    client: KubeClient, spec: JobSpec, config: KubernetesConfig, namespace: str
) -> list[Problem]:
    problems = []
    for mount in spec.volumes:
        if await client.get(VOLUME_CLAIMS, mount.volume, namespace) is None:
            message = f"Namespace {namespace} has no PersistentVolumeClaim {mount.volume}. Correct `volumes`."
            problems.append(Problem(code="volume_not_found", message=message))
    if config.cache_claim and await client.get(VOLUME_CLAIMS, config.cache_claim, namespace) is None:
        message = f"Namespace {namespace} lacks the cache's claim, {config.cache_claim}. Ask an operator."
        problems.append(Problem(code="volume_not_found", message=message))
    return problems


def _objects(manifests: Manifests) -> tuple[Object, ...]:
    return tuple(
        {"apiVersion": resource.api_version, "kind": _KINDS[resource], **item}
        for resource, item in ((PODS, manifests.pod(0)), *manifests.companions(0))
    )


async def _refusals(client: KubeClient, manifests: Manifests, replicas: int) -> AsyncIterator[str]:
    pod = manifests.pod(0)
    for resource, item in ((PODS, pod), *manifests.companions(0)):
        try:
            admitted = await client.create(resource, item, dry_run=True)
            pod = admitted if resource is PODS else pod  # with what a LimitRange has filled in
        except KubeUnreachableError:
            raise
        except KubeError as error:
            if error.reason != "AlreadyExists":
                yield _cause(error, item["metadata"]["name"], manifests.namespace)
    if replicas > 1:
        for quota in await client.list(RESOURCE_QUOTAS, manifests.namespace):
            if shortfall := quotas.too_small_for_gang(quota, pod, replicas):
                yield shortfall


def _cause(error: KubeError, name: str, namespace: str) -> str:
    if " cannot create resource " in str(error):
        return f"the executor has no role there. An operator must create {namespace} and bind the role in it."
    cause = clipped(str(error).rpartition(f'"{name}" is forbidden: ')[2])
    if "violates PodSecurity" in cause:
        return f"{cause}. An operator must relax pod-security.kubernetes.io/enforce there, or the template."
    return cause
