"""`fabctl simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(simulate)


def simulate(
    nodes: Annotated[
        Path | None, typer.Option(help="The fleet, as CSV. Without it, what the operator's file declares.")
    ] = None,
    jobs: Annotated[Path | None, typer.Option(help="The workload, as CSV.")] = None,
    sacct: Annotated[
        Path | None,
        typer.Option(help="Take it from `sacct --parsable2`, and compare the waits with Slurm's."),
    ] = None,
    faults: Annotated[Path | None, typer.Option(help="When nodes fail, as CSV.")] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Take the workload from the live log.")] = False,
    log: Annotated[Path | None, typer.Option(help="Take it from a log saved with `fabctl events`.")] = None,
    config: Annotated[Path | None, typer.Option(help="The operator's file to simulate under.")] = None,
    runs: Annotated[Path | None, typer.Option(help="Write every run here, as CSV.")] = None,
    estimates: Annotated[
        Path | None, typer.Option(help="Write the start that each job is told at submission here, as CSV.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Write a report with plots here, as HTML.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a workload through the services' own rules, on a virtual clock."""
    if bool(jobs) + bool(sacct) + (replay or bool(log)) != 1:
        raise CommandError("give one workload: --jobs FILE, --sacct FILE, --log FILE or --replay")
    jobs = jobs or sacct
    if not jobs and (nodes or estimates or faults):
        raise CommandError("--nodes, --faults and --estimates go with --jobs or --sacct; a log has its own")
    if jobs and not (nodes or config):
        raise CommandError("there is no fleet: give --nodes FILE, or a --config that declares pools")
    _check_outputs([runs, estimates, report], [nodes, jobs, faults, log, config])

    from fabric_jobs.cli import simulating
    from fabric_jobs.cli.output import note

    if jobs:
        schedules, caveats = simulating.from_tables(
            config, nodes, jobs, estimates, faults, is_sacct=bool(sacct)
        )
    else:
        schedules, caveats = simulating.from_log(config, log), []
    sources = {"Workload": jobs or log or "the live log", "Nodes": nodes, "Operator's file": config}
    subject = " ".join(f"{name}: {path}." for name, path in sources.items() if path)
    simulating.show(schedules, " ".join([subject, *caveats]), runs, report, as_json)
    for caveat in caveats:
        note(caveat)


def _check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before the simulation, which may take minutes."""
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise CommandError(f"{path} is named twice, and would be overwritten: choose another name")
        if path.is_dir() or not path.parent.is_dir():
            raise CommandError(f"cannot write {path}: name a file in a folder that exists")
        taken.add(path.resolve())
