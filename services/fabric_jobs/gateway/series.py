"""The GPUs that each team held over a period, beside what it is entitled to now."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from fabric_jobs.advice.figures import team_figures
from fabric_jobs.gateway.accounts import Account, Period
from fabric_jobs.policy.entitlements import Entitlements
from fabric_jobs.state import State
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_schemas.api.accounts import TeamSeries
from fabric_schemas.claim import WHOLE_GPU
from fabric_schemas.config.teams import Team
from fabric_schemas.reasons.admission import GPU


class UsageSeries:
    """Equal steps that end where the period does."""

    def __init__(self, period: Period, points: int) -> None:
        self._points, self._step_ms = points, max(1, -((period.start_ms - period.end_ms) // points))
        self.period = Period(period.end_ms - points * self._step_ms, period.end_ms)
        self.changes: dict[str, Counter[int]] = defaultdict(Counter)
        """By team and by time into the period, how much more it held from then on."""

    def add(self, account: Account) -> None:
        origin_ms, end_ms = self.period
        for held in account.held:
            if held.gpu_milli and self.period.overlap_ms(held.start_ms, held.end_ms):
                changes = self.changes[account.team]
                changes[max(held.start_ms, origin_ms) - origin_ms] += held.gpu_milli
                changes[min(held.end_ms, end_ms) - origin_ms] -= held.gpu_milli

    def of(self, name: str, team: Team) -> TeamSeries:
        step_ms, totals, peaks = self._step_ms, [0] * self._points, [0] * self._points
        milli = since_ms = 0
        for until_ms, change in sorted(self.changes.get(name, {}).items()):
            for step in range(since_ms // step_ms, -(-until_ms // step_ms)):
                totals[step] += milli * (min(until_ms, (step + 1) * step_ms) - max(since_ms, step * step_ms))
                peaks[step] = max(peaks[step], milli)
            milli, since_ms = milli + change, until_ms
        limit_milli = team.limit.gpu_milli
        return TeamSeries(
            team=name,
            guaranteed=(team.guaranteed.gpu_milli or sum(team.guaranteed.models.values())) / WHOLE_GPU,
            limit=None if limit_milli is None else limit_milli / WHOLE_GPU,
            end=self.period.end_ms,
            step_seconds=step_ms / 1000,
            gpus=tuple(round(total / step_ms / WHOLE_GPU, 3) for total in totals),
            peaks=tuple(peak / WHOLE_GPU for peak in peaks),
        )


def team_series(series: UsageSeries, state: State, only: str | None, now_ms: int) -> Iterator[TeamSeries]:
    """The operator's teams, and then those that hold or held GPUs though they have been removed."""
    teams = state.config.teams
    figures = team_figures(state, Entitlements(state.config, state.usage), now_ms)
    entitled = {(row.name, row.is_department): row for row in figures}
    removed = (series.changes.keys() | state.usage.holders) - {*teams, PROBE_TEAM}
    for name in (*teams, *sorted(removed)):
        if only not in (None, name):
            continue
        now: dict[str, object] = {"held": state.usage.of(name).held.get(GPU, 0) / WHOLE_GPU}
        if own := entitled.get((name, False)):
            above = entitled.get((own.department or "", True))
            shared = (
                [f"{limit} for all of department {above.name}" for limit in above.limits] if above else []
            )
            now |= {"guarantees": own.guaranteed, "limits": (*own.limits, *shared)}
        yield series.of(name, teams.get(name) or Team()).model_copy(update=now | {"is_removed": own is None})
