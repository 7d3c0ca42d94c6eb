"""The workloads of the teams' namespaces, as watches show them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial

from fabric_jobs.executor.kubernetes.adoption import marks
from fabric_jobs.executor.kubernetes.adoption.kinds import KINDS, STATEFUL_SET, Kind
from fabric_jobs.executor.kubernetes.adoption.workloads import Controlled, Pods, Workload
from fabric_jobs.executor.kubernetes.names import INSTALLATION_LABEL
from fabric_jobs.kube import KubeClient, Mirror, Object
from fabric_jobs.kube.objects import PODS
from fabric_jobs.runtime.tasks import wait_for

_KIND_NAMES = frozenset(kind.name for kind in KINDS)
_PATIENCE_S = 5


class Catalogue:
    """A workload is listed under an entry: its namespace, and its uid or a pod group's name."""

    def __init__(
        self,
        client: KubeClient,
        namespaces: Collection[str],
        on_change: Callable[[str], None],
        on_pod: Callable[[], None],
    ) -> None:
        self.synced = asyncio.Event()
        self._namespaces = namespaces
        self._on_change, self._on_pod = on_change, on_pod
        self._controlled: dict[str, tuple[Kind, Object]] = {}
        self._pods: defaultdict[str, dict[str, Object]] = defaultdict(dict)
        # One watch for each kind, however many teams there are.
        mirror = partial(Mirror, client, trim=self._trim)
        self._of_pods = mirror(PODS, labels=f"!{INSTALLATION_LABEL}", on_change=self._pod_changed)
        self._of_kinds = {
            kind: mirror(kind.resource, on_change=partial(self._changed, kind), optional=True)
            for kind in KINDS
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as watches:
            for mirror in (self._of_pods, *self._of_kinds.values()):
                watches.create_task(mirror.run())
            await self._of_pods.synced.wait()
            # A kind whose API is broken must hold up no other.
            await asyncio.gather(*(wait_for(each.synced, _PATIENCE_S) for each in self._of_kinds.values()))
            self.synced.set()

    def blindness(self, kind: str) -> str | None:
        """Why what is known of this kind's workloads may be out of date."""
        for mirror in (self._of_pods, *(each for of, each in self._of_kinds.items() if of.name == kind)):
            if mirror.error or not mirror.synced.is_set():
                return str(mirror.error or "the executor is still listing the cluster")
        return None

    @property
    def entries(self) -> list[str]:
        """The oldest first."""
        firsts = {entry: next(iter(pods.values())) for entry, pods in self._pods.items()}
        firsts |= {entry: item for entry, (_, item) in self._controlled.items()}
        return sorted(firsts, key=lambda entry: _age(firsts[entry]))

    @property
    def all_pods(self) -> list[Object]:
        return [pod for pod in self._of_pods.items.values() if pod]

    def pods_of(self, entry: str) -> list[Object]:
        return sorted(self._pods.get(entry, {}).values(), key=_age)

    def workload(self, entry: str) -> Workload | None:
        pods = self.pods_of(entry)
        if entry in self._controlled:
            return Controlled(*self._controlled[entry], pods)
        own = [pod for pod in pods if not _parent_of(pod) and (marks.is_kept(pod) or marks.is_gated(pod))]
        return Pods(own) if own else None

    def _trim(self, item: Object) -> Object:
        return item if item["metadata"]["namespace"] in self._namespaces else {}

    def _changed(self, kind: Kind, before: Object | None, after: Object | None) -> None:
        if before:
            self._controlled.pop(_entry(before), None)
            self._on_change(_entry(before))
        # The Jobs of a JobSet or a RayJob are parts of that.
        if after and marks.controller_of(after).get("kind") not in _KIND_NAMES:
            self._controlled[_entry(after)] = kind, after
            self._on_change(_entry(after))

    def _pod_changed(self, before: Object | None, after: Object | None) -> None:
        if before:
            entry = entry_of(before)
            del self._pods[entry][before["metadata"]["uid"]]
            if not self._pods[entry]:
                del self._pods[entry]
            self._on_change(entry)
        if after:
            self._pods[entry_of(after)][after["metadata"]["uid"]] = after
            self._on_change(entry_of(after))
        if before or after:
            self._on_pod()


def _parent_of(pod: Object) -> str | None:
    owner = marks.controller_of(pod)
    if owner.get("apiVersion") == "apps/v1" and owner["kind"] == STATEFUL_SET.name:
        return str(owner["uid"])
    return marks.labels_of(pod).get(marks.WORKLOAD_LABEL) if owner else None


def entry_of(pod: Object) -> str:
    return _entry(pod, _parent_of(pod) or marks.group_of(pod))


def _entry(item: Object, name: str | None = None) -> str:
    return f"{item['metadata']['namespace']}/{name or item['metadata']['uid']}"


def _age(pod: Object) -> tuple[bool, str, int, str]:
    """Those that are a job's already come first. Within a second, `x-2` comes before `x-10`."""
    metadata = pod["metadata"]
    return not marks.is_kept(pod), metadata["creationTimestamp"], len(metadata["name"]), metadata["name"]
