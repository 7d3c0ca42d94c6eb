"""Room for a gang of unlike replicas: each claim's part is searched for in turn, the main one first."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.capacity.topology import Domain, domain_of
from fabric_schemas.claim import Claim, Slot, Topology
from fabric_schemas.spec import JobSpec

_ON_TRIAL = "a part on trial"


class Search(Protocol):
    """Finds room for like replicas."""

    def __call__(self, spec: JobSpec, *, barred: Container[str]) -> tuple[Slot, ...] | None: ...


class Attempt(NamedTuple):
    rooms: dict[Claim, tuple[Slot, ...]]
    lacking: JobSpec | None
    """The first part that found none beside those."""
    barred: "Barred"


@dataclass
class Barred:
    """The nodes that the parts so far leave closed to the next."""

    ledger: Ledger
    given: Container[str]
    within: str | None
    is_spread: bool
    used: set[str] = field(default_factory=set)
    home: Domain | None = None
    tried: frozenset[Domain | None] = frozenset()

    def __contains__(self, name: object) -> bool:
        if name in self.used:
            return self.is_spread  # `given` has let it pass, and must not see what is on trial
        if name in self.given:
            return True
        if self.within is None:
            return False
        domain = self.domain(str(name))
        return domain != self.home if self.home else domain is None or domain in self.tried

    def domain(self, name: str) -> Domain | None:
        return domain_of(self.ledger.nodes[name], self.within, self.ledger.levels) if self.within else None


def room_for_roles(
    ledger: Ledger, spec: JobSpec, search: Search, barred: Container[str]
) -> tuple[Slot, ...] | None:
    """In the order of the roles. The main part keeps its tightest room in a domain, so this may miss some."""
    tried: frozenset[Domain | None] = frozenset()
    while True:
        with attempt(ledger, spec, search, barred, tried) as (rooms, lacking, closed):
            if lacking is None:
                return _in_order(spec, rooms)
        if closed.home is None:
            return None
        tried |= {closed.home}


@contextmanager
def attempt(
    ledger: Ledger,
    spec: JobSpec,
    search: Search,
    barred: Container[str],
    tried: frozenset[Domain | None] = frozenset(),
) -> Iterator[Attempt]:
    """Until the block ends, the ledger holds the parts that found room."""
    topology, rooms = spec.topology or Topology(), dict[Claim, tuple[Slot, ...]]()
    closed = Barred(ledger, barred, topology.within, topology.one_per_node, tried=tried)
    try:
        for part in spec.parts():
            if (room := search(part, barred=closed)) is None:
                yield Attempt(rooms, part, closed)
                return
            ledger.hold(f"{_ON_TRIAL} {len(rooms)}", part.claim, room)
            rooms[part.claim], closed.home = room, closed.domain(room[0].node)
            closed.used.update(slot.node for slot in room)
        yield Attempt(rooms, None, closed)
    finally:
        for number in range(len(rooms)):
            ledger.release(f"{_ON_TRIAL} {number}")


def _in_order(spec: JobSpec, rooms: dict[Claim, tuple[Slot, ...]]) -> tuple[Slot, ...]:
    left = {claim: iter(room) for claim, room in rooms.items()}
    return tuple(
        next(left[claim]) if claim == spec.claim else next(left[claim]).model_copy(update={"claim": claim})
        for claim in spec.claims
    )
