"""For the doctor: whether each pool has its nodes and their GPUs, or can buy them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.state.fold import State
from fabric_jobs.state.headroom import stopped_purchases
from fabric_schemas.config import Config
from fabric_schemas.config.pools import Pool
from fabric_schemas.findings import Finding, failed, or_ok, warning

_SIGNS_OF_A_GPU = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/amd-gpu")
_DRIVER_FIX = "Get the vendor's driver, and its device plugin or DRA driver, to run there."


def judge_pools(state: State, now_ms: int) -> list[Finding]:
    by_pool: dict[str, list[NodeState]] = defaultdict(list)
    for node in state.ledger.nodes.values():
        by_pool[node.node.pool].append(node)
    problems = [
        each for pool in state.config.pools for each in _judge(state.config, pool, by_pool[pool.name])
    ]
    for each in stopped_purchases(state, now_ms):
        message = (
            f"pool {each.pool} has stopped buying after {each.machines} useless machine(s): {each.fault}"
        )
        problems.append(
            failed("pools", message, f"Mend that, and run `fabctl capacity --resume {each.pool}`.")
        )
    gpus = (f"{name} has {sum(len(each.node.gpus) for each in nodes)}" for name, nodes in by_pool.items())
    return or_ok(problems, "pools", f"GPUs: {', '.join(gpus) or 'none'}")


def _judge(config: Config, pool: Pool, nodes: Sequence[NodeState]) -> Iterator[Finding]:
    if pool.grow:
        nodes = [each for each in nodes if each.holders]  # the provisioner sees to the others
    elif not nodes and pool.nodes:
        settings = config.kubernetes.pools.get(pool.name)
        labels = (settings and settings.selector) or {"fabric.dev/pool": pool.name}
        marks = ", ".join(f"{key}={value}" for key, value in labels.items())
        yield failed("pools", f"pool {pool.name} has no nodes", f"On Kubernetes, label them {marks}.")
    signs = {
        *_SIGNS_OF_A_GPU,
        *(label for each in config.kubernetes.vendors.values() for label in each.model_labels),
    }
    has_gpus = bool(pool.machine and pool.machine.gpu) or any(each.node.gpus for each in nodes)
    faults = {
        ("show no GPUs", _DRIVER_FIX): [
            each
            for each in nodes
            if not each.node.gpus and (has_gpus or not signs.isdisjoint(each.node.labels))
        ],
        ("have an unhealthy GPU", "`fabctl nodes` says which."): [
            each for each in nodes if not all(gpu.healthy for gpu in each.node.gpus)
        ],
        (
            "have GPUs of unknown memory",
            "Run GPU feature discovery, or add the product to `kubernetes.accelerators`.",
        ): [
            each
            for each in nodes
            if not each.node.stand_in and not all(gpu.memory_bytes for gpu in each.node.gpus)
        ],
        ("are down", "Mend them, or remove them."): [each for each in nodes if not each.ready],
    }
    for (fault, fix), found in faults.items():
        if found:
            is_useless = len(found) == len(nodes) and fault in ("show no GPUs", "are down")
            message = (
                f"{len(found)} of {len(nodes)} node(s) of pool {pool.name} {fault}, such as {found[0].name}"
            )
            yield (failed if is_useless else warning)("pools", message, fix)
