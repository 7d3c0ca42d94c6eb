"""The mix of GPU requests seen so far, which tells placement what free capacity is good for."""

from collections.abc import Hashable

from fabric_schemas.claim import Claim

TYPICAL_CLAIMS = 64
_REVIEW_EVERY = 2048
_KEPT_AT_REVIEW = 0.8
_REMEMBERED_CLAIMS = 512
_SIGNIFICANT_BITS = 5


class Mix:
    def __init__(self) -> None:
        self.typical: tuple[tuple[Claim, float], ...] = ()
        """The commonest claims and their shares. It changes seldom, so its uses can be cached."""
        self.counts: dict[Hashable, tuple[Claim, float]] = {}
        self.jobs = 0
        self.review_at = 1

    def add(self, claim: Claim, replicas: int) -> None:
        kind = kind_of(claim)
        example, count = self.counts.get(kind, (claim, 0))
        self.counts[kind] = example, count + replicas
        self.jobs += 1
        if self.jobs >= self.review_at:
            self._review()

    def _review(self) -> None:
        ranked = sorted(self.counts.items(), key=lambda item: -item[1][1])
        top = [counted for _, counted in ranked[:TYPICAL_CLAIMS]]
        total = sum(count for _, count in top)
        self.typical = tuple((claim, count / total) for claim, count in top)
        self.review_at = self.jobs + min(self.jobs, _REVIEW_EVERY)
        if self.jobs >= _REVIEW_EVERY:
            self.counts = {
                kind: (claim, count * _KEPT_AT_REVIEW) for kind, (claim, count) in ranked[:_REMEMBERED_CLAIMS]
            }


def kind_of(claim: Claim) -> Hashable:
    """Claims that differ by a few percent count as one."""
    sizes = claim.cpu_milli, claim.memory_bytes, claim.slice_bytes, claim.gpu_memory_bytes
    return claim.gpu_milli, claim.gpu_models, claim.mig_profile, claim.tolerations, *map(_coarse, sizes)


def _coarse(amount: int) -> int:
    dropped = max(0, amount.bit_length() - _SIGNIFICANT_BITS)
    return amount >> dropped << dropped
