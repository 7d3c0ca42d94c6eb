"""Reservations: when a blocked job's room will be free at the latest, and who may use it until then."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from fabric_jobs.capacity.fit import is_eligible, replicas_that_fit, slots_on
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.search import room_among
from fabric_jobs.capacity.terms import terms_of
from fabric_jobs.capacity.topology import Domain, domain_of, most_per_node
from fabric_jobs.policy.entitlements import Shortfall
from fabric_jobs.state import State
from fabric_jobs.state.usage import Holding, amount_of
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot
from fabric_schemas.events.policy import Reserved
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec

_END = attrgetter("ends_ms", "job")


class Opening(NamedTuple):
    slots: tuple[Slot, ...]
    start_ms: int
    after: str | None
    """The last job that must end."""


class Booking(NamedTuple):
    """A reservation's part on one node."""

    job: str
    claim: Claim
    replicas: int
    start_ms: int


class Barred:
    """The nodes that any of several containers has."""

    def __init__(self, *parts: Container[str]) -> None:
        self._parts = [part for part in parts if part]

    def __contains__(self, node: object) -> bool:
        return any(node in part for part in self._parts)


class Calendar:
    """Reservations by node. A node has at most one."""

    def __init__(self, state: State, reservations: Iterable[Reserved] = ()) -> None:
        self._state = state
        self.bookings: dict[str, Booking] = {}
        for reservation in reservations:
            self.add(reservation)

    def add(self, reservation: Reserved) -> None:
        claim = self._state.jobs[reservation.job].spec.claim
        job, start_ms = reservation.job, reservation.start_ms
        for slot in reservation.slots:
            before = self.bookings.get(slot.node)
            self.bookings[slot.node] = Booking(
                job, claim, before.replicas + 1 if before and before.job == job else 1, start_ms
            )

    def closed_to(self, job: str, spec: JobSpec, now_ms: int) -> Container[str]:
        """The nodes on which the job would delay a reservation."""
        return _Delaying(self._state, self.bookings, job, spec, now_ms) if self.bookings else ()


@dataclass(slots=True)
class _Delaying:
    state: State
    bookings: dict[str, Booking]
    job: str
    spec: JobSpec
    now_ms: int

    def __contains__(self, name: object) -> bool:
        booking, spec = self.bookings.get(str(name)), self.spec
        if booking is None or booking.job == self.job or self.now_ms + spec.timeout_ms <= booking.start_ms:
            return False
        node, claim = self.state.ledger.nodes[str(name)], spec.claim
        both_milli = claim.gpu_milli + booking.claim.gpu_milli * booking.replicas
        if both_milli > len(node.free_gpu_milli) * WHOLE_GPU:
            return True
        then, terms = node_at(self.state, node, booking.start_ms), terms_of(claim)[node.shape]
        taken = list(islice(slots_on(claim, terms, node), most_per_node(spec))) if not terms.unmet else []
        for slot in taken:
            then.take(claim, slot)
        return not taken or replicas_that_fit(booking.claim, then, booking.replicas) < booking.replicas


def node_at(state: State, node: NodeState, time_ms: int) -> NodeState:
    """The node once every run that must have ended by then has."""
    then, ends = node.copy(), state.usage.holdings
    for job, slots in node.holders.items():
        if ends[job].ends_ms <= time_ms:
            for slot in slots:
                then.take(state.ledger.holdings[job][0], slot, -1)
    return then


def first_opening(
    state: State, job: Job, pools: Container[str], barred: Container[str], now_ms: int
) -> Opening | None:
    """The earliest room that timeouts promise, if nothing else were started."""
    ledger, spec = state.ledger, job.spec
    claim, terms = spec.claim, terms_of(spec.claim)
    within = spec.topology.within if spec.topology else None
    domains: dict[Domain | None, dict[str, NodeState]] = {}
    counts: dict[str, int] = {}
    totals: Counter[Domain | None] = Counter()

    def room_with(node: NodeState, at_ms: int) -> tuple[Slot, ...] | None:
        if (
            node.node.pool not in pools
            or node.name in barred
            or not is_eligible(claim, terms[node.shape], node)
        ):
            return None
        if node.refusal(spec, job.id, at_ms):
            return None
        domain = domain_of(node, within, ledger.levels) if within else None
        count = replicas_that_fit(claim, node, most_per_node(spec))
        totals[domain] += count - counts.get(node.name, 0)
        counts[node.name] = count
        domains.setdefault(domain, {})[node.name] = node
        return (
            room_among(domains[domain].values(), spec, ledger.levels)
            if totals[domain] >= spec.replicas
            else None
        )

    free_now = (
        name
        for shape in sorted(ledger.shelves, key=attrgetter("order"))
        for width, names in sorted(ledger.shelves[shape].items())
        if width >= terms[shape].least_milli
        for name in names
    )
    for name in free_now:
        if slots := room_with(ledger.nodes[name], now_ms):
            return Opening(slots, now_ms, None)
    for holding, node in _as_they_free(state, lambda node: terms[node.shape].least_milli):
        if slots := room_with(node_at(state, node, holding.ends_ms), holding.ends_ms):
            return Opening(slots, max(now_ms, holding.ends_ms), holding.job)
    return None


def _as_they_free(
    state: State, least_milli: Callable[[NodeState], int]
) -> Iterator[tuple[Holding, NodeState]]:
    """Each holding in order of its end, with each of its nodes that has enough GPU from then on."""
    nodes, rooms = state.ledger.nodes, state.ledger.holdings
    lacking: dict[str, int] = {}
    for holding in sorted(state.usage.holdings.values(), key=_END):
        for slot in rooms[holding.job][1]:
            name = slot.node
            if name not in lacking:
                if name not in nodes:
                    continue
                lacking[name] = least_milli(nodes[name]) - sum(nodes[name].free_gpu_milli)
            lacking[name] -= len(slot.devices) * slot.device_milli
            if lacking[name] <= 0:
                yield holding, nodes[name]


class Relief(NamedTuple):
    """When timeouts promise the end of a shortage of quota."""

    start_ms: int
    jobs: list[str]
    """Those that must end, in order."""
    spare: int


def first_relief(state: State, shortfall: Shortfall) -> Relief | None:
    lacking, jobs = shortfall.amount, []
    holdings = (holding for team in shortfall.teams for holding in state.usage.of(team).holdings.values())
    for holding in sorted(filter(shortfall.counts, holdings), key=_END):
        if amount := amount_of(holding.amounts, shortfall.resource):
            lacking -= amount
            jobs.append(holding.job)
        if lacking <= 0:
            return Relief(holding.ends_ms, jobs, -lacking)
    return None
