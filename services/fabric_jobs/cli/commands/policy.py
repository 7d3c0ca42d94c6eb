"""`fabctl policy`."""

import typer

from fabric_jobs.cli.options import AsJson


def register(app: typer.Typer) -> None:
    app.command()(policy)


def policy(as_json: AsJson = False) -> None:
    """Show the queue's rules in force, each team's entitlement, and how start estimates have fared."""
    from fabric_jobs.cli.output import print_fields, print_json, print_table, say
    from fabric_jobs.client import Client

    with Client() as client:
        view = client.policy()
    if as_json:
        print_json(view)
        return
    if view.note:
        say(f"Note: {view.note}.", style="yellow")
    if view.rules:
        print_fields((rule.name, rule.text) for rule in view.rules)
    say()
    print_table(
        ["team", ">weight", "guaranteed", "limits", ">GPUs held", ">recent use"],
        (
            (
                "  " * bool(each.department) + each.name + " (department)" * each.is_department,
                f"{each.weight:g}",
                ", ".join(each.guaranteed),
                ", ".join(each.limits),
                f"{each.gpus_held:g}",
                f"{each.recent_share:.0%}",
            )
            for each in view.teams
        ),
    )
    say()
    for shortfall in view.shortfalls:
        say(f"Shortfall: {shortfall.message}.", style="yellow")
    if record := view.estimates:
        say(
            f"Of the last {record.estimates:,} start estimates, {record.in_range_percent:g}% held (the aim "
            f"is 80%). The median one was out by a factor of {record.median_error_factor:g}, and its range "
            f"spanned a factor of {record.median_width_factor:g}."
        )
    else:
        say("No job with a start estimate has started yet.")
