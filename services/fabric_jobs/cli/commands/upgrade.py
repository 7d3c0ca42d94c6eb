"""`fabctl upgrade`."""

from typing import Annotated

import typer

from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(upgrade)


def upgrade(
    finish: Annotated[
        bool, typer.Option("--finish", help="Put the newest rules in force. There is no way back.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each process's release and the rules that it knows, or finish an upgrade."""
    from fabric_jobs.cli.output import print_json, print_table, say, working
    from fabric_jobs.client import Client

    with Client() as client, working("Asking every process"):
        view = client.upgrade(finish=finish)
    if as_json:
        print_json(view)
        return
    rows = [(each.service, each.holder, each.version, str(each.rules), each.role) for each in view.instances]
    print_table(("service", "process", "release", ">rules", "role"), rows)
    say(f"Version {view.rules_in_force} of the rules is in force.")
    if view.rules_available > view.rules_in_force:
        say(f"All know version {view.rules_available}. `fabctl upgrade --finish` puts it in force, for good.")
