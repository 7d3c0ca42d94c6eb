"""Has the API server judge the very objects that a run would be made of, and create none."""

from collections.abc import AsyncIterator
from pathlib import PurePosixPath

from fabric_jobs.capacity.fit import fit
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.offers import expected_node
from fabric_jobs.executor.backend import Assignment
from fabric_jobs.executor.kubernetes import quotas
from fabric_jobs.executor.kubernetes.manifests import Manifests, Site
from fabric_jobs.executor.kubernetes.status import clipped
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.kube import KubeClient, KubeError, KubeUnreachableError, Object, Resource
from fabric_jobs.kube.objects import PODS, RESOURCE_CLAIMS, SERVICES
from fabric_jobs.state import State
from fabric_jobs.storage.locations import is_remote, local_path
from fabric_schemas.claim import Claim, Slot
from fabric_schemas.config import Config
from fabric_schemas.node import NVIDIA, Device, Node
from fabric_schemas.problems import Problem
from fabric_schemas.questions import DryRunAnswer, DryRunQuestion
from fabric_schemas.records import Interval, Job, Phase, Run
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
        pool: Manifests(_rehearsal(question, *_example(state, survey, pool, spec.claim), state), site)
        for pool in question.pools or ("",)
    }
    if objections := dict.fromkeys(text for each in by_pool.values() for text in each.objections()):
        return DryRunAnswer(
            problems=(*problems, *(Problem(code="not_allowed", message=t) for t in objections))
        )
    # The first of like pools stands for the others.
    kinds = {
        (config.pool(pool).model_dump_json(exclude={"selector"}), each.plugin_resources(0)): pool
        for pool, each in reversed(by_pool.items())
    }
    by_pool = {pool: each for pool, each in by_pool.items() if pool in kinds.values()}
    shown = {pool: _objects(each) for pool, each in by_pool.items()} if question.manifests else {}
    try:
        for manifests in by_pool.values():
            if (template := manifests.template(0)).capabilities and template.user != 0:
                added = ", ".join(template.capabilities)
                notes.append(
                    f"{added} will have no effect: it runs as user {template.user}, and not as root."
                )
            async for refusal in _refusals(client, manifests, spec.replicas):
                if quotas.is_merely_full(refusal):
                    notes.append(f"A quota of namespace {namespace} is full for now ({refusal}).")
                else:
                    message = f"Kubernetes would refuse this job in namespace {namespace}: {refusal}"
                    problems.append(Problem(code="kubernetes_refuses", message=message))
        for mount in spec.volumes:
            if await client.get(VOLUME_CLAIMS, mount.volume, namespace) is None:
                message = (
                    f"Namespace {namespace} has no PersistentVolumeClaim {mount.volume}. Correct `volumes`."
                )
                problems.append(Problem(code="volume_not_found", message=message))
        if config.cache_claim and await client.get(VOLUME_CLAIMS, config.cache_claim, namespace) is None:
            message = f"Namespace {namespace} lacks the cache's claim, {config.cache_claim}. Ask an operator."
            problems.append(Problem(code="volume_not_found", message=message))
    except KubeUnreachableError as error:
        return DryRunAnswer(problems=tuple(problems), unavailable=clipped(str(error)))
    except KubeError as error:
        problems.append(Problem(code="kubernetes_refuses", message=clipped(str(error))))
    return DryRunAnswer(
        problems=tuple(dict.fromkeys(problems)), notes=tuple(dict.fromkeys(notes)), manifests=shown
    )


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


def _example(state: State, survey: Survey, pool: str, claim: Claim) -> tuple[Node, Slot]:
    """A node of the pool and a slot on it, made up if the pool has yet to buy one."""
    for shape, shelves in state.ledger.shelves.items():
        name = next((names[0] for names in shelves.values() if names), None)
        if name and shape.node.pool == pool and (slot := fit(claim, state.ledger.nodes[name].emptied())):
            return state.ledger.nodes[name].node, slot
    config = state.config.kubernetes
    node, slot = _made_up(state.config, pool, claim)
    drivers = {
        name for name, each in config.vendors.items() if each.dra and survey.has_dra_driver(each.dra.driver)
    }
    # With no DRA driver in the cluster there may be no API for claims either.
    by_dra = config.mechanism_of(pool) == "dra"
    gpus = tuple(
        gpu.model_copy(update={"uuid": f"GPU-{index}"}) if by_dra and gpu.vendor in drivers else gpu
        for index, gpu in enumerate(node.gpus)
    )
    return node.model_copy(update={"gpus": gpus}), slot


def _made_up(config: Config, name: str, claim: Claim) -> tuple[Node, Slot]:
    for pool in (each for each in config.pools if each.name == name):
        nodes = [pool.machine.as_node("any", name)] if pool.machine else []
        if growth := pool.grow:
            nodes = [
                expected_node(config, pool, growth, each)
                for each in config.cloud.catalogue
                if growth.lists(each)
            ]
        for node in nodes:
            if slot := fit(claim, NodeState(node)):
                return node, slot
    card = Device(model="any", vendor=claim.gpu_vendor or NVIDIA)
    node = Node(name="any", pool=name, cpu_milli=0, memory_bytes=0, gpus=(card,) * claim.gpu_count)
    return node, Slot(node=node.name, devices=tuple(range(claim.gpu_count)), mig_profile=claim.mig_profile)


def _rehearsal(question: DryRunQuestion, node: Node, slot: Slot, state: State) -> Assignment:
    """The job as if its first run had been placed."""
    replicas = question.spec.replicas
    job = Job(
        id=question.job,
        team=question.team,
        name="",
        sequence=0,
        submitted_ms=0,
        updated_ms=0,
        intervals=[Interval(Phase.ADMITTED, None, 0)],
        applied=[],
        request=None,
        accepted=question.spec,
        runs=(Run(1, (slot,) * replicas, metered_gpu_milli=0, guaranteed=False, placed_ms=0),),
    )
    return Assignment(job, (node,) * replicas, state.config.policy.grace_ms)
