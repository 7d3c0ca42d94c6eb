"""Each team's entitlement and use, and the record of estimates. The log alone gives them."""

from collections.abc import Iterator
from statistics import mean, median

from fabric_jobs.policy.entitlements import Account, Entitlements, stated
from fabric_jobs.state import State
from fabric_jobs.state.history import History
from fabric_jobs.state.usage import Amounts
from fabric_schemas.api.policy import Entitled, EstimateRecord
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.teams import Team
from fabric_schemas.reasons.admission import GPU, named_amount


def team_figures(state: State, entitlements: Entitlements, now_ms: int) -> Iterator[Entitled]:
    recent = {
        team: state.usage.of(team).recent_milli(now_ms, state.usage.policy.half_life_ms)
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
            gpus_held=sum(state.usage.of(team).held.get(GPU, 0) for team in account.teams) / WHOLE_GPU,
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
    yield from (f"{amount} for each submitter" for amount in _listed(stated(team.limit_per_submitter)))
    for submitter, quota in team.submitter_limits.items():
        yield from (f"{amount} for {submitter}" for amount in _listed(stated(quota)))
    if team.budget:
        yield f"{team.budget.gpu_hours:g} GPU-hours a {team.budget.period}"


def _listed(amounts: Amounts) -> tuple[str, ...]:
    return tuple(named_amount(resource, amount) for resource, amount in amounts.items())


def estimate_record(history: History) -> EstimateRecord | None:
    if not (scores := history.scores):
        return None
    return EstimateRecord(
        estimates=len(scores),
        in_range_percent=round(100 * mean(score.in_range for score in scores), 1),
        median_error_factor=round(median(score.error_factor for score in scores), 2),
        median_width_factor=round(median(score.width_factor for score in scores), 2),
    )
