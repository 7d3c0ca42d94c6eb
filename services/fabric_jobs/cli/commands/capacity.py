"""`fabctl capacity`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.options import AsJson

if TYPE_CHECKING:
    from fabric_schemas.api.capacity import CapacityView, LimitView


def register(app: typer.Typer) -> None:
    app.command()(capacity)


def capacity(
    resume: Annotated[
        str | None,
        typer.Option(metavar="POOL", help="First let this pool buy again, after useless machines."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each limit, its use and headroom in its own unit, and which one binds."""

    from fabric_jobs.cli.output import print_json, print_table, say
    from fabric_jobs.client import Client

    with Client() as client:
        view = client.resume_purchases(resume) if resume else client.capacity()
    if as_json:
        print_json(view)
        return
    if not view.limits:
        say("There are no GPUs, no team has a GPU limit and no pool grows.")
        return
    print_table(
        ["layer", "name", ">limit", ">used", ">headroom", "unit", "binds"],
        (
            (
                each.layer,
                each.name,
                *map(_number, (each.limit, each.used, each.headroom)),
                each.unit,
                _binds(each),
            )
            for each in view.limits
        ),
    )
    _print_cloud(view)


def _print_cloud(view: "CapacityView") -> None:
    from fabric_jobs.cli.output import print_table, say
    from fabric_schemas.units import format_time

    if view.machines:
        say()
        provider = _PROVIDERS.get(view.provider, view.provider)
        alike = Counter(
            (each.pool, each.type, each.capacity, each.zone, each.state) for each in view.machines
        )
        print_table(
            ["pool", "type", "capacity", "zone", "state", ">machines"],
            ((*key, count) for key, count in alike.items()),
            title=f"Bought from {provider}: ${view.usd_per_hour:,.2f} an hour",
        )
    if view.supply:
        say()
        print_table(
            ["pool", "type", "capacity", "zone", "cause", "next try", "detail"],
            (
                (
                    each.pool,
                    each.type,
                    each.capacity,
                    each.zone,
                    each.cause,
                    format_time(each.retry),
                    each.detail,
                )
                for each in view.supply
            ),
            title="Not to be had now",
        )
    if view.stopped:
        say()
        print_table(
            ["pool", "type", ">useless machines", "the last"],
            ((each.pool, ", ".join(each.types), each.machines, each.fault) for each in view.stopped),
            title="Bought no more, until --resume POOL",
        )


_PROVIDERS = {
    "simulated": "a simulated cloud, as stand-ins",
    "karpenter": "Karpenter",
    "provisioning_request": "the cluster autoscaler",
}


def _number(value: float) -> str:
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def _binds(limit: "LimitView") -> str:
    if limit.waiting_jobs:
        return f"now: {limit.waiting_jobs:,} {'job waits' if limit.waiting_jobs == 1 else 'jobs wait'}"
    return f"first, as {' and '.join(limit.binds)} grows" if limit.binds else ""
