"""One job against one pool at its best: what the pool lacks, and what the job could change."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fabric_jobs.capacity.fit import replicas_that_fit, unmet_labels
from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_jobs.capacity.topology import domain_of, is_spread, most_per_node
from fabric_jobs.preflight.requirements import Requirements
from fabric_jobs.preflight.survey import Kind
from fabric_schemas.claim import Claim, Topology
from fabric_schemas.config.pools import Level
from fabric_schemas.extended import HUGEPAGES
from fabric_schemas.units import GIB, MIB, format_cpu, format_gpu
from fabric_schemas.unmet import Unmet

_NEAR_MISS = 0.9


class Shortfall(NamedTuple):
    lack: str
    """Follows a pool's name."""
    change: str | None = None
    """To the job."""
    distance: float = 1
    """The part of what was asked that is missing."""
    constraint: str = ""


def distance(shortfalls: Sequence[Shortfall]) -> float:
    # One change is nearer than two, however small the two.
    return sum(1 + each.distance for each in shortfalls)


def of_kind(needs: Requirements, kind: Kind) -> list[Shortfall]:
    """What keeps a single replica off these nodes."""
    claim = needs.claim
    labels = min((unmet_labels(claim, node) for node in kind.members), key=len) if claim.node_labels else []
    found = [_shortfall(each, claim) for each in (*fit_by_shape(claim)[kind.idle.shape].unmet, *labels)]
    if objection := needs.image_objection(kind.idle.node):
        found.append(Shortfall(objection, "use an image that runs there"))
    return found


def room(needs: Requirements, kinds: Sequence[Kind], levels: Sequence[Level]) -> Counter[object]:
    """How many replicas fit in each domain that the job could stand in."""
    within = needs.topology.within if needs.topology and needs.replicas > 1 else None
    claim, counts = needs.claim.model_copy(update={"node_labels": ()}), Counter[object]()
    per_node = most_per_node(needs.as_spec())
    for kind in kinds:
        each = replicas_that_fit(claim, kind.idle, per_node)
        if not within and not needs.claim.node_labels:
            counts[()] += each * len(kind.members)
            continue
        for node in kind.members:
            domain = domain_of(node, within, levels) if within else ()
            if domain is not None and not unmet_labels(needs.claim, node):
                counts[domain] += each
    return counts


def of_gang(needs: Requirements, most: int, kinds: Sequence[Kind], levels: Sequence[Level]) -> Shortfall:
    within = needs.topology and needs.topology.within
    lack = f"holds at most {most} of the {needs.replicas} replicas" + (f" in one {within}" if within else "")
    if not most:
        return Shortfall(f"has no node in any {within}", "drop topology.within")
    change = f"set replicas to {most} or fewer" + (", or widen topology.within" if within else "")
    if is_spread(needs.as_spec()):
        lack += " (one on each node)"
        packed = room(needs._replace(topology=Topology(within=within)), kinds, levels)
        change += ", or drop topology.one_per_node" if max(packed.values()) >= needs.replicas else ""
    return Shortfall(lack, change, 1 - most / needs.replicas)


def _shortfall(unmet: Unmet, claim: Claim) -> Shortfall:
    need, have = unmet.need, unmet.have
    if not (isinstance(need, int) and isinstance(have, int)):
        change = _CHANGES.get(unmet.constraint)
        return Shortfall(unmet.message, change and change.format(have=have), constraint=unmet.constraint)
    if not have:
        unstated = unmet.constraint == "gpu_memory"
        lack = "does not state its GPUs' memory" if unstated else unmet.message
        return Shortfall(lack, "drop resources.gpu.memory" if unstated and not claim.slice_bytes else None, 3)
    key, write = _AMOUNTS.get(unmet.constraint) or (
        f"{unmet.constraint} in resources.extended",
        _size if unmet.constraint.startswith(HUGEPAGES) else str,
    )
    if unmet.constraint == "gpu_memory" and claim.slice_bytes == need:
        key = "resources.gpu.slice"
    change = f"set {key} to {write(have)} or less"
    if unmet.constraint == "gpu_memory" and have > _NEAR_MISS * need:
        change += " (a near miss: a GPU reports a little less than its nominal size)"
    return Shortfall(unmet.message, change, 1 - have / need)


def _size(size_bytes: int) -> str:
    """Rounded down, so that the advice is sure to fit."""
    if size_bytes < MIB:
        return f"{size_bytes}B"
    return f"{size_bytes // MIB}Mi" if size_bytes % GIB else f"{size_bytes // GIB}Gi"


_AMOUNTS = {
    "gpu": ("resources.gpu", format_gpu),
    "gpu_memory": ("resources.gpu.memory", _size),
    "cpu": ("resources.cpu", format_cpu),
    "memory": ("resources.memory", _size),
    "scratch": ("resources.scratch", _size),
}
_CHANGES = {
    "gpu_model": "add {have} to resources.gpu.models",
    "arch": "set runtime.arch to {have}",
    "cuda": "set runtime.cuda to {have} or less",
    "driver": "set runtime.driver to {have} or less",
    "taint": "add {have} to tolerations",
    "label": "change node_labels",
    "mig_profile": "change resources.gpu.mig",
    "mig_mode": "ask for a slice or a MIG profile",
    "nvlink": "drop resources.gpu.nvlink",
    "nics": "drop resources.gpu.nic",
    "nic": "drop resources.gpu.nic",
}
