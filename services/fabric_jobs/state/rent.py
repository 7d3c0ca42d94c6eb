"""What it costs to keep a bought machine for a job's sake, and when one of its own would be much cheaper."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, prod
from statistics import fmean

from fabric_jobs.capacity.offers import Offer
from fabric_jobs.capacity.supply import Supply, machines_for
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.tables import Tables
from fabric_schemas.reasons.provisioner import USD_MICRO, PurchasesStopped
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import HOUR_MS
from fabric_schemas.unmet import Unmet

# Another machine takes minutes to come, so a job waits for one only to save this much.
LEAST_SAVING_FACTOR = 2
LEAST_SAVING_USD_MICRO = 2 * USD_MICRO

_PARTS_OF_A_RUN = [(step + 0.5) / 16 for step in range(16)]
_TOO_DEAR = Unmet(constraint="rent", lasting=False)


def rent_micro(usd_micro_per_hour: float, timeout_ms: int, others_ms: Sequence[int] = ()) -> float:
    """The expected cost of the time by which a run outlasts others, which have so long to their timeouts.

    A timeout is only a bound, so each run is taken to end at any moment before it with equal chance.
    """
    alone = fmean(
        (1 - part) * prod(part * timeout_ms / each for each in others_ms if each > part * timeout_ms)
        for part in _PARTS_OF_A_RUN
    )
    return usd_micro_per_hour * alone * timeout_ms / HOUR_MS


def rent_alone(supply: Supply, offer: Offer, timeout_ms: int) -> float:
    """Of a machine that is bought for one run, and then stands idle until it is given back."""
    return offer.cost * (timeout_ms / 2 + supply.growth[offer.key.pool].idle_ms) / HOUR_MS


def is_wasteful(rent: float, rent_elsewhere: float) -> bool:
    return rent > max(LEAST_SAVING_FACTOR * rent_elsewhere, rent_elsewhere + LEAST_SAVING_USD_MICRO)


def rent_on(state: Tables, machine: Machine, spec: JobSpec, now_ms: int) -> float:
    """Nothing on a machine that would be paid for anyway: a reserved one, or one of a pool's minimum."""
    machines, order = state.machines, machine.order
    growth = machines.supply.growth.get(order.pool)
    if order.reservation or (growth and machines.staying()[order.pool] <= growth.min_machines):
        return 0
    deadlines = machines.run_deadlines.get(order.pool, {})
    others_ms = [deadlines.get(job, 0) - now_ms for job in machine.runs]
    return rent_micro(order.usd_micro_per_hour, spec.timeout_ms, others_ms)


@dataclass(frozen=True, slots=True)
class RentCheck:
    """One machine's objection to a job that would keep it at far more than a new machine would cost."""

    machine: str
    state: Tables = field(compare=False, repr=False)

    def __call__(self, spec: JobSpec, job: str | None, now_ms: int) -> Unmet | None:
        machine = self.state.machines.live.get(self.machine)
        if machine is None or not self._may_wait(spec, job):
            return None
        rent = rent_on(self.state, machine, spec, now_ms)
        if rent <= LEAST_SAVING_USD_MICRO:
            return None
        return (
            _TOO_DEAR if is_wasteful(rent, self._rent_elsewhere(spec, machine.order.pool, now_ms)) else None
        )

    def _rent_elsewhere(self, spec: JobSpec, pool: str, now_ms: int) -> float:
        """On the cheapest machines that can be had. A search asks this of every node in turn."""
        machines = self.state.machines
        asked = spec, pool, now_ms, machines.version
        if machines.last_quote is None or machines.last_quote[0] != asked:
            rents = (
                count * rent_alone(machines.supply, offer, spec.timeout_ms)
                for offer, per_machine in machines.supply.need_of(spec, now_ms).per_machine.items()
                if self._can_be_had(offer, count := machines_for(spec.replicas, per_machine), pool, now_ms)
            )
            machines.last_quote = asked, min(rents, default=inf)
        return machines.last_quote[1]

    def _may_wait(self, spec: JobSpec, job: str | None) -> bool:
        """Not a job with a time to keep, nor one that has asked for a machine in vain."""
        waiting = self.state.jobs.get(job or "")
        in_vain = job in self.state.machines.refused or (
            waiting is not None and isinstance(waiting.reason, PurchasesStopped)
        )
        return spec.deadline_ms is None and spec.max_wait_ms is None and not in_vain

    def _can_be_had(self, offer: Offer, count: int, instead_of: str, now_ms: int) -> bool:
        machines, pools = self.state.machines, self.state.config.pools
        pool = next(each for each in pools if each.name == offer.key.pool)
        # Another pool counts only if it is open to every job.
        if pool.name != instead_of and (pool.on_demand or pool.work != "any"):
            return False
        if offer.key.capacity == "flex_start" or machines.setback(offer.key, now_ms):
            return False
        return offer.is_on_sale(now_ms) and machines.budget_of_settled().allows(offer.charges, count)
