"""Totals over a period, from the log alone."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from fabric_jobs.gateway.accounts import Period, UsageTotals, WaitTotals, account_of
from fabric_jobs.gateway.deps import Anyone, Live, Team, When, read_moment
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.goodput import GoodputTotals
from fabric_jobs.gateway.series import UsageSeries, team_series
from fabric_schemas.api.accounts import GoodputRow, TeamSeries, UsageKey, UsageRow, WaitRow, to_csv, usage_csv
from fabric_schemas.units import DAY_MS

router = APIRouter(prefix="/v1", tags=["accounts"])


async def _period(gateway: Live, _: Anyone, since: When = None, until: When = None) -> Period:
    now_ms = gateway.now_ms()
    start_ms = read_moment("since", since, now_ms) if since else 0
    # Other services' clocks may be ahead of this one, so an open period has no end.
    end_ms = read_moment("until", until, now_ms) if until else max(start_ms, now_ms) + DAY_MS
    if end_ms < start_ms:
        raise Refusal(422, "invalid", "`since` is later than `until`: swap them.")
    return Period(start_ms, end_ms)


Asked = Annotated[Period, Depends(_period)]
Format = Annotated[Literal["json", "csv"], Query(alias="format")]
_OR_CSV: dict[int | str, dict[str, object]] = {200: {"content": {"text/csv": {}}}}


@router.get("/usage", response_model=list[UsageRow], responses=_OR_CSV)
async def usage(
    gateway: Live,
    period: Asked,
    by: UsageKey = "team",
    key: Annotated[str | None, Query(description="With `by=label`: only this label's values.")] = None,
    team: Team = None,
    form: Format = "json",
) -> list[UsageRow] | Response:
    """GPU-seconds and cost. A run that crosses an edge of the period counts for the part inside."""
    if key and by != "label":
        raise Refusal(422, "invalid", "`key` names a label: give it with `by=label`.")
    totals = UsageTotals(period, by, key.strip().lower() if key else None)
    if by == "team":
        for name in gateway.state.config.teams:
            if team in (None, name):
                totals.include(name)
    async for account in gateway.view.accounts(period, team, gateway.now_ms(), only_if_run=True):
        totals.add(account)
    return totals.rows() if form == "json" else Response(usage_csv(totals.rows(), by), media_type="text/csv")


@router.get("/usage/series")
async def usage_series(
    gateway: Live, period: Asked, team: Team = None, points: Annotated[int, Query(ge=1, le=1000)] = 96
) -> list[TeamSeries]:
    """The GPUs that each team held in equal steps, on average and at most. By default, of the last day."""
    now_ms = gateway.now_ms()
    end_ms = min(period.end_ms, now_ms)
    series = UsageSeries(Period(min(period.start_ms or end_ms - DAY_MS, end_ms), end_ms), points)
    async for account in gateway.view.accounts(series.period, team, now_ms, only_if_run=True):
        series.add(account)
    return list(team_series(series, gateway.state, team, now_ms))


@router.get("/goodput", response_model=list[GoodputRow], responses=_OR_CSV)
async def goodput(
    gateway: Live,
    period: Asked,
    by: Literal["team", "job"] = "team",
    team: Team = None,
    job: Annotated[str | None, Query(description="Only this job, or this sweep's.")] = None,
    form: Format = "json",
) -> list[GoodputRow] | Response:
    """The time that trained, against the time lost to queueing, start-up, faults and work done twice."""
    totals = GoodputTotals(period, by_job=by == "job" or job is not None)
    if job is not None:
        members = [each.id for each in await gateway.view.members(await gateway.find(job))]
        for each in await gateway.view.jobs(members) or [await gateway.job(job)]:
            totals.add(account_of(each, gateway.now_ms()))
    else:
        async for account in gateway.view.accounts(period, team, gateway.now_ms()):
            totals.add(account)
    rows = totals.rows()
    return rows if form == "json" else Response(to_csv(GoodputRow, rows), media_type="text/csv")


@router.get("/waits", response_model=list[WaitRow], responses=_OR_CSV)
async def waits(
    gateway: Live, period: Asked, team: Team = None, form: Format = "json"
) -> list[WaitRow] | Response:
    """Where waiting time went, by team, layer and reason, the longest first."""
    totals = WaitTotals(period)
    async for account in gateway.view.accounts(period, team, gateway.now_ms()):
        totals.add(account)
    return (
        totals.rows() if form == "json" else Response(to_csv(WaitRow, totals.rows()), media_type="text/csv")
    )
