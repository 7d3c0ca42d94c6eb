"""Each layer's limit, use and headroom, for `fabctl capacity` and the provisioner's metrics."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from fabric_jobs.capacity.limits import SPEND, Budget, Limit
from fabric_jobs.state.fold import State
from fabric_jobs.state.lessons import Lessons
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.usage import amounts_for
from fabric_schemas.api.capacity import CapacityView, LimitView, MachineView, StoppedView, SupplyView
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons import provisioner as reasons
from fabric_schemas.reasons.admission import GPU, TeamAtLimit
from fabric_schemas.reasons.provisioner import USD_MICRO
from fabric_schemas.records import Stage


def capacity_view(state: State, now_ms: int) -> CapacityView:
    budget = state.machines.budget()
    jobs = (*state.in_stage[Stage.QUEUED].values(), *state.in_stage[Stage.NEEDS_MACHINES].values())
    waiting = Counter(_limit_named_by(job.reason) for job in jobs)
    return CapacityView(
        provider=state.config.cloud.provider,
        limits=(*_queue_limits(state, waiting), *_buying_limits(state, budget, waiting, now_ms)),
        supply=tuple(_setbacks(state, now_ms)),
        stopped=stopped_purchases(state, now_ms),
        machines=tuple(map(_machine_view, state.machines.live.values())),
        usd_per_hour=budget.used[SPEND] / USD_MICRO,
    )


def stopped_purchases(state: State, now_ms: int) -> tuple[StoppedView, ...]:
    for_all = Lessons(state, now_ms).doubts(None, state.machines.supply.offers.values()).values()
    told = (job.reason for job in state.in_stage[Stage.NEEDS_MACHINES].values())
    histories = [
        *(doubt.history() for doubt in for_all if doubt.is_stopped),
        *(dict(each) for each in told if isinstance(each, reasons.PurchasesStopped)),
    ]
    return tuple(dict.fromkeys(map(StoppedView.model_validate, histories)))


def _limit_named_by(reason: Reason | None) -> tuple[str, str] | None:
    kind = type(reason)
    found: Any = reason
    if kind is TeamAtLimit and found.resource == GPU:
        return "team", found.team
    if kind is reasons.PoolAtMaximum:
        return "pool", found.pool
    if kind is reasons.AccountAtQuota:
        return "quota", found.quota
    if kind is reasons.ReservationInUse:
        return "reservation", found.reservation
    return SPEND if kind is reasons.SpendAtLimit else None


def _row(layer: Any, name: str, unit: str, limit: int, used: int, scale: int = 1, **more: Any) -> LimitView:
    left = max(0, limit - used) / scale
    return LimitView(
        layer=layer, name=name, unit=unit, limit=limit / scale, used=used / scale, headroom=left, **more
    )


def _queue_limits(state: State, waiting: Counter[Any]) -> Iterator[LimitView]:
    held: Counter[str] = Counter()
    for job in map(state.jobs.__getitem__, state.ledger.holdings):
        held[job.team] += amounts_for(job.spec, state.ledger, job.slots)[GPU]
    for name, team in state.config.teams.items():
        if team.limit.gpu_milli is not None:
            yield _row(
                "team",
                name,
                "GPUs",
                team.limit.gpu_milli,
                held[name],
                WHOLE_GPU,
                waiting_jobs=waiting["team", name],
            )
    total: Counter[str] = Counter()
    free: Counter[str] = Counter()
    for node in state.ledger.nodes.values():
        if node.ready:
            total[node.node.pool] += WHOLE_GPU * len(node.node.gpus)
            free[node.node.pool] += sum(max(0, milli) for milli in node.free_gpu_milli)
    for pool, milli in (+total).items():
        yield _row("fleet", pool, "GPUs", milli, milli - free[pool], WHOLE_GPU)


def _buying_limits(state: State, budget: Budget, waiting: Counter[Any], now_ms: int) -> Iterator[LimitView]:
    binds: dict[Limit, list[str]] = defaultdict(list)
    for pool in state.machines.supply.growth:
        if limit := _first_to_bind(state, budget, pool, now_ms):
            binds[limit].append(pool)
    quota_units = {Limit("quota", quota.name): quota.unit for quota in state.config.cloud.quotas}
    for limit, most in budget.limits.items():
        unit, scale = ("USD/hour", USD_MICRO) if limit == SPEND else (quota_units.get(limit, "machines"), 1)
        yield _row(
            *limit, unit, most, budget.used[limit], scale, waiting_jobs=waiting[limit], binds=binds[limit]
        )


def _first_to_bind(state: State, budget: Budget, pool: str, now_ms: int) -> Limit | None:
    offers = [
        each
        for key, each in state.machines.supply.offers.items()
        if key.pool == pool and each.is_on_sale(now_ms)
    ]
    if not offers:
        return None
    cheapest = min(
        offers, key=lambda each: (bool(each.key.reservation), each.key.capacity == "spot", each.cost)
    )
    more = {
        limit: headroom // amount
        for limit, amount in cheapest.charges
        if amount and (headroom := budget.headroom(limit)) is not None
    }
    return min(more, key=more.__getitem__)


def _setbacks(state: State, now_ms: int) -> Iterator[SupplyView]:
    machines = state.machines
    for key, each in (*machines.refusals.items(), *machines.faults.items()):
        if each.until_ms > now_ms:
            where = dict(zip(("pool", "type", "capacity", "zone"), key, strict=False))
            said = {"cause": each.cause or "faulty", "detail": each.detail, "retry": each.until_ms}
            yield SupplyView.model_validate(where | said)


def _machine_view(machine: Machine) -> MachineView:
    order = machine.order
    states: dict[Any, object] = {
        "releasing": machine.releasing,
        "interrupted": machine.interrupted_ms is not None,
        "retiring": machine.retiring,
        "requested": machine.launched_ms is None,
        "booting": machine.ready_ms is None,
        "failing": not machine.is_usable,
        "busy": machine.runs or machine.results,
        "kept": machine.kept_for,
    }
    return MachineView(
        name=machine.name,
        pool=order.pool,
        type=order.type.name,
        capacity=order.capacity,
        zone=order.zone,
        state=next((name for name, holds in states.items() if holds), "idle"),
        node=machine.node,
        usd_per_hour=order.usd_micro_per_hour / USD_MICRO,
        requested=machine.requested_ms,
        ends=machine.ends_ms,
    )
