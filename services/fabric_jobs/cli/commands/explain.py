"""`fabctl explain`."""

from typing import Annotated

import typer

from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(explain)


def explain(
    code: Annotated[str | None, typer.Argument(help="Such as no_room. Without one, all are listed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what a reason means, whose move it is, and what ends it."""
    from fabric_jobs.cli.output import print_json, print_table, say
    from fabric_schemas.reasons.guide import entry_for, guide

    try:
        entries = [entry_for(code)] if code else list(guide().values())
    except ValueError as error:
        raise CommandError(str(error)) from None
    if as_json:
        print_json(entries[0] if code else entries)
    elif code:
        for sentence in entries[0].sentences:
            say(sentence)
    else:
        print_table(("code", "move", "meaning"), [(each.code, each.move, each.meaning) for each in entries])
