"""What a workload asks of Fabric: for which team, and as which job."""

from fabric_jobs.executor.kubernetes.adoption import claims, marks
from fabric_jobs.executor.kubernetes.adoption.workloads import Key, Workload
from fabric_jobs.executor.kubernetes.cards import is_counted
from fabric_jobs.state import State
from fabric_schemas.config import Config
from fabric_schemas.spec import Role, WorkloadRef
from fabric_schemas.workload import Adoption

_TOPOLOGY_OF_OTHERS = (
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
)


def adopting_teams(config: Config) -> dict[str, list[str]]:
    """By namespace."""
    found: dict[str, list[str]] = {}
    for team in config.teams:
        if config.kubernetes.adoption_of(team) != "none":
            found.setdefault(config.kubernetes.namespace_of(team), []).append(team)
    return found


def claimed_team(workload: Workload, config: Config) -> str | None:
    """By its label, or else by its namespace. None if it is not meant for Fabric."""
    item = workload.items[0]
    teams = adopting_teams(config).get(item["metadata"]["namespace"], ())
    managing = (team for team in teams if config.kubernetes.adoption_of(team) == "all")
    # A StatefulSet's label may be on its pods alone.
    labels = (marks.labels_of(each).get(marks.TEAM_LABEL) for each in (item, *workload.pods[:1]))
    return next(filter(None, labels), None) or next(managing, None)


def options_of(workload: Workload) -> dict[str, str]:
    """Its own annotations count most, then its pod templates', then Kueue's labels, then its deadline."""
    item, options = workload.items[0], {"timeout": f"{workload.deadline_s}s"} if workload.deadline_s else {}
    for name, label in marks.KUEUE_OPTION_LABELS.items():
        if value := marks.labels_of(item).get(label):
            options[name] = f"{value}s" if name == "timeout" else value
    for marked in (*(each.template for each in workload.pod_sets()), item):
        annotations = marks.annotations_of(marked)
        given = {name: annotations.get(marks.PREFIX + name.replace("_", "-")) for name in marks.OPTIONS}
        options |= {name: value for name, value in given.items() if value}
    return options


def objections_to_annotations(workload: Workload) -> list[str]:
    marked = (*workload.items, *(each.template for each in workload.pod_sets()))
    found = {name for each in marked for name in marks.annotations_of(each)}
    return [
        f"Fabric does not place by {name}: remove it, and give a level in fabric.dev/within"
        for name in _TOPOLOGY_OF_OTHERS
        if name in found
    ]


def adoption_of(workload: Workload, entry: str, key: Key, state: State) -> Adoption:
    vendors, pod_sets = state.config.kubernetes.vendors, workload.pod_sets()
    specs = [each.template["spec"] for each in pod_sets]
    roles = tuple(
        Role(name=name, replicas=count, claim=claims.claim_of(template["spec"], vendors))
        for name, count, template in pod_sets
    )
    objections = [*workload.objections(), *objections_to_annotations(workload)]
    objections += [text for spec in specs for text in claims.objections_to(spec, vendors)]
    pools = _pools_with_device_plugins(state) if any(role.claim.gpu_count for role in roles) else None
    if pools == ():
        objections.append("its pods ask a device plugin for GPUs, and no pool's nodes have one")
    containers = (each for spec in specs for each in (*spec.get("initContainers", ()), *spec["containers"]))
    namespace = workload.items[0]["metadata"]["namespace"]
    return Adoption(
        workload=WorkloadRef(
            kind=workload.kind_name, namespace=namespace, name=workload.name, entry=entry, key=str(key)
        ),
        roles=roles,
        options=options_of(workload),
        images=tuple(dict.fromkeys(each["image"] for each in containers if each.get("image"))),
        pools=pools or (),
        one_per_node=any(map(claims.is_one_per_node, specs)),
        endless=workload.is_endless,
        objections=tuple(dict.fromkeys(objections)),
    )


def _pools_with_device_plugins(state: State) -> tuple[str, ...] | None:
    """None if that is all of them. A pool that has no nodes yet is taken at the operator's word."""
    settings, counted = state.config.kubernetes, dict[str, bool]()
    for known in state.ledger.nodes.values():
        if gpus := known.node.gpus:
            counted[known.node.pool] = counted.get(known.node.pool, True) and is_counted(gpus[0])
    with_nodes = {known.node.pool for known in state.ledger.nodes.values()}
    pools = tuple(
        pool.name
        for pool in state.config.pools
        if (mechanism := settings.mechanism_of(pool.name)) != "fractioning"
        and counted.get(pool.name, pool.name in with_nodes or mechanism == "device_plugin")
    )
    return None if len(pools) == len(state.config.pools) else pools
