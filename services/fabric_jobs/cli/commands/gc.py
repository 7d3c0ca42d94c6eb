"""`gc`: delete what is past its retention."""

from typing import Annotated

import typer

from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(gc)


def gc(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List it, and delete nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete the sources, checkpoints, cache entries and results that are past their retention."""
    from fabric_jobs.cli.output import note, print_json, print_table, say, working
    from fabric_jobs.cli.wording import count
    from fabric_jobs.client import Client
    from fabric_schemas.units import format_bytes

    with Client() as client, working("Looking for what is past its retention"):
        report = client.gc(dry_run=dry_run)
    if as_json:
        print_json(report)
        return
    if report.items:
        rows = [
            (item.kind, item.place, item.path, format_bytes(item.size_bytes), item.why)
            for item in report.items
        ]
        print_table(("kind", "in", "path", ">size", "why"), rows)
        items = count(len(report.items), "item")
        say(f"{'Would delete' if dry_run else 'Deleted'} {items}, {format_bytes(report.size_bytes)}.")
    else:
        say("Nothing to delete. `retention` in the operator's file says how long things are kept.")
    for text in report.notes:
        note(text, style="yellow")
