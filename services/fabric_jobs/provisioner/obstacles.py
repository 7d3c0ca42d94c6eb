"""Why a job gets no machine now: the limit that binds, or what the cloud has said."""

from fabric_jobs.capacity.limits import Budget, Limit
from fabric_jobs.capacity.offers import Offer
from fabric_jobs.capacity.supply import machines_for
from fabric_jobs.provisioner.choosing import Choice
from fabric_jobs.provisioner.progress import missing_replicas, setback_reason
from fabric_jobs.state import State
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.purchases import is_promised
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons import provisioner as reasons
from fabric_schemas.records import Job


class Obstacle:
    """What stands between one job and the machines that would serve it best."""

    def __init__(self, state: State, choice: Choice, job: Job, now_ms: int) -> None:
        self._state, self._choice, self._job, self._now_ms = state, choice, job, now_ms
        replicas = missing_replicas(state, job)
        self._counts = {
            offer: machines_for(replicas, count) for offer, count in choice.need_of(job).per_machine.items()
        }
        # A reservation that is full or not yet open is no news while something else could be bought.
        self._offers = sorted(
            self._counts, key=lambda offer: (bool(offer.key.reservation), offer.cost * self._counts[offer])
        )
        self.limit: Limit | None = None
        self.reason = (
            choice.caution.reason(choice.need_of(job))
            or self._setback()
            or self._bound()
            or self._none_fits()
        )

    def machines_in_the_way(self, *, busy_too: bool) -> list[Machine]:
        """Those of no use to the job whose release would let its machines be bought, the idle first."""
        machines, counts, choice = self._state.machines, self._counts, self._choice
        budget = choice.budget.copy()
        budget.kept_for = {}
        staying = []
        for each in machines.live.values():
            if each.is_leaving or each.name in choice.retired:
                budget.charge(machines.charges(each), -1)
            elif machines.supply.offers.get(each.key) not in counts:
                staying.append(each)
        useless = [each for each in staying if each.name in choice.idle]
        if busy_too:
            useless += (each for each in staying if each.runs and not is_promised(self._state, each))
        offers = [offer for offer in self._offers if offer in choice.on_sale]
        if any(budget.allows(offer.charges, counts[offer]) for offer in offers):
            return []
        return next(filter(None, (self._clearing(offer, budget.copy(), useless) for offer in offers)), [])

    def _clearing(self, offer: Offer, budget: Budget, useless: list[Machine]) -> list[Machine]:
        cleared = []
        for machine in useless:
            charges = self._state.machines.charges(machine)
            if not dict(budget.binding(offer.charges, self._counts[offer])).keys().isdisjoint(dict(charges)):
                budget.charge(charges, -1)
                cleared.append(machine)
        return cleared if budget.allows(offer.charges, self._counts[offer]) else []

    def _setback(self) -> Reason | None:
        """Of the offers that the limits allow, the one that is tried next."""
        setbacks = {
            offer: setback
            for offer in self._offers
            if (setback := self._state.machines.setback(offer.key, self._now_ms))
            and self._choice.budget.allows(offer.charges, self._counts[offer])
        }
        if not setbacks:
            return None
        offer = min(setbacks, key=lambda each: setbacks[each].until_ms)
        return setback_reason(self._state, self._job, offer.key, setbacks[offer], self._counts[offer])

    def _bound(self) -> Reason | None:
        for offer in self._offers:
            if binding := next(self._choice.budget.binding(offer.charges, self._counts[offer]), None):
                self.limit = binding[0]
                return self._worded(offer, *binding)
        return None

    def _worded(self, offer: Offer, limit: Limit, needed: int) -> Reason:
        budget, kind, count = self._choice.budget, offer.key.type, self._counts[offer]
        used, most, kept_for = budget.used[limit], budget.limits[limit], budget.kept_for.get(limit)
        if limit.layer == "pool":
            return self._state.machines.pool_at_maximum(limit.name, kind, count, used, kept_for)
        about = {"type": kind, "machines": count, "kept_for": kept_for}
        if limit.layer == "spend":
            figures = {"needed_usd_micro": needed, "used_usd_micro": used, "limit_usd_micro": most}
            return reasons.SpendAtLimit.model_validate(about | figures)
        figures = {"used": used, "limit": most}
        if limit.layer == "reservation":
            return reasons.ReservationInUse.model_validate(about | figures | {"reservation": limit.name})
        unit = next(quota.unit for quota in self._state.config.cloud.quotas if quota.name == limit.name)
        return reasons.AccountAtQuota.model_validate(
            about | figures | {"quota": limit.name, "unit": unit, "needed": needed}
        )

    def _none_fits(self) -> Reason:
        job, supply = self._job, self._state.machines.supply
        if starts := [(offer.starts_ms, offer.key.reservation) for offer in self._offers if offer.starts_ms]:
            starts_ms, reservation = min(starts)
            return reasons.ReservationNotOpen(reservation=str(reservation), starts_ms=starts_ms)
        pools = (job.admission.pools if job.admission else ()) or job.spec.pools or supply.growth
        clauses = (supply.objections(job.spec, pool, self._now_ms) for pool in pools if pool in supply.growth)
        return reasons.NoMachineFits(objections=tuple(clause for each in clauses for clause in each))
