"""One batch of demand, turned into machines: those on their way, then the cheapest that may be bought."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from fabric_jobs.capacity.needs import Bin, Need
from fabric_jobs.capacity.offers import Offer
from fabric_jobs.capacity.topology import is_spread
from fabric_jobs.provisioner.caution import Caution
from fabric_jobs.provisioner.outlasting import Outlasting
from fabric_jobs.provisioner.packing import cheapest
from fabric_jobs.provisioner.progress import machines_of, misfit, missing_replicas
from fabric_jobs.state import State
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.purchases import holds_work, is_promised
from fabric_schemas.config.pools import HOST
from fabric_schemas.events import Event
from fabric_schemas.events.machines import MachineRequested, MachineRetiring, MachinesAssigned
from fabric_schemas.reasons import Reason
from fabric_schemas.records import Job

MOST_JOBS_PACKED_TOGETHER = 100


@dataclass(slots=True)
class _Purchase:
    name: str
    offer: Offer
    jobs: dict[str, None] = field(default_factory=dict)
    group: str | None = None


class Choice:
    """Decisions pile up in it, and `events` gives them all."""

    def __init__(self, state: State, now_ms: int) -> None:
        self._state, self._now_ms = state, now_ms
        machines = state.machines
        self.budget = machines.budget()
        self.caution = Caution(state, now_ms)
        self.on_sale = [
            offer
            for offer in sorted(machines.supply.offers.values(), key=self.caution.strikes_against)
            if offer.is_on_sale(now_ms) and not machines.setback(offer.key, now_ms)
        ]
        self.retired: dict[str, MachineRetiring] = {}
        self._needs: dict[Hashable, Need] = {}
        self._purchases: dict[str, _Purchase] = {}
        self._plans: dict[str, list[str]] = {}
        self._unaffordable: set[Need] = set()
        self._without_ride: set[Need] = set()
        self._hopeless_gangs: set[Need] = set()
        self._outlasting = Outlasting(state, self.on_sale, self.need_of)
        self._coming = {
            each.name: planned
            for each in machines.live.values()
            if each.ready_ms is None and not each.is_leaving and (planned := self._bin_of(each))
        }
        self.idle = {
            each.name: each
            for each in machines.live.values()
            if each.ready_ms is not None
            and not (each.is_leaving or is_promised(state, each) or holds_work(state, each))
        }

    def need_of(self, job: Job) -> Need:
        spec, pools = job.spec, job.admission.pools if job.admission else ()
        key = (
            spec.claim,
            spec.image,
            spec.replicas,
            spec.topology,
            spec.timeout_ms,
            spec.preemptible,
            spec.pools,
        )
        if (key, pools) not in self._needs:
            need = self._state.machines.supply.need_of(spec, self._now_ms, pools)
            self._needs[key, pools] = self.caution.narrowed(need, spec)
        return self._needs[key, pools]

    def serve(self, jobs: Sequence[Job]) -> Iterable[Job]:
        """Serve jobs in order, and yield each that is left without. The budget may be changed in between."""
        singles: list[Job] = []
        for job in jobs:
            need, is_gang = self.need_of(job), job.spec.replicas > 1
            # What is set aside for a job that is held back must bind those behind it, and only those.
            first_held_back = need not in self._unaffordable and not self._is_affordable(need)
            if is_gang or first_held_back or len(singles) == MOST_JOBS_PACKED_TOGETHER:
                yield from self._serve_singles(singles)
                singles = []
            if is_gang:
                yield from () if self._state.boundary.attempt(job.id, self._serve_gang, job) else (job,)
            elif first_held_back:
                yield from self._serve_singles([job])
            else:
                singles.append(job)
        yield from self._serve_singles(singles)

    def buy(self, planned: Bin) -> str:
        offer = planned.offer
        name = f"{offer.key.pool}-{self._state.machines.ever_requested + len(self._purchases) + 1}"
        self._purchases[name] = _Purchase(name, offer)
        self._coming[name] = planned
        self._without_ride.clear()
        self.budget.charge(offer.charges)
        self.caution.note_purchase(offer)
        return name

    def retire(self, machine: Machine, reason: Reason) -> None:
        self.idle.pop(machine.name, None)
        self.retired[machine.name] = MachineRetiring(machine=machine.name, reason=reason)

    def bought_for(self, pool: str) -> int:
        return sum(each.offer.key.pool == pool for each in self._purchases.values())

    def events(self) -> list[Event]:
        requests = (
            MachineRequested(
                machine=each.name,
                provider=self._state.config.cloud.provider,
                pool=each.offer.key.pool,
                type=each.offer.type,
                capacity=each.offer.key.capacity,
                zone=each.offer.key.zone,
                reservation=each.offer.key.reservation,
                usd_micro_per_hour=each.offer.usd_micro_per_hour,
                ends_ms=each.offer.ends_ms,
                lease_ms=each.offer.lease_ms,
                jobs=tuple(each.jobs),
                group=each.group,
            )
            for each in self._purchases.values()
        )
        return [
            *requests,
            *self.retired.values(),
            *(MachinesAssigned(job=job, machines=tuple(plan)) for job, plan in self._plans.items()),
        ]

    def _bin_of(self, machine: Machine) -> Bin | None:
        """The machine with what is planned on it. None if what it could still take is not known."""
        offer = self._state.machines.supply.offers.get(machine.key)
        if offer is None:
            return None
        planned = Bin(offer)
        for name in machine.kept_for:
            replicas = self._state.machines.plans[name].count(machine.name)
            if planned.add(self.need_of(self._state.jobs[name]), replicas) < replicas:
                return None
        return planned

    def _assign(self, job: Job, machines: list[str]) -> None:
        self._plans[job.id] = machines
        for name in machines:
            self.idle.pop(name, None)
            self._outlasting.note(name, job)
            if name in self._purchases:
                self._purchases[name].jobs[job.id] = None

    def _serve_singles(self, jobs: Sequence[Job]) -> Iterable[Job]:
        jobs = [job for job in jobs if not self._ride_along(job)]
        hopeful = [job for job in jobs if self._is_affordable(self.need_of(job))]
        served = len(hopeful)
        if (bins := self._pack(hopeful)) is None:
            served = bisect_left(
                range(1, served), True, key=lambda count: self._pack(hopeful[:count]) is None
            )
            bins = self._pack(hopeful[:served])
        self._buy_for(hopeful[:served], bins or [])
        for job in jobs:
            if job.id in self._plans or self._ride_along(job):
                continue
            if self._is_affordable(self.need_of(job)) and (bins := self._pack([job])):
                self._buy_for([job], bins)
            else:
                yield job

    def _ride_along(self, job: Job) -> bool:
        need = self.need_of(job)
        coming = () if need in self._without_ride else self._coming.items()
        fitting = (
            name
            for name, planned in coming
            if self._outlasting.may_join(name, planned.offer, job) and planned.add(need)
        )
        name = next(fitting, None)
        if name:
            self._assign(job, [name])
        else:
            self._without_ride.add(need)
        return name is not None

    def _is_affordable(self, need: Need) -> bool:
        if self.caution.awaits_trial(need):
            return False
        if need not in self._unaffordable:
            if any(offer in need.per_machine and self.budget.allows(offer.charges) for offer in self.on_sale):
                return True
            self._unaffordable.add(need)
        return False

    def _pack(self, jobs: Sequence[Job]) -> list[Bin] | None:
        return cheapest(Counter(map(self.need_of, jobs)), self.on_sale, self.budget) if jobs else []

    def _buy_for(self, jobs: Sequence[Job], bins: Sequence[Bin]) -> None:
        waiting: dict[Need, list[Job]] = defaultdict(list)
        for job in jobs:
            waiting[self.need_of(job)].append(job)
        loads = [(planned, [waiting[need].pop(0) for need in planned.held.elements()]) for planned in bins]
        if apart := [
            job for planned, load in loads for job in self._outlasting.better_apart(planned.offer, load)
        ]:
            ids = {job.id for job in apart}
            groups = [job for job in jobs if job.id not in ids], apart
            if self._fit_the_budget(groups):
                for group in groups:
                    self._buy_for(group, self._pack(group) or [])
                return
        for planned, load in loads:
            if self.caution.permits(planned):
                name = self.buy(planned)
                for job in load:
                    self._assign(job, [name])

    def _fit_the_budget(self, groups: Iterable[Sequence[Job]]) -> bool:
        budget = self.budget.copy()
        for group in groups:
            if (bins := cheapest(Counter(map(self.need_of, group)), self.on_sale, budget)) is None:
                return False
            for planned in bins:
                budget.charge(planned.offer.charges)
        return True

    def _serve_gang(self, job: Job) -> bool:
        """A gang stays in one pool and zone, on one GPU model. What it has already is kept if it can be."""
        need, own = self.need_of(job), machines_of(self._state, job)
        if not own and need in self._hopeless_gangs:
            return False
        offers = self._state.machines.supply.offers
        home = _site(offers[own[0].key]) if own and own[0].key in offers else None
        options = []
        for site in dict.fromkeys(map(_site, sorted(need.per_machine, key=self.caution.strikes_against))):
            replicas = missing_replicas(self._state, job) if site == home else job.spec.replicas
            spare = self._spare_for(job, site, replicas, own if site == home else ())
            left = replicas - sum(spare.values())
            on_sale = [offer for offer in self.on_sale if _site(offer) == site]
            bins = cheapest({need: left}, on_sale, self.budget) if left else []
            if bins is not None:
                options.append((site != home, sum(each.offer.cost for each in bins), spare, bins))
        if not options:
            self._hopeless_gangs.add(need)
            return False
        moves, _, spare, bins = min(options, key=lambda option: option[:2])
        plan = [] if moves else list(self._state.machines.plans[job.id])
        if trial := next(filter(self.caution.is_in_doubt, bins), None):
            if not self.caution.permits(trial):
                return False
            if len(bins) > 1:
                self._assign(job, plan + self._buy_together([trial]))
                return True
        for name, replicas in spare.items():
            if name in self._coming:
                self._coming[name].add(need, replicas)
            plan += [name] * replicas
        self._assign(job, plan + self._buy_together(bins))
        return True

    def _spare_for(self, job: Job, site: Hashable, replicas: int, kept: Sequence[Machine]) -> dict[str, int]:
        """How many of its replicas could go on machines that are coming or idle."""
        if job.spec.topology and job.spec.topology.within == HOST:
            return {}
        need, offers = self.need_of(job), self._state.machines.supply.offers
        until_ms = self._now_ms + self._state.config.cloud.join_timeout_ms + job.spec.timeout_ms
        candidates = {
            name: Bin(offers[each.key])
            for name, each in self.idle.items()
            if each.key in offers
            and each.is_usable
            and (each.ends_ms is None or until_ms <= each.ends_ms)
            and not misfit(self._state, each, job)
        }
        candidates |= self._coming
        for machine in kept if is_spread(job.spec) else ():
            candidates.pop(machine.name, None)
        spare = {}
        for name, planned in candidates.items():
            if replicas and _site(planned.offer) == site and (count := planned.copy().add(need, replicas)):
                spare[name] = count
                replicas -= count
        return spare

    def _buy_together(self, bins: Sequence[Bin]) -> list[str]:
        plan: list[str] = []
        firsts: dict[Offer, str] = {}
        for planned in bins:
            name = self.buy(planned)
            if len(bins) > 1:
                self._purchases[name].group = firsts.setdefault(planned.offer, name)
            plan += [name] * planned.held.total()
        return plan


def _site(offer: Offer) -> Hashable:
    return offer.key.pool, offer.key.zone, offer.type.gpu.model if offer.type.gpu else None, offer.type.arch
