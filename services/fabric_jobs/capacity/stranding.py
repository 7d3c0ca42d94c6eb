"""Idle GPUs that hardly any of the usual requests could use, and what is to blame."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.shape_fit import ShapeFit, fit_by_shape
from fabric_schemas.api.fleet import StrandedBy
from fabric_schemas.claim import WHOLE_GPU, Claim

USABLE_BY = 0.1
"""The share of the requests for such a node that must be able to use a GPU, or else it is stranded."""

_ANY_GPU_JOB = Claim(gpu_milli=WHOLE_GPU, cpu_milli=1, memory_bytes=1)


class Stranding:
    def __init__(self, typical: Sequence[tuple[Claim, float]]) -> None:
        self._typical = [(fit_by_shape(claim), share) for claim, share in typical]
        self._known: dict[Hashable, dict[int, StrandedBy]] = {}

    def of(self, node: NodeState) -> dict[int, StrandedBy]:
        """By device. A node on which nothing runs has stranded nothing."""
        if not node.holders and not node.outside:
            return {}
        if node.signature not in self._known:
            causes = {milli: self._cause(node, milli) for milli in set(node.free_gpu_milli) if milli > 0}
            self._known[node.signature] = {
                index: cause
                for index, milli in enumerate(node.free_gpu_milli)
                if (cause := causes.get(milli))
            }
        return self._known[node.signature]

    def _cause(self, node: NodeState, free_milli: int) -> StrandedBy | None:
        usual = [(fits, share) for fits, share in self._typical if not fits[node.shape].unmet]
        shares: dict[StrandedBy | None, float] = defaultdict(float)
        for fits, share in usual or [(fit_by_shape(_ANY_GPU_JOB), 1.0)]:
            shares[_obstacle(fits.claim, fits[node.shape], node, free_milli)] += share
        if shares[None] >= USABLE_BY * sum(shares.values()):
            return None
        return max((cause for cause in shares if cause), key=shares.__getitem__)


def _obstacle(claim: Claim, shape_fit: ShapeFit, node: NodeState, free_milli: int) -> StrandedBy | None:
    if free_milli * shape_fit.cards < shape_fit.least_milli:
        return "unfenced" if claim.is_slice and shape_fit.plain else "sliver"
    if node.widest_milli < shape_fit.least_milli:
        return "too_few"
    if claim.cpu_milli > node.free_cpu_milli:
        return "cpu"
    if claim.memory_bytes > node.free_memory_bytes:
        return "memory"
    return "scratch" if claim.scratch_bytes > max(0, node.free_scratch_bytes) else None
