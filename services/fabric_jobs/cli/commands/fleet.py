"""The fleet: `nodes`, `fence`, `cordon`, `drain` and `uncordon`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.options import AsJson

if TYPE_CHECKING:
    from fabric_schemas.api.fleet import FenceView, GpuView, NodeView

NodeName = Annotated[str, typer.Argument(metavar="NODE", help="A node's name.")]
OneNode = Annotated[str | None, typer.Argument(metavar="[NODE]", help="Show this node in full.")]
PoolFilter = Annotated[str | None, typer.Option("--pool", help="Only this pool.")]
Note = Annotated[str | None, typer.Option("--note", help="Why, for whoever looks at the node.")]

_DRAIN_POLL_S = 0.5
_STAND_INS = "* A stand-in: its jobs run as processes on the executor's machine."
_BLIND = "GPU telemetry is all zero or missing while work runs"


def register(app: typer.Typer) -> None:
    for command in (nodes, fence, cordon, drain, uncordon):
        app.command()(command)


def nodes(node: OneNode = None, pool: PoolFilter = None, as_json: AsJson = False) -> None:
    """Show free and stranded capacity, and why it is stranded."""
    from fabric_jobs.cli.output import print_json, say
    from fabric_jobs.client import Client

    with Client() as client:
        views = client.nodes(pool=pool, node=node)
    if as_json:
        print_json(views)
    elif not views:
        say("There are no nodes. A pool that grows has none until a job needs one.")
    else:
        _print_nodes(views)
        if node:
            _print_node(views[0])


def fence(node: OneNode = None, pool: PoolFilter = None, as_json: AsJson = False) -> None:
    """Show which nodes may share their GPUs: the audit and the evidence."""
    from fabric_jobs.cli.output import print_json, say
    from fabric_jobs.client import Client

    with Client() as client:
        views = client.fences(pool=pool, node=node)
    if as_json:
        print_json(views)
    elif not views:
        say(f"{node} has no GPUs." if node else "No node has GPUs.")
    else:
        _print_fences(views, in_full=bool(node))


def cordon(node: NodeName, note: Note = None, as_json: AsJson = False) -> None:
    """Give a node no new work. Its runs go on."""
    from fabric_jobs.client import Client

    with Client() as client:
        view = client.cordon(node, note=note)
    _answer(view, f"{node} is cordoned. Jobs still on it: {len(view.jobs)}.", as_json)


def drain(
    node: NodeName,
    note: Note = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return only when its runs have left.")] = False,
    as_json: AsJson = False,
) -> None:
    """Cordon a node and requeue its runs, without spending their retries."""
    from fabric_jobs.cli.exits import CommandError
    from fabric_jobs.cli.output import working
    from fabric_jobs.client import Client

    with Client() as client, working(f"draining {node}"):
        view = client.drain(node, note=note)
        while wait and view.jobs:
            time.sleep(_DRAIN_POLL_S)
            (view,) = client.nodes(node=node)
            if view.status in ("ready", "cordoned"):
                raise CommandError(f"somebody has ended the drain of {node}")
    left = f"draining. Jobs still to leave: {len(view.jobs)}." if view.jobs else "drained."
    _answer(view, f"{node} is {left}", as_json)


def uncordon(node: NodeName, as_json: AsJson = False) -> None:
    """Let a cordoned, drained or quarantined node take work again."""
    from fabric_jobs.client import Client

    with Client() as client:
        client.uncordon(node)
        quarantine = next((view.quarantine for view in client.nodes() if view.name == node), None)
    still = (
        f" It is still quarantined ({quarantine.message}). A second `uncordon` ends that."
        if quarantine
        else ""
    )
    _answer({"name": node}, f"{node} is not cordoned any more.{still}", as_json)


def _answer(value: object, sentence: str, as_json: bool) -> None:
    from fabric_jobs.cli.output import print_json, say

    if as_json:
        print_json(value)
    else:
        say(sentence)


def _print_nodes(views: "list[NodeView]") -> None:
    from fabric_jobs.cli.output import print_table, say
    from fabric_schemas.units import format_bytes, format_cpu, format_gpu

    rows = [
        (
            view.name + "*" * view.stand_in,
            view.pool,
            view.status,
            f"{len(view.gpus)} {view.gpus[0].model}" if view.gpus else None,
            format_gpu(view.free_gpu_milli) if view.gpus else None,
            format_gpu(view.stranded_gpu_milli) if view.stranded_gpu_milli else None,
            f"{format_cpu(view.free_cpu_milli)}/{format_cpu(view.cpu_milli)}",
            f"{format_bytes(view.free_memory_bytes)}/{format_bytes(view.memory_bytes)}",
            len(view.jobs),
            _remarks(view),
        )
        for view in views
    ]
    columns = (
        "node",
        "pool",
        "status",
        "GPUs",
        ">free",
        ">stranded",
        ">free CPU",
        ">free memory",
        ">jobs",
        "remarks",
    )
    print_table(columns, rows)
    if gpus := sum(len(view.gpus) for view in views):
        free = format_gpu(sum(view.free_gpu_milli for view in views))
        reserved = format_gpu(sum(view.reserved_gpu_milli for view in views))
        stranded = format_gpu(sum(view.stranded_gpu_milli for view in views))
        say(f"GPUs: {gpus} in all, {free} free, {reserved} reserved, {stranded} stranded.")
    if any(view.stand_in for view in views):
        say(_STAND_INS, style="dim")


def _remarks(view: "NodeView") -> str:
    unhealthy = ", ".join(str(gpu.index) for gpu in view.gpus if gpu.state == "unhealthy")
    awaited = ", ".join(sorted({gpu.reserved_for for gpu in view.gpus if gpu.reserved_for}))
    remarks = [view.quarantine.message if view.quarantine else "", *view.restrictions, view.note]
    remarks += [view.stranded_why, unhealthy and f"unhealthy: GPU {unhealthy}"]
    remarks += [awaited and f"reserved for {awaited}", _BLIND * view.blind]
    if view.outside and view.outside.devices:
        pods = ", ".join(view.outside.pods)
        remarks.append(f"GPUs in outside use: {len(view.outside.devices)}" + (f" ({pods})" if pods else ""))
    return "; ".join(filter(None, remarks))


def _print_node(view: "NodeView") -> None:
    from fabric_jobs.cli.output import print_fields, print_table
    from fabric_schemas.units import format_bytes, format_gpu, format_time

    print_fields(
        [
            ("free scratch", f"{format_bytes(view.free_scratch_bytes)}/{format_bytes(view.scratch_bytes)}"),
            ("labels", ", ".join(f"{name}={value}" for name, value in view.labels.items())),
            ("taints", ", ".join(view.taints)),
            ("jobs", ", ".join(view.jobs)),
            ("outside pods", ", ".join(view.outside.pods) if view.outside else None),
        ]
    )
    if view.quarantine and view.quarantine.evidence:
        failures = [
            (each.job, each.run, each.team, format_time(each.at_ms), "yes" if each.worked_elsewhere else None)
            for each in view.quarantine.evidence
        ]
        print_table(("failed here", ">run", "team", "at", "worked elsewhere"), failures)
    rows = [
        (
            gpu.index,
            gpu.model,
            format_bytes(gpu.memory_bytes),
            gpu.state,
            format_gpu(gpu.free_milli),
            _held_by(gpu),
        )
        for gpu in view.gpus
    ]
    if rows:
        print_table((">GPU", "model", ">memory", "state", ">idle", "held by"), rows)


def _held_by(gpu: "GpuView") -> str:
    from fabric_schemas.units import format_gpu

    return ", ".join(
        f"{each.job} ({each.team}, {each.mig_profile or format_gpu(each.milli)})" for each in gpu.holders
    )


def _print_fences(views: "list[FenceView]", *, in_full: bool) -> None:
    from fabric_jobs.cli.output import print_fields, print_table, say
    from fabric_schemas.units import format_time

    rows = [
        (
            view.node + "*" * view.stand_in,
            "yes" if view.sharing else "no",
            f"{sum(line.passed for line in view.audit)} of {len(view.audit)}",
            view.status.replace("_", " "),
            format_time(view.expires) if view.expires else None,
            view.message + f"; {_BLIND}" * view.blind,
        )
        for view in views
    ]
    print_table(("node", "shared", ">audit", "fence", "until", "evidence"), rows)
    if in_full:
        lines = [
            (line.requirement, line.needs, line.found or "unknown", "pass" if line.passed else "FAIL")
            for line in views[0].audit
        ]
        say()
        print_table(("audit", "needs", "found", "result"), lines)
        if probe := views[0].last_probe:
            said = f"{probe.verdict.replace('_', ' ')} at {format_time(probe.at)}: {probe.detail}"
            print_fields([("last probe", said), ("its jobs", ", ".join(probe.jobs))])
    if any(view.stand_in for view in views):
        say(_STAND_INS, style="dim")
