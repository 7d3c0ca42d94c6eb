"""Goodput over a period, by team or by job."""

from collections import Counter, defaultdict

from fabric_jobs.gateway.accounts import MICRO, Account, Period
from fabric_schemas.api.accounts import GoodputRow
from fabric_schemas.claim import WHOLE_GPU


class GoodputTotals:
    def __init__(self, period: Period, *, by_job: bool) -> None:
        self._period, self._by_job = period, by_job
        self._milli_ms: dict[tuple[str, str | None, str | None], Counter[str]] = defaultdict(Counter)

    def add(self, account: Account) -> None:
        key = (account.team, account.job, account.name) if self._by_job else (account.team, None, None)
        for spent in account.spent:
            if spent_ms := self._period.overlap_ms(spent.start_ms, spent.end_ms):
                self._milli_ms[key][spent.use] += spent_ms * (account.gpu_milli or WHOLE_GPU)

    def rows(self) -> list[GoodputRow]:
        return [
            GoodputRow(
                team=team,
                job=job,
                name=name,
                goodput=round(uses["trained"] / uses.total(), 6),
                **{use: milli_ms / MICRO for use, milli_ms in uses.items()},
            )
            for (team, job, name), uses in sorted(self._milli_ms.items())
        ]
