"""The machines that the provisioner has asked for, and what the cloud has taught it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fabric_jobs.capacity.limits import Budget, Charges, charges_of
from fabric_jobs.capacity.offers import OfferKey
from fabric_jobs.capacity.supply import Measurement, Supply, machines_for
from fabric_jobs.state.outcomes import Outcome, Outcomes
from fabric_schemas.config import Config
from fabric_schemas.events import Entry
from fabric_schemas.events.machines import MachineRequested, RefusalCause
from fabric_schemas.reasons import AnyReason, Reason
from fabric_schemas.reasons.provisioner import PoolAtMaximum
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import DAY_MS, HOUR_MS, MINUTE_MS

WHOLE_MACHINE = 1000
FIRST_BACK_OFF_MS = 2 * MINUTE_MS
LONGEST_BACK_OFF_MS = HOUR_MS


@dataclass(slots=True)
class Machine:
    order: MachineRequested
    requested_ms: int
    used_ms: int
    """When something last held it."""
    launched_ms: int | None = None
    ready_ms: int | None = None
    unusable_since_ms: int | None = None
    """From its launch, and whenever its node is down or lacks a GPU."""
    interrupted_ms: int | None = None
    retiring: AnyReason | None = None
    releasing: AnyReason | None = None
    node: str | None = None
    kept_for: dict[str, None] = field(default_factory=dict)
    runs: dict[str, None] = field(default_factory=dict)
    results: dict[str, None] = field(default_factory=dict)
    """The jobs whose outputs have not left it yet."""

    @property
    def name(self) -> str:
        return self.order.machine

    @property
    def key(self) -> OfferKey:
        order = self.order
        return OfferKey(order.pool, order.type.name, order.capacity, order.zone, order.reservation)

    @property
    def is_usable(self) -> bool:
        return self.launched_ms is not None and self.unusable_since_ms is None

    @property
    def is_leaving(self) -> bool:
        return bool(self.releasing or self.retiring) or self.interrupted_ms is not None

    @property
    def may_get_notice(self) -> bool:
        return self.releasing is None and self.interrupted_ms is None

    @property
    def ends_ms(self) -> int | None:
        if self.order.lease_ms is not None and self.launched_ms is not None:
            return self.launched_ms + self.order.lease_ms
        return self.order.ends_ms

    def outcome(self, fault: str = "") -> Outcome:
        return Outcome(self.name, self.key, self.requested_ms, fault=fault)


class Setback(NamedTuple):
    """Why an offer is left alone for a while."""

    cause: RefusalCause | None
    """None for machines that were granted and turned out faulty."""
    detail: str
    times: int
    """In a row."""
    until_ms: int


class Touched(NamedTuple):
    """What one entry changed."""

    sequence: int
    machines: dict[str, None]
    jobs: dict[str, None]


class Demand(NamedTuple):
    pool: str
    type: str
    machine_milli: int


class Machines:
    def __init__(self) -> None:
        self.supply = Supply(Config())
        self.live: dict[str, Machine] = {}
        """From the request until the cloud refuses the machine or no longer has it."""
        self.on_nodes: dict[str, Machine] = {}
        self.plans: dict[str, tuple[str, ...]] = {}
        """By waiting job, a machine for each replica. It is short when one of them has fallen away."""
        self.planned_ms: dict[str, int] = {}
        """By waiting job, since when the oldest of those machines has been kept for it."""
        self.gatherings: dict[str, Setback] = {}
        """By waiting gang, how often its machines have not all come, and when it may ask again."""
        self.refused: dict[str, OfferKey] = {}
        """By waiting job, the last offer that the cloud refused it."""
        self.refusals: dict[OfferKey, Setback] = {}
        self.faults: dict[tuple[str, str], Setback] = {}
        """By pool and type."""
        self.measured: dict[tuple[str, str], Measurement] = {}
        self.outcomes = Outcomes()
        self.ever_requested = 0
        self.busy: Counter[str] = Counter()
        """By pool, the machines that hold a run."""
        self.run_deadlines: dict[str, dict[str, int]] = {}
        """By pool, when each job on its machines reaches its timeout."""
        self.version = 0
        """Moves whenever `could_supply` may answer differently."""
        self.demands: dict[str, Demand] = {}
        self._demand_milli: Counter[tuple[str, str]] = Counter()
        self._touched = Touched(0, {}, {})
        self.last_quote: tuple[object, float] | None = None
        """A question about rent, and its answer."""
        self._staying: Counter[str] | None = None
        self._budget_of_settled: Budget | None = None

    def on_node(self, node: str) -> Machine | None:
        return self.on_nodes.get(node)

    def could_supply(
        self, spec: JobSpec, pools: Collection[str] | None, now_ms: int, extra: Sequence[JobSpec] = ()
    ) -> tuple[str, ...] | Reason | None:
        """The pools that could still grow for the job, or why none can now, or None if none ever could.

        It counts the jobs that already wait for machines, and those in `extra`. It errs on the side of yes:
        the provisioner has the last word.
        """
        demands = self._demands_of(spec, pools, now_ms)
        if not demands:
            return None
        asked = self._demand_milli.copy()
        alike = {(other.claim, other.replicas, other.topology): other for other in extra}
        for key, times in Counter((other.claim, other.replicas, other.topology) for other in extra).items():
            for each in self._demands_of(alike[key], pools, now_ms)[:1]:
                asked[each.pool, each.type] += times * each.machine_milli
        roomy = tuple(
            each.pool
            for each in demands
            if self.busy[each.pool] * WHOLE_MACHINE + asked[each.pool, each.type] + each.machine_milli
            <= self.supply.growth[each.pool].max_machines * WHOLE_MACHINE
        )
        pool, machine_type, milli = demands[0]
        return roomy or self.pool_at_maximum(pool, machine_type, machines_for(milli, WHOLE_MACHINE))

    def pool_at_maximum(
        self,
        pool: str,
        machine_type: str,
        machines: int,
        used: int | None = None,
        kept_for: str | None = None,
    ) -> PoolAtMaximum:
        deadlines = self.run_deadlines.get(pool, {})
        first = min(deadlines, key=deadlines.__getitem__, default=None)
        return PoolAtMaximum(
            type=machine_type,
            machines=machines,
            pool=pool,
            used=sum(each.order.pool == pool for each in self.live.values()) if used is None else used,
            limit=self.supply.growth[pool].max_machines,
            frees_first=first,
            frees_by_ms=None if first is None else deadlines[first],
            kept_for=kept_for,
        )

    def charges(self, machine: Machine) -> Charges:
        order = machine.order
        return charges_of(
            self.supply.config.cloud,
            order.pool,
            order.type,
            order.capacity,
            order.reservation,
            order.usd_micro_per_hour,
        )

    def budget(self) -> Budget:
        """A machine counts from its request until it is gone."""
        return Budget(self.supply.limits, map(self.charges, self.live.values()))

    def budget_of_settled(self) -> Budget:
        """Without the machines that jobs wait for, which such a job must not find in its own way. Shared."""
        if self._budget_of_settled is None:
            settled = (each for each in self.live.values() if each.ready_ms is not None and not each.kept_for)
            self._budget_of_settled = Budget(self.supply.limits, map(self.charges, settled))
        return self._budget_of_settled

    def staying(self) -> Counter[str]:
        """By pool, the machines that count towards its minimum. Shared."""
        if self._staying is None:
            self._staying = Counter(each.order.pool for each in self.live.values() if not each.is_leaving)
        return self._staying

    def setback(self, key: OfferKey, now_ms: int) -> Setback | None:
        """What keeps the offer from being tried now."""
        found = (self.refusals.get(key), self.faults.get((key.pool, key.type)))
        current = [each for each in found if each and each.until_ms > now_ms]
        return max(current, key=lambda each: each.until_ms, default=None)

    def note_fault(self, machine: Machine, detail: str, now_ms: int) -> None:
        """One bad machine is replaced at once. After that the pauses double."""
        key = machine.order.pool, machine.order.type.name
        before = self.faults[key].times if key in self.faults else 0
        pause_ms = min(FIRST_BACK_OFF_MS << min(before - 1, 10), LONGEST_BACK_OFF_MS) if before else 0
        self.faults[key] = Setback(None, detail, before + 1, now_ms + pause_ms)
        if machine.ready_ms is None:
            self.outcomes.record(machine.outcome(detail))

    def note_failed_gathering(self, job: str, now_ms: int) -> None:
        """Those that came were paid for in vain. It asks again at once, and after that the pauses double."""
        before = self.gatherings[job].times if job in self.gatherings else 0
        first_ms = max(FIRST_BACK_OFF_MS, self.supply.config.cloud.gather_timeout_ms)
        pause_ms = min(first_ms << min(before - 1, 10), DAY_MS) if before else 0
        self.gatherings[job] = Setback(None, "", before + 1, now_ms + pause_ms)

    def start_afresh(self, pool: str, now_ms: int) -> None:
        self.outcomes.start_afresh(pool, now_ms)
        self.faults = {key: each for key, each in self.faults.items() if key[0] != pool}

    def admission_due_ms(self, job: str, replicas: int) -> int | None:
        """By when a job should have been admitted to its machines, once they are all ready."""
        plan = [self.live[name] for name in self.plans.get(job, ())]
        if len(plan) < replicas or not all(each.is_usable and each.ready_ms is not None for each in plan):
            return None
        since_ms = max(self.planned_ms[job], *(each.ready_ms or 0 for each in plan))
        return since_ms + self.supply.config.cloud.join_timeout_ms

    def note_refusal(self, machine: Machine, cause: RefusalCause, detail: str, now_ms: int) -> None:
        """The memory of earlier refusals stands still while the cloud thinks.

        Otherwise a slow cloud would be asked for the first two offers in turn, and never for the third.
        """
        memory_ms, asked_ms = self.supply.config.cloud.stock_out_memory_ms, machine.requested_ms
        for key, each in self.refusals.items():
            if key.pool == machine.order.pool and each.until_ms - memory_ms <= asked_ms < each.until_ms:
                self.refusals[key] = each._replace(until_ms=each.until_ms + now_ms - asked_ms)
        before = self.refusals.get(machine.key)
        self.refusals[machine.key] = Setback(
            cause, detail, before.times + 1 if before else 1, now_ms + memory_ms
        )

    def count_demand(self, job: str, spec: JobSpec, pools: Collection[str], now_ms: int) -> None:
        self.drop_demand(job)
        for each in self._demands_of(spec, pools, now_ms)[:1]:
            self.add_demand(job, each)

    def add_demand(self, job: str, demand: Demand) -> None:
        self.demands[job] = demand
        self._demand_milli[demand.pool, demand.type] += demand.machine_milli

    def drop_demand(self, job: str) -> bool:
        if each := self.demands.pop(job, None):
            self._demand_milli[each.pool, each.type] -= each.machine_milli
        return each is not None

    def touch(self, entry: Entry, machines: Iterable[Machine] = (), jobs: Iterable[str] = ()) -> None:
        """Note a change. One to a machine concerns the jobs that it is kept for."""
        self.version += 1
        self._staying = self._budget_of_settled = None
        if self._touched.sequence != entry.sequence:
            self._touched = Touched(entry.sequence, {}, {})
        self._touched.jobs.update(dict.fromkeys(jobs))
        for machine in machines:
            self._touched.machines[machine.name] = None
            self._touched.jobs.update(machine.kept_for)

    def touched_by(self, entry: Entry) -> Touched | None:
        """For an observer of the entry that was folded last."""
        return self._touched if self._touched.sequence == entry.sequence else None

    def _demands_of(self, spec: JobSpec, pools: Collection[str] | None, now_ms: int) -> list[Demand]:
        """By pool, the cheapest first: its cheapest type, and the least part of a machine that would do."""
        if not self.supply.offers:
            return []
        per_machine = self.supply.need_of(spec, now_ms, pools).per_machine
        found: dict[str, Demand] = {}
        for offer in sorted(
            per_machine, key=lambda each: each.cost * machines_for(spec.replicas, per_machine[each])
        ):
            milli = max(1, spec.replicas * WHOLE_MACHINE // per_machine[offer])
            best = found.setdefault(offer.key.pool, Demand(offer.key.pool, offer.key.type, milli))
            found[best.pool] = best._replace(machine_milli=min(milli, best.machine_milli))
        return list(found.values())
