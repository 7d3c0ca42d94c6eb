"""CSV tables as people and spreadsheets save them. A bad cell is named by file, line and column."""

import csv
import difflib
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from fabric_schemas.files.errors import printable

T = TypeVar("T")

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30
MOST_PROBLEMS_SHOWN = 10
LARGEST_NUMBER = 10**12
NO_NUMBER = frozenset({"", "-", "na", "n/a", "nan", "none", "null"})

_PLAIN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_DIGIT_SPACERS = re.compile(r"(?<=\d)[ _'\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_GROUPED = {
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
# Cells that can be read in one way only, and so show which decimal mark the file uses.
_SHOWS_MARK = {
    ",": re.compile(r"[\d.]*,(\d{1,2}|\d{4,})|0,\d+|\d{1,3}(\.\d{3}){2,}"),
    ".": re.compile(r"[\d,]*\.(\d{1,2}|\d{4,})|0\.\d+|\d{1,3}(,\d{3}){2,}"),
}


class TableError(ValueError):
    """What is wrong with a table, one problem a line, ready to show."""

    def __init__(self, text: str) -> None:
        super().__init__("\n".join(printable(line, len(line)) for line in text.split("\n")))


@dataclass(frozen=True, slots=True)
class _Layout:
    file: str
    positions: Mapping[str, int]
    decimal_mark: str | None


@dataclass(slots=True)
class Row:
    """One line of a table. Each getter returns a checked value or raises `TableError`."""

    line: int
    _cells: Sequence[str]
    _layout: _Layout

    def error(self, column: str, problem: str) -> TableError:
        return TableError(f"{self._layout.file}, line {self.line}, column {column}: {problem}")

    def has(self, column: str) -> bool:
        return column in self._layout.positions

    def text(self, column: str, default: str | None = None) -> str:
        position = self._layout.positions.get(column)
        cell = self._cells[position].strip() if position is not None and position < len(self._cells) else ""
        if cell:
            return cell
        if default is None:
            raise self.error(column, "a value is required")
        return default

    def optional_number(self, column: str) -> float | None:
        cell = self.text(column, "")
        if cell.casefold() in NO_NUMBER:
            return None
        value = (
            int(cell) if cell.isascii() and cell.isdigit() and len(cell) < 20 else self._spelt(column, cell)
        )
        if not 0 <= value <= LARGEST_NUMBER:
            raise self.error(column, f"{cell[:40]!r} is not between 0 and {LARGEST_NUMBER:,}")
        return value

    def number(self, column: str, default: float | None = None) -> float:
        value = self.optional_number(column)
        if value is not None:
            return value
        if default is None:
            raise self.error(column, "a number is required")
        return default

    def integer(self, column: str, default: int | None = None, *, least: int = 0) -> int:
        value = self.number(column, default)
        if value != int(value) or value < least:
            raise self.error(column, f"{self.text(column, '')!r} is not a whole number of {least} or more")
        return int(value)

    def _spelt(self, column: str, cell: str) -> float:
        digits = _DIGIT_SPACERS.sub("", cell.strip("$ \u00a0"))
        mark = self._layout.decimal_mark
        if mark is None and _GROUPED[","].fullmatch(digits):
            raise self.error(
                column,
                f"{cell!r} could be {digits.replace(',', '')} or {digits.replace(',', '.')}; say which",
            )
        grouping = "." if mark == "," else ","
        if _GROUPED[grouping].fullmatch(digits):
            digits = digits.replace(grouping, "")
        if mark == ",":
            digits = digits.replace(",", ".")
        if not _PLAIN.fullmatch(digits):
            raise self.error(column, f"{cell[:40]!r} is not a number")
        return float(digits)


def read_table(
    data: bytes,
    file: str,
    parse: Callable[[Row], T],
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    key: Sequence[str] = (),
) -> list[T]:
    """Parse every row, or report the bad ones together. No two rows may share the `key` columns."""
    records: list[T] = []
    problems: list[str] = []
    first_line_of: dict[tuple[str, ...], int] = {}
    for row in _rows(decode_text(data, file), file, required, optional):
        try:
            records.append(parse(row))
            name = tuple(row.text(column, "") for column in key)
            if key and (first := first_line_of.setdefault(name, row.line)) != row.line:
                raise row.error(key[-1], f"{name[-1]!r} is already on line {first}")
        except TableError as problem:
            problems.append(str(problem))
    if len(problems) > MOST_PROBLEMS_SHOWN:
        problems[MOST_PROBLEMS_SHOWN:] = [f"{file}: {len(problems) - MOST_PROBLEMS_SHOWN} more bad rows"]
    if problems:
        raise TableError("\n".join(problems))
    return records


def decode_text(data: bytes, file: str) -> str:
    if (encoding := json.detect_encoding(data)) == "utf-16":  # with its byte order mark
        return data.decode(encoding, errors="replace")
    if b"\0" in data:
        raise TableError(f"{file} is not text; save it in UTF-8")
    try:
        return data.decode(encoding).rstrip("\x1a")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip(" \t\ufeff\u00a0").casefold())


def _lines(text: str, file: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise TableError(f"{file}, line {line}: {error}; is a quote left open?") from None


def _find_header(text: str, file: str, known: set[str]) -> tuple[str, int, list[str]]:
    """The separator and line that name the most columns: titles and notes may stand above the header."""
    candidates = [
        (separator, line, [_column_name(cell) for cell in cells])
        for separator in SEPARATORS
        for line, cells in islice(_lines(text[:65536], file, separator), HEADER_WITHIN_LINES)
    ]
    if not candidates:
        raise TableError(f"{file} is empty")
    return max(candidates, key=lambda candidate: len(known.intersection(candidate[2])))


def _check_header(header: list[str], where: str, required: Sequence[str], optional: Sequence[str]) -> None:
    absent = [name for name in (*required, *optional) if name not in header]
    for name in header:
        if name in required or name in optional:
            if header.count(name) > 1:
                raise TableError(f"{where}, column {name}: the header names it twice")
        # Other columns are the user's own, but a misspelt one would be dropped in silence.
        elif meant := difflib.get_close_matches(name, absent, n=1, cutoff=0.8):
            raise TableError(f"{where}, column {name}: no such column; did you mean {meant[0]}?")
    if missing := [name for name in required if name in absent]:
        raise TableError(f"{where}: the header lacks {', '.join(missing)}")


def _rows(text: str, file: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Row]:
    separator, header_line, header = _find_header(text, file, {*required, *optional})
    _check_header(header, f"{file}, line {header_line}", required, optional)
    positions = {name: header.index(name) for name in (*required, *optional) if name in header}
    body = [
        (line, cells)
        for line, cells in _lines(text, file, separator)
        if line > header_line and not (cells[0].startswith("#") and len(cells) < len(required))
    ]
    if body and body[-1][1][0].strip().casefold() in ("total", "totals", "sum"):
        raise TableError(
            f"{file}, line {body[-1][0]}: this looks like a row of totals; delete it or rename it"
        )
    layout = _Layout(
        file, positions, _decimal_mark(body, separator) if separator != "," or '"' in text else "."
    )
    for line, cells in body:
        if any(map(str.strip, cells[len(header) :])):
            raise TableError(
                f"{file}, line {line}: {len(cells)} cells under a header of {len(header)};"
                f" quote a value that holds {separator!r}"
            )
        repeats_header = cells[-1][:1].isalpha() and [_column_name(cell) for cell in cells] == header
        if not repeats_header:
            yield Row(line, cells, layout)


def _decimal_mark(body: list[tuple[int, list[str]]], separator: str) -> str | None:
    marked = {cell.strip("$ ") for _, cells in body for cell in cells if "," in cell or "." in cell}
    for mark, shows in _SHOWS_MARK.items():
        if any(map(shows.fullmatch, marked)):
            return mark
    # Where the comma is a decimal mark, spreadsheets separate cells with something else.
    return "." if separator == "," else None
