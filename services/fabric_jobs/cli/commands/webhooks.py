"""`fabctl webhooks secret` and `fabctl webhooks pending`."""

from typing import Annotated

import typer

from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="Get a receiver's secret, or see what is not delivered.")
    for command in (secret, pending):
        group.command()(command)
    app.add_typer(group, name="webhooks")


def secret(
    url: Annotated[str, typer.Argument(help="The receiver, as in a job's `notify`.")],
    team: Annotated[str | None, typer.Option(help="Needed if you have several.")] = None,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Replace all of the team's secrets. The old sign too, for a day.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the secret with which a receiver verifies your team's messages."""
    from fabric_jobs.cli.output import print_json
    from fabric_jobs.client import Client

    with Client() as client:
        found = client.webhook_secret(url, team=team, rotate=rotate)
    print_json(found) if as_json else print(found.secret)


def pending(
    team: Annotated[str | None, typer.Option(help="Only this team's.")] = None, as_json: AsJson = False
) -> None:
    """List the messages that are not delivered yet, and why."""

    from fabric_jobs.cli.output import note, print_json, print_table, say
    from fabric_jobs.cli.wording import clock, count, current_ms
    from fabric_jobs.client import Client

    with Client() as client:
        backlog = client.webhook_backlog(team=team)
    if as_json:
        print_json(backlog)
        return
    if not backlog.jobs:
        say("No message waits to be delivered.")
        return
    now_ms = current_ms()
    rows = (
        (
            *(each.job, each.type, each.origin, clock(each.since, now_ms), str(each.attempts)),
            clock(each.next_attempt, now_ms, seconds=True) if each.next_attempt else "now",
            each.error or "",
        )
        for each in backlog.oldest
    )
    print_table(("job", "message", "to", "since", "attempts", "next", "last failure"), rows)
    if more := backlog.jobs - len(backlog.oldest):
        note(f"And those of {count(more, 'other job')}.")
