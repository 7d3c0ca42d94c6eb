"""Entering a job: `exec`, `shell` and `forward`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabric_jobs.cli.changes import given
from fabric_jobs.cli.commands.submit import Env, Pairs, mapping, variables
from fabric_jobs.cli.exits import CommandError
from fabric_jobs.cli.options import JobId, Replica

if TYPE_CHECKING:
    from fabric_jobs.client import Client

Command = Annotated[
    list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The default is a shell.")
]
Tty = Annotated[
    bool | None, typer.Option("--tty/--no-tty", "-t/-T", help="A terminal. The default is if you have one.")
]

# The job lasts as long as the process that attends its visitor, so one whose client has died ends too.
_STAY = """\
visitor=$FABRIC_SCRATCH_DIR/.fabric-shell waited=0
until [ -s "$visitor" ]; do
    [ $((waited += 1)) -gt 300 ] && echo "Nobody entered the shell within five minutes." && exit 1
    sleep 1
done
read -r pid < "$visitor"
while kill -0 "$pid" 2> /dev/null; do sleep 1; done
"""
_ARRIVE = """\
echo $PPID > "$FABRIC_SCRATCH_DIR/.fabric-shell"
[ $# = 0 ] && set -- "$(command -v bash || echo sh)"
exec "$@"
"""
_NOT_FOR_A_SHELL = (
    *("replicas", "roles", "topology", "keep_entrypoint", "after", "when"),
    *("max_wait", "always_retry_on", "stuck_after"),
)
_ENDING_S = 10


def register(app: typer.Typer) -> None:
    app.command("exec")(exec_command)
    app.command(context_settings={"allow_interspersed_args": False})(shell)
    app.command()(forward)


def exec_command(job: JobId, command: Command = None, replica: Replica = 0, tty: Tty = None) -> None:
    """Run a command or a shell inside a running job, and exit as it did."""
    from fabric_jobs.cli.terminal import attach, has_terminal, leaving_on_signals
    from fabric_jobs.client import Client

    with Client() as client, leaving_on_signals():
        code = attach(client, job, command or (), replica=replica, tty=has_terminal() if tty is None else tty)
    raise typer.Exit(code)


def shell(
    command: Command = None,
    gpu: Annotated[str | None, typer.Option(help="Such as 1, 0.25, A100 or A100:2.")] = None,
    cpu: Annotated[str | None, typer.Option(help="Cores.")] = None,
    memory: Annotated[str | None, typer.Option(help="Such as 32Gi.")] = None,
    scratch: Annotated[str | None, typer.Option(help="Local disk, such as 100Gi.")] = None,
    image: Annotated[str | None, typer.Option(help="A container image that has `sh`.")] = None,
    team: Annotated[str | None, typer.Option(help="Needed if you have several.")] = None,
    timeout: Annotated[str, typer.Option(help="A short one starts sooner.")] = "1h",
    priority: Annotated[str | None, typer.Option(help="A priority class.")] = None,
    source: Annotated[
        str | None, typer.Option(help="A folder or git URL to run in, or `none`. The default is this folder.")
    ] = None,
    setup: Annotated[str | None, typer.Option(help="Runs first, such as 'pip install torch'.")] = None,
    env: Env = None,
    inputs: Annotated[Pairs, typer.Option("--input", metavar="NAME=PLACE", help="May be repeated.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="ID", help="With this job's source, image, inputs and resources.")
    ] = None,
    tty: Tty = None,
) -> None:
    """Queue a job, open a shell in it, and end it when you leave."""
    from fabric_jobs.cli.terminal import has_terminal, leaving_on_signals
    from fabric_jobs.client import Client
    from fabric_schemas.files.job import validate_job

    if like and (source or team or image):
        raise CommandError("--like takes that job's source, image and team: leave those options out")
    request = given(
        name="shell",
        command=["sh", "-c", _STAY],
        retries=0,
        resources=given(gpu=gpu, cpu=cpu, memory=memory, scratch=scratch),
        source=None if like or source == "none" else source or ".",
        env=variables(env, expand=False),
        inputs=mapping("--input", inputs),
        **given(image=image, team=team, timeout=timeout, priority=priority, setup=setup),
    )
    anchored = validate_job(request).anchored(Path.cwd()).to_request()
    with Client() as client, leaving_on_signals():
        if like:
            changes = dict.fromkeys(_NOT_FOR_A_SHELL) | request | {"inputs": anchored.get("inputs", {})}
            job = client.rerun(client.job(like).id, changes=changes).id  # one job, and never a whole sweep
        else:
            job = client.submit(anchored).id
        try:
            code = _visit(client, job, command or [], has_terminal() if tty is None else tty)
        finally:
            if not client.job(job).phase.is_final:
                client.cancel(job)
    raise typer.Exit(code)


def _visit(client: "Client", job: str, command: list[str], tty: bool) -> int:
    from fabric_jobs.cli.following import finish, follow
    from fabric_jobs.cli.output import note
    from fabric_jobs.cli.terminal import attach
    from fabric_jobs.cli.wording import status_line

    view = follow(client, client.job(job), until=lambda view: view.phase == "running")
    if view.phase.is_final:
        finish(client, view, as_json=False, has_shown_output=True)
    note(f"You are in {job}. What you put in $FABRIC_OUTPUT_DIR is kept.")
    code = attach(client, job, ["sh", "-c", _ARRIVE, "sh", *command], replica=0, tty=tty)
    view = client.job(job, wait_s=_ENDING_S)
    note(status_line(client.wait(job) if view.phase == "publishing" else view))
    return code


def forward(
    job: JobId,
    ports: Annotated[
        list[str], typer.Argument(metavar="[LOCAL:]PORT...", help="With 0 as LOCAL, any free one.")
    ],
    replica: Replica = 0,
) -> None:
    """Reach a job's port, such as Jupyter's, on this machine's loopback. It lasts until the job ends."""
    from contextlib import ExitStack
    from functools import partial

    from fabric_jobs.cli.following import follow
    from fabric_jobs.cli.output import note, say
    from fabric_jobs.cli.terminal import leaving_on_signals
    from fabric_jobs.cli.wording import status_line
    from fabric_jobs.client import Client, inside

    pairs = [_pair(text) for text in ports]
    with Client() as client, leaving_on_signals(), ExitStack() as stack:
        job = follow(client, client.job(job), until=lambda view: view.phase == "running").id
        for local, port in pairs:
            _try_port(client, job, port, replica)
            listen = partial(inside.forward, client, job, port, replica=replica, on_error=_show)
            try:
                bound = stack.enter_context(listen(local_port=port if local is None else local))
            except OSError as error:
                if local is not None:
                    raise CommandError(f"port {local} here: {error.strerror}. Try 0:{port}.") from None
                bound = stack.enter_context(listen(local_port=0))
            say(f"http://{inside.LOOPBACK}:{bound} leads to port {port} of {job}")
        note("Ctrl-C stops forwarding. The job goes on.")
        ended = client.wait(job)
    note(status_line(ended))


def _show(error: Exception) -> None:
    from fabric_jobs.cli.output import note

    note(str(error))


def _pair(text: str) -> tuple[int | None, int]:
    local, colon, port = text.strip().rpartition(":")
    numbers = [local or "0", port]
    if not all(each.isdecimal() and len(each) < 6 and int(each) < 2**16 for each in numbers) or not int(port):
        raise CommandError(f"{text} is not a port. Write 8888, or 9000:8888 to reach it at 9000 here.")
    return int(numbers[0]) if colon else None, int(port)


def _try_port(client: "Client", job: str, port: int, replica: int) -> None:
    """So that a refusal comes now, and not as a browser's blank page."""
    from fabric_jobs.cli.output import note
    from fabric_jobs.client import RefusedError

    try:
        client.close_stream(client.open_connection(job, port, replica=replica))
    except RefusedError as error:
        if error.code != "not_listening":
            raise
        note(f"{error} Each connection tries again.")
