"""From what the cluster says of a node to what the log should say."""

from collections import Counter

from fabric_jobs.capacity.ledger import NodeState
from fabric_jobs.executor.kubernetes import cards
from fabric_jobs.executor.kubernetes.cards import Cards, is_counted
from fabric_jobs.executor.kubernetes.device_plugins import counted_cards
from fabric_jobs.executor.kubernetes.hardware import Description, Hardware
from fabric_jobs.executor.kubernetes.names import POOL_LABEL
from fabric_jobs.executor.kubernetes.outside import amounts, total_requests
from fabric_jobs.executor.kubernetes.resource_slices import published_hardware
from fabric_jobs.executor.kubernetes.stack import node_stack
from fabric_jobs.executor.kubernetes.survey import NodeFacts
from fabric_jobs.kube import Object, condition
from fabric_jobs.kube.objects import is_deleted
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.config import Config
from fabric_schemas.config.kubernetes import GpuMechanism, KubernetesConfig
from fabric_schemas.config.pools import Pool
from fabric_schemas.events.nodes import NodeReported
from fabric_schemas.extended import HUGEPAGES, is_extended
from fabric_schemas.node import NVIDIA, Device, Node, OutsideUse

NAMED_PODS = 5

# These taints come and go with a node's health and life, and say nothing of what it is for.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)
_RESTLESS_LABELS = ("nvidia.com/gfd.timestamp", "nvidia.com/gpu.deploy.")


def pool_of(node: Object, config: Config) -> Pool | None:
    labels = node["metadata"].get("labels", {})
    for pool in config.pools:
        if (config.kubernetes.pool(pool.name).selector or {POOL_LABEL: pool.name}).items() <= labels.items():
            return pool
    return None


def tolerated_in(pool: str, config: KubernetesConfig) -> list[str]:
    """The taints that keep other work off the nodes that Fabric fills, as `key` or `key=value`."""
    of_vendors = filter(None, (vendor.resource for vendor in config.vendors.values()))
    return [*of_vendors, POOL_LABEL, "cloud.google.com/gke-queued", *config.pool(pool).tolerations]


def describe(
    facts: NodeFacts, pool: Pool, config: Config, known: NodeState | None = None, rules: int = NEWEST_RULES
) -> NodeReported:
    """`known` is the node as the log has it."""
    node, settings = facts.node, config.kubernetes
    said = Description(node, pool, config)
    published = published_hardware(facts.slices, said, settings)
    gpus, taken_gpus = _gpus(facts, published, said, settings, settings.mechanism_of(pool.name), known, rules)
    if known and _moves_held_cards(known, gpus):
        return NodeReported(node=known.node, ready=False, outside=known.outside)
    nics, taken_nics = cards.follow_nics(published, facts, known)
    passing = [pod for pod in facts.outside_pods if not pod["permanent"]]
    # What daemons take is never free, so a job that needs it is refused and does not wait for ever.
    of_daemons = total_requests([pod for pod in facts.outside_pods if pod["permanent"]])
    room = amounts(node["status"]["allocatable"]) - of_daemons
    extended = _extended(node, of_daemons, settings, known)
    driver = said.first(settings.vendors[NVIDIA].driver_labels) or published.driver
    stack = node_stack(node, driver) | facts.cluster_stack if gpus else {}
    if settings.mechanism_of(pool.name) != "fractioning" and len(gpus) > 1 and is_counted(gpus[0]):
        stack["cards-chosen-by"] = "device-plugin"  # which fails the fence audit
    labels = node["metadata"].get("labels", {})
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["effect"] != "PreferNoSchedule"]
    lasting = [taint for taint in taints if not taint["key"].startswith(_PASSING_TAINTS)]
    shape = Node(
        name=node["metadata"]["name"],
        pool=pool.name,
        cpu_milli=room["cpu"],
        memory_bytes=room["memory"],
        scratch_bytes=room["ephemeral-storage"],
        gpus=tuple(gpus),
        nics=tuple(nics),
        extended=extended,
        arch=labels.get("kubernetes.io/arch", "amd64"),
        cuda=said.first(settings.vendors[NVIDIA].cuda_labels) or published.cuda,
        driver=driver,
        labels={key: value for key, value in labels.items() if not key.startswith(_RESTLESS_LABELS)},
        taints=_untolerated(lasting, tolerated_in(pool.name, settings)),
        stack=stack,
        problems=_problems(node, config) if rules >= 2 else (),
    )
    closing = node["spec"].get("unschedulable") or is_deleted(node) or lasting != taints
    ready = condition(node, "Ready").get("status") == "True" and not closing
    used = total_requests(passing)
    outside = OutsideUse(
        cpu_milli=used["cpu"],
        memory_bytes=used["memory"],
        scratch_bytes=used["ephemeral-storage"],
        devices=tuple(sorted(taken_gpus)),
        nics=tuple(sorted(taken_nics)),
        extended={name: n for name, has in extended.items() if (n := has - room[name] + used[name]) > 0},
        pods=_named(passing, facts.outside_claims, published, settings),
    )
    return NodeReported(
        node=pool.dress(shape), ready=ready, outside=None if outside == OutsideUse() else outside
    )


def _problems(node: Object, config: Config) -> tuple[str, ...]:
    """Without their messages, which may change at every look."""
    return tuple(
        f"{name}: {found.get('reason') or found['status']}"
        for name, is_bad in config.health.conditions.items()
        if (found := condition(node, name)).get("status") == str(is_bad)
    )


def _gpus(
    facts: NodeFacts,
    published: Hardware,
    said: Description,
    settings: KubernetesConfig,
    mechanism: GpuMechanism,
    known: NodeState | None,
    rules: int,
) -> Cards:
    """By the pool's mechanism if the node has both a DRA driver and a plugin, and else by the one it has."""
    counted = _as_known_to(rules, counted_cards(facts.node, said, settings.vendors))
    published.gpus = _as_known_to(rules, published.gpus)
    earlier = known.node.gpus if known else ()
    if earlier and (cards.held_gpus(known) or not (counted or published.gpus)):
        by_plugin = is_counted(earlier[0])
    else:
        by_plugin = not published.gpus or (bool(counted) and mechanism == "device_plugin")
    if not by_plugin:
        return cards.follow_named(published, facts, known)
    gpus, taken = cards.follow_counted(counted, facts, known, settings.vendors)
    if mechanism == "fractioning" and facts.injects_by_cdi:
        # The device plugin's CDI devices are named by UUID, so a card that has only an index cannot be given.
        held = cards.held_gpus(known)
        for index, gpu in enumerate(gpus):
            if gpu.vendor == NVIDIA and not (gpu.uuid or gpu.mig or index in held):
                gpus[index] = gpu.model_copy(update={"healthy": False})
    return Cards(gpus, taken)


def _as_known_to(rules: int, gpus: list[Device]) -> list[Device]:
    """0.1.0 takes every card for NVIDIA's, and knows of none that is cut on demand."""
    if rules >= 2:
        return gpus
    understood = (gpu for gpu in gpus if gpu.vendor == NVIDIA and not (gpu.mig and gpu.mig_choices))
    return [gpu.model_copy(update={"mig_choices": ()}) for gpu in understood]


def _moves_held_cards(known: NodeState, gpus: list[Device]) -> bool:
    """Whether whole cards that runs hold turn out to be MIG instances. Those runs must finish first."""
    held = cards.held_gpus(known) & {index for index, gpu in enumerate(known.node.gpus) if not gpu.mig}
    return any(gpu.mig and is_counted(gpu) for gpu in gpus) and any(
        index >= len(gpus) or gpus[index].mig for index in held
    )


def _extended(
    node: Object, of_daemons: Counter[str], settings: KubernetesConfig, known: NodeState | None
) -> dict[str, int]:
    """At its best: a device that is unhealthy, or whose plugin is restarting, is only out of use."""
    capacity, allocatable = (amounts(node["status"][key]) for key in ("capacity", "allocatable"))
    vendors, found = settings.vendors.values(), {}
    for name in sorted(capacity):
        if is_extended(name) and not any(vendor.counts_gpus(name) for vendor in vendors):
            whole = allocatable[name] if name.startswith(HUGEPAGES) else capacity[name]
            is_restarting = not whole and not name.startswith(HUGEPAGES)
            found[name] = (
                known.node.extended.get(name, 0) if known and is_restarting else whole - of_daemons[name]
            )
    return {name: amount for name, amount in found.items() if amount > 0}


def _untolerated(taints: list[Object], tolerated: list[str]) -> tuple[str, ...]:
    written = ((taint["key"], "=".join(filter(None, (taint["key"], taint.get("value"))))) for taint in taints)
    return tuple(text for key, text in written if key not in tolerated and text not in tolerated)


def _named(
    pods: list[Object], claims: list[Object], published: Hardware, settings: KubernetesConfig
) -> tuple[str, ...]:
    vendors = settings.vendors.values()
    with_gpus = {claim["name"] for claim in claims if published.gpu_at.keys() & claim["devices"]} | {
        pod["name"]
        for pod in pods
        if pod["shared_gpus"]
        or any(vendor.counts_gpus(name) for name in pod["requests"] for vendor in vendors)
    }
    others = {pod["name"] for pod in pods if pod["requests"]} - with_gpus
    return (*sorted(with_gpus), *sorted(others))[:NAMED_PODS]
