"""`fabctl download`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.options import AsJson, JobId

if TYPE_CHECKING:
    from fabric_jobs.client import Client

_SKIPPED_SHOWN = 10


def register(app: typer.Typer) -> None:
    app.command()(download)


def download(
    job: JobId,
    folder: Annotated[Path | None, typer.Argument(help="Where to. The default is the job's id.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that differ.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fetch a job's results, and verify each file against the manifest. A sweep's jobs get a folder each."""
    from fabric_jobs.cli.output import note, print_json
    from fabric_jobs.cli.sweeps import jobs_of
    from fabric_jobs.client import Client

    with Client() as client:
        view, jobs = jobs_of(client, job)
        folder, is_one = (folder or Path(view.id)).absolute(), view is jobs[0]
        published = [each.id for each in jobs if is_one or each.manifest]
        if lacking := len(jobs) - len(published):
            note(f"{lacking} of its {len(jobs)} jobs have no results that you can fetch now.")
        summaries = [
            _fetch(client, each, folder if is_one else folder / each, overwrite, as_json)
            for each in published
        ]
    if as_json:
        print_json(summaries[0] if is_one else summaries)


def _fetch(client: "Client", job: str, folder: Path, overwrite: bool, quiet: bool) -> dict[str, object]:
    from rich.progress import BarColumn, DownloadColumn, Progress, TransferSpeedColumn

    from fabric_jobs.cli.output import console, note, say
    from fabric_jobs.client import results
    from fabric_jobs.storage import Corrupt, StorageError
    from fabric_schemas.units import format_bytes

    screen = console(stderr=True)
    columns = BarColumn(), DownloadColumn(binary_units=True), TransferSpeedColumn()
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        manifest = client.manifest(job)
        files, size_bytes = len(manifest.everything), sum(file.size_bytes for file in manifest.everything)
        task = bar.add_task("", total=size_bytes)
        try:
            results.download(
                client, manifest, folder, overwrite=overwrite, progress=lambda n: bar.advance(task, n)
            )
        except Corrupt as error:
            raise CommandError(f"{error}. It has changed since it was published.", ExitCode.FAILED) from None
        except StorageError as error:
            fix = "Name another folder" + ("" if overwrite else ", or pass --overwrite")
            raise CommandError(f"{error}. {fix}.") from None
    totals = {"files": files, "size_bytes": size_bytes, "complete": manifest.complete}
    summary = {"id": manifest.job, "folder": str(folder), **totals, "skipped": manifest.skipped}
    if quiet:
        return summary
    say(f"{folder}: {files} file{'s' * (files != 1)}, {format_bytes(size_bytes)}, verified")
    if not manifest.complete:
        note("The job did not finish its work. Whatever its runs left is in partial/.")
    for skipped in manifest.skipped[:_SKIPPED_SHOWN]:
        note(f"Not published: {skipped.message}.")
    if len(manifest.skipped) > _SKIPPED_SHOWN:
        note(f"See `skipped` in its manifest.json for all {len(manifest.skipped)}.")
    return summary
