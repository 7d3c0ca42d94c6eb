"""The cluster as the executor's watches show it, indexed by node."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from fabric_jobs.executor.kubernetes import outside, stack
from fabric_jobs.executor.kubernetes.names import INSTALLATION_LABEL, STEERED_LABEL
from fabric_jobs.kube import KubeClient, Mirror, Object, condition
from fabric_jobs.kube.objects import NODES, PODS, RESOURCE_CLAIMS, RESOURCE_SLICES, time_ms

_BOUND_AND_ALIVE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class NodeFacts:
    """All that bears on one node."""

    node: Object
    slices: list[Object]
    outside_pods: list[Object]
    outside_claims: list[Object]
    cluster_stack: dict[str, str]
    injects_by_cdi: bool = False
    """Whether the GPU Operator's NRI plugin gives containers their cards."""
    gpu_ids: tuple[str, ...] = ()
    """In the order of the cards' indexes, as the node's exporter has them."""


class _Index(Generic[_Key]):
    """Objects by the keys that `keys_of` gives each."""

    def __init__(self, keys_of: Callable[[Object], Iterable[_Key]]) -> None:
        self._keys_of = keys_of
        self._items: defaultdict[_Key, list[Object]] = defaultdict(list)

    def __getitem__(self, key: _Key) -> list[Object]:
        return self._items.get(key, [])

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._items)

    def move(self, before: Object | None, after: Object | None) -> set[_Key]:
        """Follow a change, and give the keys that it touched."""
        left, entered = (set(self._keys_of(item)) if item else set() for item in (before, after))
        for key in left:
            self._items[key] = [item for item in self._items[key] if item is not before]
            if not self._items[key]:
                del self._items[key]
        for key in entered:
            self._items[key].append(after or {})
        return left | entered


class Survey:
    def __init__(
        self,
        client: KubeClient,
        on_own_pod: Callable[[Object, bool], None],
        on_readiness: Callable[[str], None],
    ) -> None:
        """`on_own_pod` is given each change of a pod of ours, and whether the pod still exists."""
        self.installation = ""
        self.synced = asyncio.Event()
        self.changed = asyncio.Event()
        self.changed_nodes: set[str] = set()
        """For the reader to clear."""
        self._client = client
        self._on_own_pod = on_own_pod
        self._on_readiness = on_readiness
        self._slices = _Index(lambda item: [item["spec"].get("nodeName", "")])
        self._slices_by_pool = _Index(lambda item: [_pool_of(item)])
        self._pods = _Index(lambda pod: [pod["node"]])
        self._claims = _Index(lambda claim: [device[:2] for device in claim["devices"]])
        self._pods_skipping_checks = 0
        self._gpu_ids: dict[str, tuple[str, ...]] = {}
        self._nodes = Mirror(client, NODES, trim=_trim_node, on_change=self._node_changed)
        self._policies, self._fractioning = (
            Mirror(client, resource, optional=True, on_change=lambda *_: self.touch(self.node_names))
            for resource in (stack.CLUSTER_POLICIES, stack.FRACTIONING_CONFIGS)
        )
        self._mirrors = [self._nodes, self._policies, self._fractioning]

    async def run(self, installation: str) -> None:
        self.installation, client = installation, self._client
        ours, others = f"{INSTALLATION_LABEL}={installation}", f"{INSTALLATION_LABEL}!={installation}"
        self._mirrors += [
            Mirror(client, PODS, labels=ours, trim=_trim_own_pod, on_change=self._own_pod_changed),
            Mirror(
                client,
                PODS,
                labels=f"{others},{STEERED_LABEL}!={installation}",
                fields=_BOUND_AND_ALIVE,
                trim=outside.trim_pod,
                on_change=self._pod_changed,
            ),
            Mirror(client, RESOURCE_SLICES, optional=True, on_change=self._slice_changed),
            Mirror(
                client,
                RESOURCE_CLAIMS,
                labels=others,
                optional=True,
                trim=outside.trim_claim,
                on_change=self._claim_changed,
            ),
        ]
        async with asyncio.TaskGroup() as watches:
            for mirror in self._mirrors:
                watches.create_task(mirror.run())
            for mirror in self._mirrors:
                await mirror.synced.wait()
            self.synced.set()

    @property
    def blindness(self) -> str | None:
        """Why what is known may be out of date."""
        return next((str(mirror.error) for mirror in self._mirrors if mirror.error), None)

    @property
    def node_names(self) -> list[str]:
        return [name for _, name in self._nodes.items]

    def facts(self, name: str) -> NodeFacts | None:
        node = self._nodes.items.get(("", name))
        if node is None:
            return None
        slices = self._slices[name]
        claims = [claim for pool in {_pool_of(item) for item in slices} for claim in self._claims[pool]]
        versions = stack.cluster_stack(
            self._policies.items.values(), self._fractioning.items.values(), self._pods_skipping_checks > 0
        )
        by_cdi = stack.injects_by_cdi(self._policies.items.values())
        return NodeFacts(
            node, slices, self._pods[name], claims, versions, by_cdi, self._gpu_ids.get(name, ())
        )

    def daemons(self, node: str, labels: Collection[str]) -> list[Object]:
        """The node's DaemonSet pods that have one of these labels, written `key=value`."""
        return [
            pod for pod in self._pods[node] if any("=".join(pair) in labels for pair in pod["labels"].items())
        ]

    def has_dra_driver(self, driver: str) -> bool:
        """Whether any node has."""
        return any(name == driver for name, _ in self._slices_by_pool)

    def identify_gpus(self, node: str, ids: tuple[str, ...]) -> None:
        if self._gpu_ids.get(node) != ids:
            self._gpu_ids[node] = ids
            self.touch([node])

    def silent_since_ms(self, name: str) -> int | None:
        """Since when a node has not been ready. None if it is."""
        ready = condition(self._nodes.items.get(("", name), {}), "Ready")
        since = ready.get("status") != "True" and ready.get("lastTransitionTime")
        return time_ms(since) if since else None

    def touch(self, names: Iterable[str]) -> None:
        self.changed_nodes.update(names)
        self.changed.set()

    def _own_pod_changed(self, before: Object | None, after: Object | None) -> None:
        self._on_own_pod(after or before or {}, after is not None)

    def _node_changed(self, before: Object | None, after: Object | None) -> None:
        name = (after or before or {})["metadata"]["name"]
        self.touch([name])
        if after is None:
            self._gpu_ids.pop(name, None)
        if condition(before or {}, "Ready") != condition(after or {}, "Ready"):
            self._on_readiness(name)

    def _pod_changed(self, before: Object | None, after: Object | None) -> None:
        self.touch(self._pods.move(before, after))
        skipped, skips = (bool(pod and pod["skips_version_checks"]) for pod in (before, after))
        if skipped != skips:
            self._pods_skipping_checks += skips - skipped
            self.touch(self.node_names)

    def _slice_changed(self, before: Object | None, after: Object | None) -> None:
        self._slices_by_pool.move(before, after)
        self.touch(self._slices.move(before, after))

    def _claim_changed(self, before: Object | None, after: Object | None) -> None:
        for pool in self._claims.move(before, after):
            self.touch(item["spec"].get("nodeName", "") for item in self._slices_by_pool[pool])


def _pool_of(resource_slice: Object) -> tuple[str, str]:
    return resource_slice["spec"]["driver"], resource_slice["spec"]["pool"]["name"]


def _trim_node(node: Object) -> Object:
    """Without its images and heartbeats, so that a node that has only said hello has not changed."""
    metadata, status = node["metadata"], node["status"]
    kept = ("type", "status", "reason", "lastTransitionTime")
    return {
        "metadata": {
            key: metadata[key]
            for key in ("name", "labels", "annotations", "deletionTimestamp")
            if key in metadata
        },
        "spec": node["spec"],
        "status": {
            **{key: status.get(key, {}) for key in ("allocatable", "capacity", "nodeInfo")},
            "conditions": [{key: each.get(key) for key in kept} for each in status.get("conditions", ())],
        },
    }


def _trim_own_pod(pod: Object) -> Object:
    return pod | {"spec": {"nodeName": pod["spec"].get("nodeName")}}
