"""The policy in words, with the numbers that are in force."""

from collections.abc import Iterator
from statistics import mean, median

from fabric_jobs.policy import order, queue, shares
from fabric_jobs.policy.entitlements import Account
from fabric_jobs.policy.permissions import stated
from fabric_jobs.policy.preemption import EARNED_BY_WAITING, LONGER_BY
from fabric_jobs.policy.situation import Situation
from fabric_jobs.state.history import History
from fabric_jobs.state.usage import Amounts, amount_of
from fabric_schemas.api.policy import Entitled, EstimateRecord, Overpromise, PolicyView, Rule
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.policy import Policy
from fabric_schemas.config.teams import Team
from fabric_schemas.reasons.admission import GPU, bare_amount, named_amount
from fabric_schemas.units import format_duration as span


def statement(situation: Situation) -> PolicyView:
    return PolicyView(
        rules=tuple(Rule(name=name, text=text) for name, text in _rules(situation.policy).items()),
        settings=situation.policy,
        teams=tuple(_entitled(situation)),
        shortfalls=tuple(_overpromises(situation)),
        estimates=_record(situation.state.history),
    )


def _rules(policy: Policy) -> dict[str, str]:
    classes = ", ".join(
        f"{name} (rank {each.rank}"
        + (f", timeout at most {span(each.max_timeout_ms)})" if each.max_timeout_ms else ")")
        for name, each in sorted(policy.classes.items(), key=lambda item: -item[1].rank)
    )
    idle = policy.idle
    return {
        "guarantee": "A job that fits in what its team or department is guaranteed goes first, and is never "
        "preempted for another team. Idle guarantee is lent to preemptible jobs only. No limit is passed.",
        "priority": f"Then a higher class goes first: {classes}. Money buys no place.",
        "deadline": f"A job leads its class once it has {span(policy.deadline_lead_ms)} of slack or less "
        "between its timeout and its deadline.",
        "overdue": f"A job that has waited {span(policy.overdue_ms)} leads its class, and after "
        f"{span(policy.starved_ms)} every class. Age takes a team no further than its fair share, and does "
        f"not count while it has over {order.FLOOD_JOBS} jobs in that class that need more than the fleet.",
        "fair_share": "Otherwise jobs go by their turn: their arrival, "
        f"{span(policy.handicap_ms)} later for each doubling of the timeout beyond {span(queue.SHORT_MS)}, "
        f"and {span(policy.gang_head_start_ms)} earlier for a gang. A team's turns are set back "
        f"{span(shares.SETBACK_PER_DOUBLING_MS)} for each doubling of its recent use for its weight, and "
        f"{span(shares.SETBACK_FOR_EXCESS_MS)} for {shares.FULL_EXCESS:.0%} more than its fair share. Use is "
        f"forgotten with a half-life of {span(policy.half_life_ms)}, and a job with a longer timeout gets "
        "that last setback as soon as its team holds its share.",
        "reservation": f"In each pool and class, the first {policy.reservations} blocked jobs reserve the "
        "room that timeouts will free soonest.",
        "backfill": "A later job may use reserved room if its timeout ends before the room is needed.",
        "preemption": "A preemptible run is stopped for a higher class, or for a guarantee that it borrowed, "
        "and only when the whole new placement is proven. The runs that lose the least work go, after at "
        f"least {span(policy.min_run_ms)} of running and with {span(policy.grace_ms)} of grace. A job is "
        f"preempted at most {policy.max_preemptions} times, keeps its age and spends no retry.",
        "rebalance": f"After {span(policy.rebalance_ms)} of waiting, a job of a team below its fair share, "
        "now or of late, may also displace preemptible runs of its class from teams above theirs, if they "
        f"have {LONGER_BY} times its timeout left, would lose less time than it has waited, and have run for "
        f"{EARNED_BY_WAITING:.0%} of their own wait."
        if policy.rebalance_ms is not None
        else "Fair share preempts nothing.",
        "overflow": "On-demand pools take what the others cannot, from teams that are allowed them.",
        "idle": f"A run whose GPUs are measured idle is warned after {span(idle.warn_ms)} and stopped after "
        f"{span(idle.stop_ms)}."
        if idle
        else "No run is stopped for idle GPUs.",
    }


def _entitled(situation: Situation) -> Iterator[Entitled]:
    state, entitlements = situation.state, situation.entitlements
    recent = {
        team: state.usage.of(team).recent_milli(situation.now_ms, state.usage.policy.half_life_ms)
        for team in entitlements.chains
    }
    total = sum(recent.values())

    def row(account: Account, *limits: str, department: str | None = None) -> Entitled:
        return Entitled(
            name=account.name,
            department=department,
            is_department=bool(account.members),
            weight=account.weight,
            guaranteed=_listed(account.guaranteed),
            limits=(*_listed(account.limit), *limits),
            gpus_held=entitlements.held(account, GPU) / WHOLE_GPU,
            recent_share=round(sum(recent[team] for team in account.teams) / total, 4) if total else 0,
        )

    for top in entitlements.top:
        if top.members:
            yield row(top)
        for account in top.members or (top,):
            team = state.config.teams[account.name]
            yield row(account, *_further_limits(team), department=team.department)


def _further_limits(team: Team) -> Iterator[str]:
    for priority, quota in team.class_limits.items():
        yield from (f"{amount} at priority {priority}" for amount in _listed(stated(quota)))
    if team.budget:
        yield f"{team.budget.gpu_hours:g} GPU-hours a {team.budget.period}"


def _listed(amounts: Amounts) -> tuple[str, ...]:
    return tuple(named_amount(resource, amount) for resource, amount in amounts.items())


def _overpromises(situation: Situation) -> Iterator[Overpromise]:
    for resource in situation.entitlements.promised_resources:
        promised = situation.entitlements.promised_to_others(None, resource)
        present = amount_of(situation.fleet.capacity, resource)
        if promised > present:
            message = (
                f"the guarantees add up to {named_amount(resource, promised)}, and the nodes that are up "
                f"have {bare_amount(resource, present)}: guaranteed work may wait until nodes return"
            )
            yield Overpromise(resource=resource, promised=promised, present=present, message=message)


def _record(history: History) -> EstimateRecord | None:
    if not (scores := history.scores):
        return None
    return EstimateRecord(
        estimates=len(scores),
        in_range_percent=round(100 * mean(score.in_range for score in scores), 1),
        median_error_factor=round(median(score.error_factor for score in scores), 2),
        median_width_factor=round(median(score.width_factor for score in scores), 2),
    )
