"""The work of `fabctl simulate`, apart from the command so that `--help` need not import it."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from pydantic_core import to_json
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.output import console, note, print_json, print_table, working
from fabric_jobs.cli.slurm_history import UNDER_SLURM, caveats, print_waits, waits_as_data
from fabric_jobs.client import Client
from fabric_jobs.client.files import load_config
from fabric_jobs.simulator import figures, replay, sacct, tables, workload
from fabric_jobs.simulator.faults import read_faults
from fabric_jobs.simulator.figures import Schedule
from fabric_schemas.config import Config
from fabric_schemas.files.table import TableError, decode_text

SIMULATED = "simulated"


def from_tables(
    config: Path | None,
    nodes: Path | None,
    jobs: Path,
    estimates: Path | None,
    faults: Path | None = None,
    *,
    is_sacct: bool = False,
) -> tuple[dict[str, Schedule], list[str]]:
    """Gives the schedules, and what their reader must know."""
    rules = load_config(config) if config else Config()
    try:
        fleet = tables.read_nodes(nodes) if nodes else None
        # A pipe cannot be read twice.
        is_sacct = is_sacct or (jobs.is_file() and sacct.is_sacct(tables.read_file(jobs)))
        history = sacct.read_history(tables.read_file(jobs), str(jobs), rules) if is_sacct else None
        rows = history.jobs if history else tables.read_jobs(jobs, list(rules.policy.classes))
    except TableError as error:
        raise CommandError(str(error)) from None
    if config and (unlisted := workload.unlisted_teams(rules, rows)):
        note(
            f"{config} does not list these teams, which get a weight of 1 and no limit: {', '.join(unlisted)}"
        )
    told: list[tables.EstimateRow] | None = [] if estimates else None
    try:
        with _progress(len(rows)) as progress:
            trace = partial(read_faults, faults) if faults else None
            schedule = workload.simulate(rules, fleet, rows, estimates=told, faults=trace, progress=progress)
    except TableError as error:
        raise CommandError(str(error)) from None
    if estimates:
        tables.write_estimates(estimates, told or ())
    if history:
        return {UNDER_SLURM: history.as_it_ran(schedule.fleet), SIMULATED: schedule}, caveats(
            history, schedule
        )
    return {SIMULATED: schedule}, []


def from_log(config: Path | None, log: Path | None) -> dict[str, Schedule]:
    rules = load_config(config) if config else None
    try:
        with working("Reading the log"):
            past = replay.past_of(replay.read_log(_lines(log), str(log or "the live log")))
    except (replay.LogError, TableError) as error:
        raise CommandError(str(error)) from None
    with _progress(len(past.jobs)) as progress:
        return {"as it ran": past.schedule, SIMULATED: replay.replay(past, rules or past.config, progress)}


def show(
    schedules: dict[str, Schedule], subject: str, runs: Path | None, report: Path | None, as_json: bool
) -> None:
    if runs:
        tables.write_runs(runs, schedules[SIMULATED].runs)
    if report:
        from fabric_jobs.simulator.report import render

        with working("Drawing the report"):
            report.write_text(render(schedules, subject), encoding="utf-8")
    if as_json:
        sides = {name.lower().replace(" ", "_"): each for name, each in schedules.items()}
        groups = waits_as_data if UNDER_SLURM in schedules else lambda _: {}
        print_json({name: asdict(figures.totals(each)) | groups(each) for name, each in sides.items()})
        return
    print_table(["", *(f">{name}" for name in schedules)], figures.side_by_side(schedules.values()))
    if UNDER_SLURM in schedules:
        print_waits(schedules)


def _lines(log: Path | None) -> Iterator[str | bytes]:
    if log:
        yield from decode_text(tables.read_file(log), str(log)).split("\n")
        return
    with Client() as client:
        yield from map(to_json, client.events())


@contextmanager
def _progress(jobs: int) -> Iterator[Callable[[int], None]]:
    # The state is many small objects without cycles, and looking for cycles would take a fifth of the time.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, 50, 100)
    columns = (
        "Simulating",
        BarColumn(),
        MofNCompleteColumn(),
        "jobs",
        TimeElapsedColumn(),
        TimeRemainingColumn(),
    )
    bar = Progress(*columns, console=console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    try:
        with bar:
            task = bar.add_task("", total=jobs)
            yield lambda ended: bar.update(task, completed=ended)
    finally:
        gc.set_threshold(*thresholds)
