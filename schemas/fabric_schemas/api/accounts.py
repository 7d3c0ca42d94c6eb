"""Totals over a period: what was used, and what was waited for."""

import csv
import io
from collections.abc import Container, Iterable
from decimal import Decimal
from typing import Literal

from fabric_schemas.api import Moment
from fabric_schemas.model import Model

UsageKey = Literal["team", "job", "day", "month", "user", "label"]


class UsageRow(Model):
    team: str
    job: str | None = None
    name: str | None = None
    period: str | None = None
    """A day or a month in UTC, such as `2027-01-02` or `2027-01`."""
    runs: int
    gpu_seconds: float
    cost: float
    """In US dollars, at the prices in force when each run was placed."""
    user: str | None = None
    label: str | None = None
    """Such as `project=atlas`. Null for the jobs that have none."""


class WaitRow(Model):
    team: str
    layer: str
    code: str
    jobs: int
    seconds: float
    gpu_seconds: float
    """The wait, weighed by the GPUs that each job asked for."""


class GoodputRow(Model):
    """In GPU-seconds, of the GPUs that jobs asked for. A job without any counts as one."""

    team: str
    job: str | None = None
    name: str | None = None
    goodput: float
    """The part of all five that is `trained`."""
    trained: float = 0
    queued: float = 0
    """Before a first run, and after a preemption."""
    starting: float = 0
    """From placement until the command starts."""
    faults: float = 0
    """Waiting to run again, after any other end."""
    redone: float = 0
    """Work that was lost: all of a run that did not complete, past its last `checkpoint_interval`."""


class TeamSeries(Model):
    team: str
    guaranteed: float
    limit: float | None
    """In GPUs, like the guarantee, by the configuration that is in force now."""
    end: Moment
    """Of the last step."""
    step_seconds: float
    gpus: tuple[float, ...]
    """Held on average during each step, the oldest first."""
    peaks: tuple[float, ...] = ()
    """The most that it held at once during each step."""
    held: float = 0
    """GPUs, now."""
    guarantees: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    """Every limit in words, like the guarantees: those of one model and of its department too."""
    is_removed: bool = False
    """The operator's file no longer has it."""


def to_csv(kind: type[Model], rows: Iterable[Model], *, without: Container[str] = ()) -> str:
    columns = [name for name in kind.model_fields if name not in without]
    return csv_of(columns, ([_rounded(getattr(row, name)) for name in columns] for row in rows))


def csv_of(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (columns, *rows))
    return text.getvalue()


def usage_csv(rows: Iterable[UsageRow], by: UsageKey) -> str:
    """Spreadsheets go by position, so a grouping adds its column only where it is asked for."""
    return to_csv(UsageRow, rows, without={"user", "label"} - {by})


def _rounded(value: object) -> object:
    return Decimal(f"{value:.6f}".rstrip("0").removesuffix(".")) if isinstance(value, float) else value


def _inert(value: object) -> object:
    # A spreadsheet would run such text as a formula, and an apostrophe tells it not to.
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(tuple("=+-@")) or value[:1] in ("\t", "\r")
    )
    return f"'{value}" if is_formula else value
