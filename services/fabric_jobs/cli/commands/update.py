"""Changing what a job or a sweep asks for: `update`."""

import typer

from fabric_jobs.cli.changes import Changes, with_changes
from fabric_jobs.cli.commands.manage import report
from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.options import AsJson, JobId


def register(app: typer.Typer) -> None:
    app.command()(with_changes(update))


def update(job: JobId, as_json: AsJson = False, *, changes: Changes) -> None:
    """Change a waiting job or a sweep, or extend a running job's timeout."""
    from fabric_jobs.cli.following import look_up
    from fabric_jobs.cli.output import print_json, say
    from fabric_jobs.cli.wording import needs, note_lines
    from fabric_jobs.client import Client
    from fabric_schemas.api.jobs import JobView

    if not changes:
        raise CommandError("say what to change, such as --timeout 2h. `fabctl update --help` lists it all")
    with Client() as client:
        view = look_up(client, job)
        if not isinstance(view, JobView):
            done = client.update_sweep(view.id, changes)
            print_json(done) if as_json else report("Updated", done, in_full=False)
            is_as_asked = done.changed or any(each.code == "already" for each in done.unchanged)
            raise typer.Exit(ExitCode.DONE if is_as_asked else ExitCode.USAGE)
        result = client.update(view.id, changes)
    if as_json:
        print_json(result)
    elif spec := result.job.spec:
        say(f"{view.id} now needs {needs(spec)}{', and is preemptible' * spec.preemptible}.")
        for line in note_lines((*result.notes, *result.job.notes)):
            say(line)
