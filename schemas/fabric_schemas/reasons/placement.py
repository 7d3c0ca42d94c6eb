"""Why a job fits nowhere, what it is told about its slice, and why a node gives up its runs."""

from typing import Literal

from pydantic import Field

from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.model import Model
from fabric_schemas.reasons.base import Reason
from fabric_schemas.units import format_bytes, format_gpu
from fabric_schemas.unmet import Unmet


class Refusals(Model):
    """The nodes whose first unmet constraint is the same."""

    nodes: int
    unmet: Unmet
    """Of one of them."""


class _Tally(Reason):
    layer = "placement"
    nodes: int
    fitting: int = 0
    """Nodes with room for at least one replica."""
    tally: tuple[Refusals, ...] = ()
    # Left out when false, so that a stored reason without it reads back as it was written.
    one_per_node: bool = Field(default=False, exclude_if=lambda spread: not spread)
    role: str | None = Field(default=None, exclude_if=lambda role: role is None)
    """Of unlike replicas, the first that lacks room."""

    @property
    def _spread(self) -> str:
        return " (one on each node)" if self.one_per_node else ""

    @property
    def _count(self) -> str:
        if not self.nodes:
            return "the fleet has no nodes"
        lines = ", ".join(line.unmet.said_of(line.nodes) for line in self.tally)
        fit = "node fits" if self.nodes == 1 else "nodes fit"
        whom = f" its role {self.role}" if self.role else ""
        return f"{self.fitting} of {self.nodes} {fit}{whom}" + (f": {lines}" if lines else "")


class NoRoom(_Tally):
    """Nodes that are up could hold the job, once other work has ended."""

    code = "no_room"
    replicas: int = 1
    replicas_that_fit: int = 0
    """In the best domain, if the job must stand in one."""
    within: str | None = None
    free_gpu_milli: int = 0
    """Set when the nodes have enough between them, but none has by itself."""
    most_on_a_node_milli: int = 0
    outside_pods: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        parts = [self._count]
        if self.replicas > 1:
            where = f" in one {self.within}" if self.within else ""
            replicas = f"{self.replicas_that_fit} of its {self.replicas} replicas{self._spread}"
            parts.append(f"there is room{where} for {replicas}")
        if self.role and self.replicas_that_fit >= self.replicas:
            parts.append("its topology keeps that room apart from its other roles")
        if self.free_gpu_milli:
            free = "GPU is" if self.free_gpu_milli <= WHOLE_GPU else "GPUs are"
            place = "card" if 0 < self.most_on_a_node_milli < WHOLE_GPU else "node"
            most = format_gpu(self.most_on_a_node_milli)
            parts.append(
                f"{format_gpu(self.free_gpu_milli)} {free} free, but no {place} has more than {most}"
            )
        if self.outside_pods:
            parts.append(f"pods that Fabric did not start are in the way ({', '.join(self.outside_pods)})")
        return "; ".join(parts)


class NodesUnavailable(_Tally):
    """No job's end would make room: the nodes that could hold it are down, cordoned, faulty or gone."""

    code = "nodes_unavailable"
    replicas: int = 1
    within: str | None = None

    @property
    def message(self) -> str:
        where = f" in one {self.within}" if self.within else ""
        what = f"its {self.replicas} replicas{self._spread}{where}" if self.replicas > 1 else "it"
        return f"{self._count}; no job's end would make room for {what}, so an operator may be needed"


class RoomLost(Reason):
    code = "room_lost"
    layer = "placement"

    @property
    def message(self) -> str:
        return "the room that it was admitted to was lost before it could start, so it is queued again"


class SliceGranted(Reason):
    """A note on what a run was given for the part of a GPU that it asked for, and what holds it to that."""

    code = "slice"
    layer = "placement"
    node: str
    fence: Literal["probed", "mig", "whole", "none", "lapsed"]
    asked_milli: int
    granted_milli: int
    granted_bytes: int
    metered_milli: int
    mig_profile: str | None = None

    @property
    def message(self) -> str:
        if self.fence == "none":
            return (
                f"its slice of {format_gpu(self.asked_milli)} is not enforced, since {self.node} has no "
                f"verified fence: it has a whole GPU to itself, metered as {format_gpu(self.metered_milli)}"
            )
        size = f" ({format_bytes(self.granted_bytes)})" if self.granted_bytes else ""
        rounded = f", rounded up from {format_gpu(self.asked_milli)}"
        enforced = {
            "probed": "enforced by a fence that has been probed",
            "mig": f"enforced in hardware as MIG instance {self.mig_profile}",
            "whole": "which it has to itself",
            "lapsed": f"no longer known to be enforced, since the evidence for {self.node} has lapsed",
        }
        return (
            f"its slice is {format_gpu(self.granted_milli)} of a GPU{size}"
            f"{rounded if self.granted_milli > self.asked_milli else ''}, {enforced[self.fence]}"
        )


class NodeDrained(Reason):
    code = "node_drained"
    layer = "placement"
    node: str
    note: str = ""

    @property
    def message(self) -> str:
        return f"node {self.node} is being drained" + (f" ({self.note})" if self.note else "")


class DeviceUnhealthy(Reason):
    code = "device_unhealthy"
    layer = "placement"
    node: str
    device: int

    @property
    def message(self) -> str:
        return f"GPU {self.device} of node {self.node} is unhealthy"
