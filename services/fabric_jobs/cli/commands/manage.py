"""Changing one job or many: `cancel`, `hold`, `release` and `priority`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.filters import any_given, with_filters
from fabric_jobs.cli.options import AsJson, JobId, JobIds

if TYPE_CHECKING:
    from fabric_jobs.client import Client
    from fabric_jobs.client.filters import Filters
    from fabric_schemas.api.jobs import JobView, SweepView
    from fabric_schemas.api.selection import BulkAction, BulkResult


DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say which jobs it would change.")]

_DONE = {"cancel": "Cancelled", "hold": "Held", "release": "Released"}
_NAMED = 10


def register(app: typer.Typer) -> None:
    for command in (cancel, hold, release):
        app.command()(with_filters(command))
    app.command()(priority)


def cancel(
    job: JobIds = None, dry_run: DryRun = False, as_json: AsJson = False, *, filters: "Filters"
) -> None:
    """Cancel jobs or sweeps, by id or by filter. What their runs leave is still published."""
    _act("cancel", job or [], filters, dry_run, as_json)


def hold(job: JobIds = None, dry_run: DryRun = False, as_json: AsJson = False, *, filters: "Filters") -> None:
    """Keep waiting jobs from starting until they are released."""
    _act("hold", job or [], filters, dry_run, as_json)


def release(
    job: JobIds = None, dry_run: DryRun = False, as_json: AsJson = False, *, filters: "Filters"
) -> None:
    """End holds."""
    _act("release", job or [], filters, dry_run, as_json)


def priority(
    job: JobId,
    name: Annotated[str, typer.Argument(metavar="CLASS", help="Such as low, normal or high.")],
    as_json: AsJson = False,
) -> None:
    """Move a waiting job to another priority class."""
    _change(job, lambda client, each: client.set_priority(each, name), as_json)


def _act(action: "BulkAction", ids: list[str], filters: "Filters", dry_run: bool, as_json: bool) -> None:
    from fabric_jobs.cli.output import print_json
    from fabric_jobs.client import Client

    if not (ids or any_given(filters)):
        raise CommandError(f"say which jobs to {action}: give their ids, or filters such as --mine")
    if len(ids) == 1 and not (dry_run or any_given(filters)):
        if action == "cancel":
            _cancel(ids[0], as_json)
        else:
            _change(ids[0], lambda client, each: getattr(client, action)(each), as_json)
        return
    with Client() as client:
        result = client.bulk(action, *ids, dry_run=dry_run, **filters)
    if as_json:
        print_json(result)
    else:
        report(f"Would {action}" if dry_run else _DONE[action], result, in_full=dry_run)
    # As for one id: a job that was to be held, and runs, is a failure.
    if ids and not dry_run and any(each.code == "not_waiting" for each in result.unchanged):
        raise typer.Exit(ExitCode.USAGE)


def report(verb: str, result: "BulkResult", *, in_full: bool) -> None:
    from fabric_jobs.cli.output import note, say
    from fabric_jobs.cli.wording import count

    def listed(ids: Sequence[str]) -> str:
        shown = ids if in_full else ids[:_NAMED]
        more = f" and {len(ids) - len(shown):,} more" if len(ids) > len(shown) else ""
        return count(len(ids), "job") + (f": {' '.join(shown)}{more}" if ids else ".")

    say(verb, listed(result.changed))
    left: dict[str, list[str]] = {}
    for each in result.unchanged:
        left.setdefault(each.message, []).append(each.id)
    for why, ids in left.items():
        note(f"Left as it was ({why}): {listed(ids)}")
    if result.forbidden:
        note(f"{count(result.forbidden, 'other job')} matched, in teams whose jobs you may not change.")


def _cancel(job: str, as_json: bool) -> None:
    from fabric_jobs.cli.following import look_up
    from fabric_jobs.cli.output import note
    from fabric_jobs.client import Client
    from fabric_schemas.api.jobs import JobView

    with Client() as client:
        view = look_up(client, job)
        if view.phase.is_final:
            note("It had already ended.")
        _show(client.cancel(view.id) if isinstance(view, JobView) else client.cancel_sweep(view.id), as_json)


def _change(job: str, act: "Callable[[Client, str], JobView]", as_json: bool) -> None:
    from fabric_jobs.cli.following import look_up
    from fabric_jobs.client import Client, RefusedError
    from fabric_schemas.api.jobs import JobView

    with Client() as client:
        view = look_up(client, job)
        if isinstance(view, JobView):
            _show(act(client, view.id), as_json)
            return
        for member in client.all_jobs(sweep=view.id, phase="waiting"):
            try:
                act(client, member.id)
            except RefusedError as error:
                if error.code != "not_waiting":
                    raise
        _show(client.sweep(view.id), as_json)


def _show(view: "JobView | SweepView", as_json: bool) -> None:
    from fabric_jobs.cli.output import print_json, say
    from fabric_jobs.cli.wording import note_lines, status_line
    from fabric_schemas.api.jobs import JobView

    if as_json:
        print_json(view)
    else:
        say(status_line(view))
        for line in note_lines(view.notes if isinstance(view, JobView) else ()):
            say(line)
