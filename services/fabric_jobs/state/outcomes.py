"""What became of the latest machines of each offer: the evidence for buying more, or no more."""

from collections.abc import Iterator
from typing import NamedTuple

from fabric_jobs.capacity.offers import OfferKey
from fabric_schemas.claim import Claim
from fabric_schemas.node import Node
from fabric_schemas.spec import JobSpec

KEPT_PER_OFFER = 4
"""Of those that joined, and as many again of those that failed."""

Ask = tuple[Claim, str | None]
"""A claim, and the level within which its gang must stand."""


class Outcome(NamedTuple):
    machine: str
    key: OfferKey
    requested_ms: int
    node: Node | None = None
    """As it joined, with the room that it had for jobs. None if the machine failed."""
    fault: str = ""
    joined_ms: int | None = None
    turned_away: tuple[Ask, ...] = ()
    """What it was kept for, and was not given in time."""
    has_run: bool = False


class Outcomes:
    def __init__(self) -> None:
        self._by_offer: dict[OfferKey, dict[str, Outcome]] = {}
        self.resumed_ms: dict[str, int] = {}
        """By pool. Machines that were requested before then say nothing of those to come."""

    def __iter__(self) -> Iterator[Outcome]:
        return (each for outcomes in self._by_offer.values() for each in outcomes.values())

    def of(self, key: OfferKey, machine: str) -> Outcome | None:
        return self._by_offer.get(key, {}).get(machine)

    def record(self, outcome: Outcome) -> None:
        if outcome.requested_ms < self.resumed_ms.get(outcome.key.pool, 0):
            return
        kept = self._by_offer.setdefault(outcome.key, {})
        kept[outcome.machine] = outcome
        alike = [each for each in kept.values() if (each.node is None) == (outcome.node is None)]
        if len(alike) > KEPT_PER_OFFER:
            del kept[min(alike, key=lambda each: each.requested_ms).machine]

    def forget(self, key: OfferKey, machine: str) -> None:
        self._by_offer.get(key, {}).pop(machine, None)

    def start_afresh(self, pool: str, now_ms: int) -> None:
        self._by_offer = {key: each for key, each in self._by_offer.items() if key.pool != pool}
        self.resumed_ms[pool] = now_ms


def ask_of(spec: JobSpec) -> Ask:
    return spec.claim, spec.topology.within if spec.topology and spec.replicas > 1 else None
