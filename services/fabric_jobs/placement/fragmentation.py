"""The fragmentation score: how much of a node's free GPUs the jobs that are likely to come could use.

This is fragmentation gradient descent (Weng et al., ATC 2023), with one more term. That paper counts a GPU as
lost once the CPU beside it is too little for one more job. Here it also starts to count for less once the
CPU, memory or scratch beside it is too little to put all of the node's free GPUs to work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fabric_jobs.capacity.node_state import Shape
from fabric_jobs.capacity.shape_fit import fit_by_shape
from fabric_schemas.claim import WHOLE_GPU, Claim

_FED_WEIGHT = 1 / 32
"""The part of a GPU's score that depends on there being enough beside it for all of the node's GPUs.

It is small, to settle near ties. More would gather the spare CPU into holes that jobs without GPUs then fill.
"""
_SIZE_DISCOUNT = 0.5
"""A claim counts as its share over its GPUs to this power, so that the largest do not outweigh the rest."""


class Free(NamedTuple):
    shape: Shape
    cpu_milli: int
    memory_bytes: int
    scratch_bytes: int
    gpu_milli: tuple[int, ...]


class FragmentationScorer:
    """Scores by one mix of claims, many nodes at a time."""

    def __init__(self, typical: Sequence[tuple[Claim, float]]) -> None:
        self._fits = [fit_by_shape(claim) for claim, _ in typical]
        self._shares = [share for _, share in typical]
        sizes = [(claim.cpu_milli, claim.memory_bytes, claim.scratch_bytes) for claim, _ in typical]
        self._sizes = np.array(sizes, dtype=float).reshape(-1, 3).T
        self._row_of: dict[Shape, int] = {}
        self._by_shape = np.empty((0, 3, len(typical)))

    def usable_milli(self, states: Sequence[Free]) -> list[float]:
        rows = [self._row(state.shape) for state in states]
        per_card, need, weight = self._by_shape[rows].transpose(1, 0, 2)
        width = max(len(state.gpu_milli) for state in states)
        padded = [state.gpu_milli + (0,) * (width - len(state.gpu_milli)) for state in states]
        cards = np.array(padded, dtype=float).reshape(len(states), 1, width)
        beside = np.array([state[1:4] for state in states], dtype=float)

        # From here on, arrays have a row for each state and a column for each typical claim.
        usable = (cards @ (cards.transpose(0, 2, 1) >= per_card[:, None, :]))[:, 0, :]
        replicas = np.full_like(usable, np.inf)
        for have, each in zip(beside.T, self._sizes, strict=True):
            np.minimum(replicas, have[:, None] / np.maximum(each, 1), out=replicas, where=each > 0)
        usable *= (usable >= need) & (replicas >= 1)
        fed = np.minimum(usable, np.maximum(replicas, 0) * need)
        scores = ((1 - _FED_WEIGHT) * usable + _FED_WEIGHT * fed) * weight
        return list(scores.sum(axis=1).tolist())

    def _row(self, shape: Shape) -> int:
        if shape not in self._row_of:
            columns = []
            for by_shape, share in zip(self._fits, self._shares, strict=True):
                shape_fit = by_shape[shape]
                if shape_fit.unmet:
                    columns.append((WHOLE_GPU, WHOLE_GPU, 0.0))
                else:
                    weight = share / (shape_fit.least_milli / WHOLE_GPU) ** _SIZE_DISCOUNT
                    columns.append((shape_fit.least_milli // shape_fit.cards, shape_fit.least_milli, weight))
            self._row_of[shape] = len(self._by_shape)
            self._by_shape = np.concatenate([self._by_shape, np.array(columns).reshape(-1, 3).T[None]])
        return self._row_of[shape]
