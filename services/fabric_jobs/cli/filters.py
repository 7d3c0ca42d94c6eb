"""The options by which `list`, `cancel`, `hold` and `release` choose jobs."""

from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.option_groups import option_group
from fabric_jobs.cli.options import TeamFilter, When, zoned

if TYPE_CHECKING:
    from fabric_jobs.client.filters import Filters


def _filters(
    *,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you submitted.")] = False,
    user: Annotated[str | None, typer.Option(help="Only those that this person submitted.")] = None,
    team: TeamFilter = None,
    name: Annotated[str | None, typer.Option(help="A name, or a pattern such as 'train-*'.")] = None,
    label: Annotated[
        list[str] | None, typer.Option("--label", "-l", metavar="KEY[=VALUE]", help="May be repeated.")
    ] = None,
    phase: Annotated[str | None, typer.Option(help="A phase, or `waiting`, or `live`.")] = None,
    sweep: Annotated[str | None, typer.Option(help="Only the jobs of this sweep.")] = None,
    node: Annotated[str | None, typer.Option(help="With a run on this node. It may be a pattern.")] = None,
    since: Annotated[When, typer.Option(help="Submitted since: an age such as 7d, a date or a time.")] = None,
    until: Annotated[When, typer.Option(help="Submitted before: the same.")] = None,
) -> "Filters":
    return {
        "mine": mine,
        "user": user,
        "team": team,
        "name": name,
        "label": label,
        "phase": phase and phase.lower(),
        "sweep": sweep,
        "node": node,
        "since": zoned(since),
        "until": zoned(until),
    }


with_filters = option_group("filters", _filters)


def any_given(filters: "Filters") -> bool:
    return any(value not in (None, False) for value in filters.values())
