"""Reservations: when a blocked job's room will be free at the latest, and who may use it until then."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Set
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from fabric_jobs.capacity.fit import is_eligible, replicas_that_fit, slots_on
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.search import ReplicaCounter, room_in
from fabric_jobs.capacity.shape_fit import FitByShape, fit_by_shape
from fabric_jobs.capacity.topology import Domain, Offer, domain_of, most_per_node
from fabric_jobs.policy.entitlements import Entitlements, Shortfall
from fabric_jobs.state import State
from fabric_jobs.state.usage import Holding, amount_of, waiting_since_ms
from fabric_schemas.claim import WHOLE_GPU, Slot
from fabric_schemas.events.policy import Reserved
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec

_END = attrgetter("ends_ms", "job")
_NODE = attrgetter("node")


class Opening(NamedTuple):
    slots: tuple[Slot, ...]
    start_ms: int
    after: str | None
    """The last job that must end."""


class Calendar:
    """Reservations by node. A node has at most one."""

    def __init__(self, state: State, as_of_ms: int) -> None:
        """Runs' ends are predicted as of one time, so that no gap opens between cycles unnoticed."""
        self._state, self._as_of_ms = state, as_of_ms
        self.reservations: dict[str, Reserved] = {}
        self.bookings: dict[str, Reserved] = {}
        self._replicas: dict[str, Counter[str]] = {}
        """By job and node."""
        self._likely_ms: dict[str, int] = {}

    def add(self, reservation: Reserved) -> None:
        nodes = self._replicas[reservation.job] = Counter(map(_NODE, reservation.slots))
        self.reservations[reservation.job] = reservation
        self.bookings.update(dict.fromkeys(nodes, reservation))

    def on(self, slots: Iterable[Slot]) -> Iterator[Reserved]:
        return filter(None, map(self.bookings.get, map(_NODE, slots)))

    def outstayed(self, job: str, latest_end_ms: int, guessed_end_ms: int) -> tuple[str, ...]:
        """The other jobs whose room a run would hold too long, both by its timeout and by a guess."""
        return tuple(
            other
            for other, each in self.reservations.items()
            if other != job
            and latest_end_ms > each.start_ms
            and (guessed_end_ms > each.start_ms or guessed_end_ms > self._open_until_ms(each))
        )

    def _open_until_ms(self, reservation: Reserved) -> int:
        """To guesses. They stop once the job has waited long enough, which bounds the harm of wrong ones."""
        state, job, as_of_ms = self._state, reservation.job, self._as_of_ms
        if as_of_ms - waiting_since_ms(state.jobs[job]) >= state.config.policy.learnt.guess_for_ms:
            return as_of_ms
        if job not in self._likely_ms:
            held = _holdings_on(state, reservation.slots)
            awaited = (each for each in held if each.ends_ms <= reservation.start_ms)
            self._likely_ms[job] = max((each.likely_end_ms(as_of_ms) for each in awaited), default=as_of_ms)
        return self._likely_ms[job]

    def closed_to(self, spec: JobSpec, outstayed: tuple[str, ...], also: frozenset[str]) -> Container[str]:
        """The nodes on which the job would delay one of those reservations, and the others given."""
        if spec.claim.gpu_milli and all(map(self._takes_whole_nodes, outstayed)):
            return also.union(*(self._replicas[job] for job in outstayed))
        return _Closed(partial(self._would_delay, spec, outstayed), also) if outstayed else also

    def _takes_whole_nodes(self, job: str) -> bool:
        state = self._state
        cards = state.jobs[job].spec.claim.gpu_milli // WHOLE_GPU
        return all(len(shape.node.gpus) <= cards for shape in state.ledger.shelves)

    def _would_delay(self, spec: JobSpec, outstayed: tuple[str, ...], name: str) -> bool:
        booking = self.bookings.get(name)
        if booking is None or booking.job not in outstayed:
            return False
        state, claim, replicas = self._state, spec.claim, self._replicas[booking.job][name]
        node, theirs = state.ledger.nodes[name], state.jobs[booking.job].spec.claim
        if claim.gpu_milli + theirs.gpu_milli * replicas > len(node.free_gpu_milli) * WHOLE_GPU:
            return True
        ended = {job for job in node.holders if state.usage.holdings[job].ends_ms <= booking.start_ms}
        then = node_without(state, node, ended).copy()
        shape_fit = fit_by_shape(claim)[node.shape]
        taken = (
            list(islice(slots_on(claim, shape_fit, node), most_per_node(spec))) if not shape_fit.unmet else []
        )
        for slot in taken:
            then.take(claim, slot)
        return not taken or replicas_that_fit(theirs, then, replicas) < replicas


@dataclass(slots=True)
class _Closed:
    test: Callable[[str], bool]
    also: Container[str]

    def __contains__(self, name: object) -> bool:
        return name in self.also or self.test(str(name))


_idle_twins: WeakKeyDictionary[NodeState, NodeState] = WeakKeyDictionary()


def node_without(state: State, node: NodeState, ended: set[str]) -> NodeState:
    """It may be shared: copy it to change it."""
    is_idle = ended.issuperset(node.holders)
    if is_idle and (known := _idle_twins.get(node)):
        return known
    then = node.copy()
    for job in ended.intersection(node.holders):
        for slot in node.holders[job]:
            then.take(state.ledger.holdings[job][0], slot, -1)
    if is_idle:
        _idle_twins[node] = then
    return then


def first_opening(
    state: State, job: Job, pools: Container[str], barred: Set[str], now_ms: int
) -> Opening | None:
    """The earliest room that timeouts promise, if nothing else were started."""
    ledger, spec = state.ledger, job.spec
    claim, fits = spec.claim, fit_by_shape(spec.claim)
    within = spec.topology.within if spec.topology else None
    domains: dict[Domain | None, dict[str, Offer]] = defaultdict(dict)
    totals: dict[Domain | None, int] = defaultdict(int)
    counter, replicas = ReplicaCounter(fits, most_per_node(spec)), spec.replicas

    def room_with(node: NodeState, at_ms: int) -> tuple[Slot, ...] | None:
        if node.node.pool not in pools or not is_eligible(claim, fits[node.shape], node):
            return None
        if node.refusal(spec, job.id, at_ms):
            return None
        domain = domain_of(node, within, ledger.levels) if within else None
        offers, count = domains[domain], counter.count(node)
        totals[domain] += count - (offers[node.name][1] if node.name in offers else 0)
        offers[node.name] = node, count
        if totals[domain] < replicas:
            return None
        return room_in((each for each in offers.values() if each[1]), counter, spec, ledger.levels)

    free_now = (
        name
        for shape in sorted(ledger.shelves, key=attrgetter("order"))
        for width, names in sorted(ledger.shelves[shape].items())
        if width >= fits[shape].least_milli
        for name in names
        if name not in barred
    )
    for name in free_now:
        if slots := room_with(ledger.nodes[name], now_ms):
            return Opening(slots, now_ms, None)

    def planned_end_ms(holding: Holding) -> int:
        """A run that came in on a guess is taken at its word, so that its node stays in the reservation."""
        return holding.likely_end_ms(now_ms) if holding.predicted else holding.ends_ms

    ended: set[str] = set()
    for end_ms, node in _as_they_free(state, planned_end_ms, fits, barred, ended):
        if slots := room_with(node_without(state, node, ended), end_ms):
            awaited = (each for each in _holdings_on(state, slots) if each.job in ended)
            if last := max(awaited, key=_END, default=None):
                return Opening(slots, max(now_ms, last.ends_ms), last.job)
            return Opening(slots, end_ms, None)
    return None


def _holdings_on(state: State, slots: Iterable[Slot]) -> Iterator[Holding]:
    jobs = set[str]().union(*map(state.ledger.holders_of, map(_NODE, slots)))
    return map(state.usage.holdings.__getitem__, jobs)


def _as_they_free(
    state: State, end_ms_of: Callable[[Holding], int], fits: FitByShape, barred: Set[str], ended: set[str]
) -> Iterator[tuple[int, NodeState]]:
    """The end of each holding in turn, with each of its nodes that has enough GPU from then on.

    It keeps in `ended` the jobs that have ended by that time.
    """
    nodes, rooms = state.ledger.nodes, state.ledger.holdings
    lacking: dict[str, int] = {}
    ending = sorted((each for each in state.usage.holdings.values() if not each.is_endless), key=end_ms_of)
    for end_ms, together in groupby(ending, end_ms_of):
        ended.update(jobs := sorted(each.job for each in together))
        for slot in chain.from_iterable(rooms[job][1] for job in jobs):
            name = slot.node
            if name not in lacking:
                if name in barred or name not in nodes:
                    continue
                lacking[name] = fits[nodes[name].shape].least_milli - sum(nodes[name].free_gpu_milli)
            lacking[name] -= len(slot.devices) * slot.device_milli
            if lacking[name] <= 0:
                yield end_ms, nodes[name]


class Relief(NamedTuple):
    """When timeouts promise the end of a shortage of quota."""

    shortfall: Shortfall
    start_ms: int
    jobs: list[str]
    """Those that must end, in order."""
    spare: int


def first_relief(entitlements: Entitlements, team: str, shortfall: Shortfall) -> Relief | None:
    lacking, jobs = shortfall.amount, []
    for holding in sorted(entitlements.holdings_in(shortfall.scope, shortfall.resource, team), key=_END):
        if holding.is_endless:
            break
        lacking -= amount_of(holding.amounts, shortfall.resource)
        jobs.append(holding.job)
        if lacking <= 0:
            return Relief(shortfall, holding.ends_ms, jobs, -lacking)
    return None
