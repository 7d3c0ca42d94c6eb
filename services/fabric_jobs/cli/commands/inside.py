"""Seeing inside a job: `top`, `files` and `fetch`."""

from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.options import AsJson, JobId, Replica

if TYPE_CHECKING:
    from collections.abc import Callable

    from fabric_schemas.api.use import RunUse, Series

_BARS = "▁▂▃▄▅▆▇█"
_CHART_COLUMNS = 30
_REFRESH_S = 5


def register(app: typer.Typer) -> None:
    app.command()(top)
    app.command()(files)
    app.command()(fetch)


def top(
    job: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Show it again until the run ends.")] = False,
    run: Annotated[int | None, typer.Option(min=1, help="The default is the latest.")] = None,
    replica: Replica = 0,
    as_json: AsJson = False,
) -> None:
    """Show a job's CPU, memory and GPU use against what it asked for, and what to ask for next time."""
    from fabric_jobs.cli.output import console, print_json
    from fabric_jobs.client import Client

    with Client() as client:
        while True:
            use = client.use(job, run=run, replica=replica)
            if as_json:
                print_json(use, one_line=follow)
            else:
                if follow:
                    console().clear()
                _print_use(use)
            if not (follow and use.live):
                return
            run = use.run
            client.job(job, wait_s=_REFRESH_S)


def _print_use(use: "RunUse") -> None:
    from fabric_jobs.cli.output import note, print_table, say
    from fabric_schemas.units import format_bytes

    def in_bytes(value: float) -> str:
        return format_bytes(round(value))

    def plain(value: float) -> str:
        return f"{round(value, 2):g}"

    def row(name: str, series: "Series", show: "Callable[[float], str]") -> list[str]:
        figures = map(show, (series.latest, series.mean, series.peak))
        against = [show(series.asked), f"{series.peak / series.asked:.0%}"] if series.asked else ["", ""]
        return [name, *figures, *against, _chart(series)]

    kinds = (
        ("cores", use.cpu, plain),
        ("memory", use.memory, in_bytes),
        ("GPUs busy", use.gpu, plain),
        ("GPU memory", use.gpu_memory, in_bytes),
    )
    if rows := [row(name, series, show) for name, series, show in kinds if series]:
        which = f"run {use.run}" + f", replica {use.replica} of {use.replicas}" * (use.replicas > 1)
        latest = ">now" if use.live else ">last"
        print_table((which, latest, ">mean", ">peak", ">asked", ">peak/asked", "over time"), rows)
    if use.note:
        note(use.note)
    for line in use.advice:
        say(f"Next time: {line}")


def _chart(series: "Series") -> str:
    values, full = [each.value for each in series.samples], max(series.asked, series.peak) or 1
    step = -(-len(values) // _CHART_COLUMNS)
    heights = (max(values[start : start + step]) / full for start in range(0, len(values), step))
    return "".join(_BARS[min(int(height * len(_BARS)), len(_BARS) - 1)] for height in heights)


def files(
    job: JobId,
    path: Annotated[str, typer.Argument(help="Under outputs, checkpoint, scratch or source.")] = "outputs",
    replica: Replica = 0,
    as_json: AsJson = False,
) -> None:
    """List a running job's files."""
    from fabric_jobs.cli.output import note, print_json, print_table
    from fabric_jobs.cli.wording import clock, current_ms
    from fabric_jobs.client import Client
    from fabric_schemas.units import format_bytes

    with Client() as client:
        listing = client.live_files(job, path, replica=replica)
    if as_json:
        print_json(listing)
        return
    now_ms, folder = current_ms(), PurePosixPath(path)
    rows = [
        (
            f"{folder if listing.is_file else folder / entry.name}" + "/" * (entry.kind == "folder"),
            format_bytes(entry.size_bytes) if entry.kind == "file" else "",
            clock(entry.modified, now_ms, seconds=True),
        )
        for entry in listing.entries
    ]
    if rows:
        print_table(("path", ">size", "changed"), rows)
    else:
        note(f"{path} is empty.")
    if listing.has_more:
        note(f"These are {len(rows):,} of more. `fabctl exec {job} -- find ...` can search them.")


def fetch(
    job: JobId,
    path: Annotated[str, typer.Argument(help="A file or folder, such as outputs/loss.csv.")],
    to: Annotated[str, typer.Argument(help="A folder, a new name, or - for standard output.")] = ".",
    replica: Replica = 0,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")] = False,
) -> None:
    """Copy a file or a folder out of a running job."""
    from fabric_jobs.cli.output import note, say, write_bytes
    from fabric_jobs.client import Client, inside
    from fabric_jobs.storage import StorageError

    with Client() as client:
        if to == "-":
            for chunk in inside.read_file(client, job, path, replica=replica):
                write_bytes(chunk)
            return
        is_into = Path(to).is_dir() or to.endswith("/")
        destination = Path(to, PurePosixPath(path).name or job) if is_into else Path(to)
        if destination.exists() and not overwrite:
            raise CommandError(f"{destination} is there already. Name another place, or pass --overwrite.")
        try:
            left_out = client.fetch(job, path, destination, replica=replica)
        except StorageError as error:
            raise CommandError(f"{error}. Name another place.") from None
    for each in left_out:
        note(f"Left out: {each}.")
    say(str(destination) if destination.exists() else f"{path} has no files.")
