"""Keeps a long job off a new machine that it would hold, at great cost, after the others had done with it."""

import math
from collections.abc import Callable, Sequence

from fabric_jobs.capacity.needs import Need
from fabric_jobs.capacity.offers import Offer
from fabric_jobs.state import State
from fabric_jobs.state.rent import is_wasteful, rent_alone, rent_micro
from fabric_schemas.records import Job


class Outlasting:
    """For one batch."""

    def __init__(self, state: State, on_sale: Sequence[Offer], need_of: Callable[[Job], Need]) -> None:
        self._supply, self._on_sale, self._need_of = state.machines.supply, on_sale, need_of
        self._rents_alone: dict[Need, float] = {}
        self._longest_ms = {
            name: max(state.jobs[job].spec.timeout_ms for job in each.kept_for)
            for name, each in state.machines.live.items()
            if each.kept_for
        }
        """By machine, the longest timeout of the jobs that are planned on it."""

    def note(self, machine: str, job: Job) -> None:
        self._longest_ms[machine] = max(self._longest_ms.get(machine, 0), job.spec.timeout_ms)

    def may_join(self, machine: str, offer: Offer, job: Job) -> bool:
        """A machine that no job is planned on is coming anyway."""
        return machine not in self._longest_ms or not self._would_waste(
            offer, [job], self._longest_ms[machine]
        )

    def better_apart(self, offer: Offer, jobs: Sequence[Job]) -> list[Job]:
        """Of the jobs that one machine would hold, those that are cheaper on machines of their own."""
        jobs = sorted(jobs, key=lambda job: -job.spec.timeout_ms)
        groups = ((jobs[:count], jobs[count].spec.timeout_ms) for count in range(1, len(jobs)))
        return next((group for group, others_ms in groups if self._would_waste(offer, group, others_ms)), [])

    def _would_waste(self, offer: Offer, longest_first: Sequence[Job], others_ms: int) -> bool:
        longer_ms = longest_first[0].spec.timeout_ms - others_ms
        return longer_ms > 0 and is_wasteful(
            rent_micro(offer.cost, longer_ms), sum(map(self._rent_alone, longest_first))
        )

    def _rent_alone(self, job: Job) -> float:
        need = self._need_of(job)
        if need not in self._rents_alone:
            offers = (each for each in self._on_sale if each in need.per_machine)
            rents = (rent_alone(self._supply, each, job.spec.timeout_ms) for each in offers)
            self._rents_alone[need] = min(rents, default=math.inf)
        return self._rents_alone[need]
