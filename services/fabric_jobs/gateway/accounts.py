"""What each job used and waited for, and exact totals of that over any period."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fabric_jobs.gateway.present import spans
from fabric_jobs.state.goodput import Spent, time_spent
from fabric_jobs.state.intervals import code_of, is_wait, layer_of
from fabric_schemas.api.accounts import UsageKey, UsageRow, WaitRow
from fabric_schemas.labels import Labels
from fabric_schemas.records import Job
from fabric_schemas.units import DAY_MS, HOUR_MS, format_time

MICRO = 10**6
_PERIOD_LENGTH = {"day": len("2027-01-02"), "month": len("2027-01")}


class Period(NamedTuple):
    """From `start_ms` up to, but not including, `end_ms`."""

    start_ms: int
    end_ms: int

    def overlap_ms(self, start_ms: int, end_ms: int) -> int:
        return max(0, min(end_ms, self.end_ms) - max(start_ms, self.start_ms))

    @property
    def days(self) -> range:
        return range(self.start_ms // DAY_MS, self.end_ms // DAY_MS + 1)


class Held(NamedTuple):
    run: int
    start_ms: int
    end_ms: int
    gpu_milli: int
    nodes: tuple[str, ...]
    hourly_price_micro: int


class Waited(NamedTuple):
    layer: str
    code: str
    start_ms: int
    end_ms: int


class Account(NamedTuple):
    """A job, cut down to what totals need."""

    job: str
    team: str
    name: str
    gpu_milli: int
    held: tuple[Held, ...]
    waited: tuple[Waited, ...]
    spent: tuple[Spent, ...] = ()
    submitter: str | None = None
    labels: Labels = ()


def account_of(job: Job, now_ms: int) -> Account:
    """What is still open counts up to `now_ms`."""
    held = tuple(
        Held(
            run.number,
            run.placed_ms,
            run.placed_ms + run.held_ms(now_ms),
            run.metered_gpu_milli,
            run.nodes,
            run.hourly_price_micro,
        )
        for run in job.runs
    )
    if job.keeps:
        held = tuple(sorted((*held, *_kept(job, now_ms)), key=lambda each: each.start_ms))
    waited = tuple(
        Waited(layer_of(interval), code_of(interval), interval.start_ms, now_ms if end_ms is None else end_ms)
        for interval, end_ms in spans(job)
        if is_wait(interval)
    )
    asked = job.accepted.gpu_milli if job.accepted else 0
    spent = tuple(time_spent(job, now_ms))
    return Account(job.id, job.team, job.name, asked, held, waited, spent, job.submitter, job.labels)


def _kept(job: Job, now_ms: int) -> Iterator[Held]:
    """Nodes that are kept for the operator's check are not the job's to pay for."""
    for keep in job.keeps:
        if not keep.for_check:
            end_ms = max(keep.since_ms, now_ms) if keep.ended_ms is None else keep.ended_ms
            yield Held(
                keep.run - 1, keep.since_ms, end_ms, keep.gpu_milli, keep.nodes, keep.hourly_price_micro
            )


@dataclass(slots=True)
class _Used:
    # Whole numbers until they are shown, so that the parts of a period add up to the period.
    runs: int = 0
    last_run: tuple[str, int] | None = None
    gpu_milli_ms: int = 0
    hourly_micro_ms: int = 0


class UsageTotals:
    def __init__(self, period: Period, by: UsageKey, label: str | None = None) -> None:
        """By label, and with no `label` named, a job counts under each that it has."""
        self._label = label
        self._period = period
        self._by = by
        self._used: dict[tuple[str, str, str], _Used] = defaultdict(_Used)

    def include(self, team: str) -> None:
        """Show a team even if it used nothing."""
        self._used.setdefault((team, "", ""), _Used())

    def add(self, account: Account) -> None:
        for held in account.held:
            for key, held_ms in self._parts(account, held):
                used = self._used[key]
                used.runs += used.last_run != (account.job, held.run)
                used.last_run = account.job, held.run
                used.gpu_milli_ms += held.gpu_milli * held_ms
                used.hourly_micro_ms += held.hourly_price_micro * held_ms

    def _parts(self, account: Account, held: Held) -> Iterator[tuple[tuple[str, str, str], int]]:
        # A run of no length counts in the period that it starts in.
        if (
            held.start_ms >= self._period.end_ms
            or max(held.start_ms, held.end_ms - 1) < self._period.start_ms
        ):
            return
        inside = Period(max(held.start_ms, self._period.start_ms), min(held.end_ms, self._period.end_ms))
        if self._by in _PERIOD_LENGTH:
            for day in inside.days:
                if held_ms := inside.overlap_ms(day * DAY_MS, (day + 1) * DAY_MS):
                    yield (account.team, format_time(day * DAY_MS)[: _PERIOD_LENGTH[self._by]], ""), held_ms
        else:
            for detail, name in self._groups(account):
                yield (account.team, detail, name), inside.end_ms - inside.start_ms

    def _groups(self, account: Account) -> list[tuple[str, str]]:
        match self._by:
            case "job":
                return [(account.job, account.name)]
            case "user":
                return [(account.submitter or "", "")]
            case "label":
                own = [(f"{key}={value}", "") for key, value in account.labels if self._label in (None, key)]
                return own or [("", "")]
        return [("", "")]

    def rows(self) -> list[UsageRow]:
        by_job = self._by == "job"
        return [
            UsageRow(
                team=team,
                job=detail if by_job else None,
                name=name if by_job else None,
                period=detail if self._by in _PERIOD_LENGTH else None,
                user=detail or None if self._by == "user" else None,
                label=detail or None if self._by == "label" else None,
                runs=used.runs,
                gpu_seconds=used.gpu_milli_ms / MICRO,
                cost=round(used.hourly_micro_ms / (HOUR_MS * MICRO), 6),
            )
            for (team, detail, name), used in sorted(self._used.items())
        ]


@dataclass(slots=True)
class _Waiting:
    jobs: int = 0
    ms: int = 0
    gpu_milli_ms: int = 0
    last_job: str = ""


class WaitTotals:
    def __init__(self, period: Period) -> None:
        self._period = period
        self._waiting: dict[tuple[str, str, str], _Waiting] = defaultdict(_Waiting)

    def add(self, account: Account) -> None:
        for waited in account.waited:
            if waited_ms := self._period.overlap_ms(waited.start_ms, waited.end_ms):
                total = self._waiting[account.team, waited.layer, waited.code]
                total.jobs += total.last_job != account.job
                total.last_job = account.job
                total.ms += waited_ms
                total.gpu_milli_ms += waited_ms * account.gpu_milli

    def rows(self) -> list[WaitRow]:
        """The longest first."""
        return [
            WaitRow(
                team=team,
                layer=layer,
                code=code,
                jobs=total.jobs,
                seconds=total.ms / 1000,
                gpu_seconds=total.gpu_milli_ms / MICRO,
            )
            for (team, layer, code), total in sorted(
                self._waiting.items(), key=lambda item: (-item[1].ms, item[0])
            )
        ]
