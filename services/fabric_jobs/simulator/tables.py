"""The CSV files of `fabctl simulate`: nodes and jobs in, runs and estimates out."""

import csv
import gzip
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fabric_schemas.files.table import Row, TableError, read_table
from fabric_schemas.units import MIB, SECOND_MS

MOST_GPUS_PER_NODE = 64
MOST_REPLICAS = 4096
_TRUTH = TypeAdapter(bool)


@dataclass(frozen=True, slots=True)
class NodeRow:
    name: str
    cpu_milli: int
    memory_bytes: int
    gpus: int
    gpu_model: str


@dataclass(frozen=True, slots=True)
class JobRow:
    name: str
    team: str
    submit_ms: int
    runtime_ms: int
    timeout_ms: int
    replicas: int
    cpu_milli: int
    memory_bytes: int
    gpu_milli: int
    gpu_models: tuple[str, ...]
    priority: str
    deadline_ms: int | None
    max_wait_ms: int | None
    checkpoint_ms: int | None
    one_per_node: bool = False
    retries: int | None = None
    exit_code: int = 0
    """With which each of its runs ends."""
    submitter: str | None = None
    title: str = ""
    """What a job file gives as its `name`."""
    pools: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class RunRow:
    job: str
    run: int
    replica: int
    node: str
    gpus: tuple[int, ...]
    start_ms: int
    end_ms: int
    outcome: str


@dataclass(frozen=True, slots=True)
class EstimateRow:
    job: str
    low_ms: int
    likely_ms: int
    high_ms: int


def read_nodes(path: Path) -> list[NodeRow]:
    columns = ("node", "cpu_milli", "memory_mib", "gpus", "gpu_model")
    return read_table(read_file(path), str(path), _node, required=columns, key=["node"])


def read_jobs(path: Path, priorities: Sequence[str]) -> list[JobRow]:
    """Read a workload whose jobs may use the named priority classes."""
    return read_table(
        read_file(path),
        str(path),
        partial(_job, priorities={name.casefold(): name for name in priorities}),
        required=("job", "submit_s", "runtime_s", "timeout_s", "cpu_milli", "memory_mib", "gpu_milli"),
        optional=(
            "team",
            "replicas",
            "gpu_models",
            "priority",
            "deadline_s",
            "max_wait_s",
            "checkpoint_s",
            "one_per_node",
            "retries",
            "exit_code",
            "submitter",
            "name",
        ),
        key=["job"],
    )


def write_runs(path: Path, runs: Iterable[RunRow]) -> None:
    _write(
        path,
        ("job", "run", "replica", "node", "gpus", "start_s", "end_s", "outcome"),
        (
            (
                _inert(run.job),
                run.run,
                run.replica,
                _inert(run.node),
                "|".join(map(str, run.gpus)),
                _seconds(run.start_ms),
                _seconds(run.end_ms),
                run.outcome,
            )
            for run in runs
        ),
    )


def write_estimates(path: Path, estimates: Iterable[EstimateRow]) -> None:
    _write(
        path,
        ("job", "low_s", "likely_s", "high_s"),
        (
            (_inert(told.job), *map(_seconds, (told.low_ms, told.likely_ms, told.high_ms)))
            for told in estimates
        ),
    )


def read_file(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise TableError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _node(row: Row) -> NodeRow:
    gpus = row.integer("gpus", 0)
    if gpus > MOST_GPUS_PER_NODE:
        raise row.error("gpus", f"{gpus} is more than the {MOST_GPUS_PER_NODE} that a node can have")
    return NodeRow(
        name=row.text("node"),
        cpu_milli=row.integer("cpu_milli"),
        memory_bytes=row.integer("memory_mib") * MIB,
        gpus=gpus,
        gpu_model=row.text("gpu_model") if gpus else "",
    )


def _job(row: Row, priorities: dict[str, str]) -> JobRow:
    gpu_milli = row.integer("gpu_milli", 0)
    if gpu_milli > 1000 and gpu_milli % 1000:
        raise row.error("gpu_milli", f"{gpu_milli} is neither whole GPUs nor a slice of one (under 1000)")
    replicas = row.integer("replicas", 1, least=1)
    if replicas > MOST_REPLICAS:
        raise row.error("replicas", f"{replicas} is more than the {MOST_REPLICAS} that a job can have")
    priority = row.text("priority", "")
    if priority and priority.casefold() not in priorities:
        raise row.error("priority", f"{priority!r} is not one of {', '.join(priorities.values())}")
    return JobRow(
        name=row.text("job"),
        team=row.text("team", "default"),
        submit_ms=round(row.number("submit_s") * SECOND_MS),
        runtime_ms=round(row.number("runtime_s") * SECOND_MS),
        timeout_ms=_period_ms(row, "timeout_s"),
        replicas=replicas,
        cpu_milli=row.integer("cpu_milli"),
        memory_bytes=row.integer("memory_mib") * MIB,
        gpu_milli=gpu_milli,
        gpu_models=tuple(filter(None, map(str.strip, row.text("gpu_models", "").split("|")))),
        priority=priorities.get(priority.casefold(), ""),
        deadline_ms=_optional_ms(row, "deadline_s"),
        max_wait_ms=_optional_ms(row, "max_wait_s"),
        checkpoint_ms=None
        if row.optional_number("checkpoint_s") is None
        else _period_ms(row, "checkpoint_s"),
        retries=None if row.optional_number("retries") is None else row.integer("retries"),
        exit_code=row.integer("exit_code", 0),
        one_per_node=_is_true(row, "one_per_node"),
        submitter=row.text("submitter", "") or None,
        title=row.text("name", ""),
    )


def _is_true(row: Row, column: str) -> bool:
    text = row.text(column, "false")
    try:
        return _TRUTH.validate_python(text)
    except ValidationError:
        raise row.error(column, f"{text!r} is neither true nor false") from None


def _optional_ms(row: Row, column: str) -> int | None:
    seconds = row.optional_number(column)
    return None if seconds is None else round(seconds * SECOND_MS)


def _period_ms(row: Row, column: str) -> int:
    period_ms = round(row.number(column) * SECOND_MS)
    if not period_ms:
        raise row.error(column, "must be more than 0")
    return period_ms


def _seconds(time_ms: int) -> str:
    seconds, ms = divmod(time_ms, SECOND_MS)
    return f"{seconds}.{ms:03}" if ms else str(seconds)


def _inert(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text


def _write(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
