"""`fabctl convert`."""

from pathlib import Path
from typing import Annotated

import typer

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(convert)


def convert(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Or - for standard input.", readable=False)],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A new file to write, instead of standard output.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Convert an sbatch script, a Kubernetes Job, a SkyPilot task or Kueue's queues.

    What cannot be carried over is listed, here and in the new file. Fabric need not be running.
    """
    import os
    import sys

    from fabric_jobs.cli.output import note, print_json, write_bytes
    from fabric_jobs.convert import formats

    is_piped = str(file) == "-"
    with sys.stdin.buffer if is_piped else file.open("rb") as stream:
        data = stream.read(formats.MAX_ORIGINAL_BYTES + 1)
    here = Path(os.path.relpath(Path.cwd(), output.resolve().parent)) if output else Path()
    conversion = formats.convert(data, "<stdin>" if is_piped else str(file), here)

    if output:
        try:
            with output.open("xb") as target:
                target.write(conversion.text().encode())
        except FileExistsError:
            raise CommandError(f"{output} exists: remove it, or choose another name") from None
    if as_json:
        print_json(conversion)
        return
    if not output:
        write_bytes(conversion.text().encode())
    # On a terminal, the file's own comments have just said it all.
    if output or not sys.stdout.isatty():
        for heading, notes in conversion.sections().items():
            note(f"{heading}:", style="bold")
            for each in notes:
                note(f"  - {each}")
    if output:
        check = "config check" if conversion.format == formats.Format.KUEUE else "check"
        note(f"Wrote {output}. Read it, then try `fabctl {check} {output}`.")
