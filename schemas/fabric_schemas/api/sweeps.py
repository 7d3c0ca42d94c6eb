"""The table of a sweep or a pipeline."""

from typing import Self

from pydantic import JsonValue

from fabric_schemas.api.accounts import csv_of
from fabric_schemas.files.errors import closest, printable
from fabric_schemas.files.job import param_text
from fabric_schemas.model import Model
from fabric_schemas.records import Phase

_OWN_COLUMNS = ("id", "phase", "run_seconds")


class SweepRow(Model):
    id: str
    step: str | None
    attempt: int
    """One more with each repair."""
    phase: Phase
    code: str
    message: str
    run_seconds: float | None
    params: dict[str, JsonValue]
    metrics: dict[str, float]
    """The numbers in its `metrics.json`."""


class SweepTable(Model):
    params: tuple[str, ...]
    """Those in which its jobs differ."""
    metrics: tuple[str, ...]
    rows: tuple[SweepRow, ...]
    """The latest attempt of each job."""

    @property
    def columns(self) -> list[str]:
        """A name that would stand twice gets `params.` or `metrics.` before it."""
        params = [f"params.{name}" if name in _OWN_COLUMNS else name for name in self.params]
        taken = {*_OWN_COLUMNS, *params}
        return [
            *_OWN_COLUMNS,
            *params,
            *(f"metrics.{name}" if name in taken else name for name in self.metrics),
        ]

    def cells(self, row: SweepRow) -> list[JsonValue]:
        own = row.id, row.phase.value, row.run_seconds
        return [*own, *map(row.params.get, self.params), *map(row.metrics.get, self.metrics)]

    def records(self) -> list[dict[str, JsonValue]]:
        """Flat rows, such as `pandas.DataFrame` takes."""
        columns = self.columns
        return [dict(zip(columns, self.cells(row), strict=True)) for row in self.rows]

    def to_csv(self) -> str:
        rows = ([_exact(cell) for cell in self.cells(row)] for row in self.rows)
        return csv_of(self.columns, rows)

    def sorted_by(self, column: str, *, descending: bool = False) -> Self:
        """Rows that lack the value come last. Raises ValueError if there is no such column."""
        if column not in (columns := self.columns):
            meant = closest(column, columns)
            fix = f"Did you mean '{meant}'?" if meant else f"It has {', '.join(columns)}."
            raise ValueError(f"The table has no column '{printable(column)}'. {fix}")
        place = columns.index(column)
        cells = [(self.cells(row)[place], row) for row in self.rows]
        known = [each for each in cells if each[0] is not None]
        known.sort(key=lambda each: _rank(each[0]), reverse=descending)
        rows = [row for _, row in known] + [row for cell, row in cells if cell is None]
        return self.model_copy(update={"rows": tuple(rows)})


def _rank(cell: JsonValue) -> tuple[bool, float, str]:
    """A parameter keeps its spelling, so `1e-3` is text that sorts as a number."""
    text = param_text(cell)
    try:
        return False, float(text), ""
    except ValueError:
        return True, 0, text


def _exact(cell: JsonValue) -> object:
    return param_text(cell) if isinstance(cell, list | dict | bool) else cell
