"""New work: `check`, `submit` and `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from fabric_jobs.cli.changes import given
from fabric_jobs.cli.exits import CommandError, ExitCode
from fabric_jobs.cli.options import AsJson

if TYPE_CHECKING:
    from fabric_jobs.client import Client
    from fabric_schemas.api.jobs import CheckResult, JobView, Submission, SweepView
    from fabric_schemas.files.job import JobFile
    from fabric_schemas.files.pipeline import Pipeline

File = Annotated[
    Path, typer.Argument(metavar="FILE", help="A job file, or - for standard input.", readable=False)
]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it to its end, and exit as it did.")]
Key = Annotated[str | None, typer.Option(help="However often this key is sent, it makes one job.")]
Pairs = list[str] | None
Labels = Annotated[Pairs, typer.Option("--label", "-l", metavar="KEY=VALUE", help="May be repeated.")]
Env = Annotated[
    Pairs,
    typer.Option(
        "--env",
        "-e",
        metavar="NAME[=VALUE]",
        help="A variable; with no value, as it is here. May be repeated.",
    ),
]


def register(app: typer.Typer) -> None:
    app.command()(check)
    app.command()(submit)
    app.command(context_settings={"allow_interspersed_args": False})(run)


def check(
    file: File,
    env: Env = None,
    manifests: Annotated[
        bool, typer.Option("--manifests", help="Print the Kubernetes objects that would be made.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say whether a job could run, and when. Nothing is recorded."""

    from fabric_jobs.cli.output import print_json, say, styled
    from fabric_jobs.cli.wording import count, current_ms, needs, note_lines, outlook_lines
    from fabric_jobs.client import Client

    job = _read(file, env)
    with Client() as client:
        result = client.check(_prepared(client, job), manifests=manifests)
    if as_json:
        print_json(result)
    elif result.manifests:
        _print_manifests(result)
    elif manifests and result.ok:
        raise CommandError(
            "Jobs here do not run on Kubernetes, so it has no manifests. Leave out --manifests."
        )
    elif result.problems:
        say(f"It could never run here, because of {count(len(result.problems), 'problem')}:", style="red")
        for problem in result.problems:
            say(f"  - {problem.message}", styled(f"[{problem.code}]", "dim"))
        for line in note_lines(result.notes):
            say(line)
    elif result.ok:
        waits = f"It would wait: {result.waits_for}." if result.waits_for else "It would start now."
        say(styled("It can run here.", "green"), waits)
        outlook = outlook_lines(result, current_ms()) if result.waits_for else ()
        gets = [f"It would get {needs(result.spec)}."] if result.spec else []
        for line in (*outlook, *gets, *note_lines(result.notes)):
            say(line)
    if result.problems:
        raise typer.Exit(ExitCode.REJECTED)
    if not result.ok:
        raise CommandError(
            f"{result.unavailable}. A submitted job would wait for that.", ExitCode.UNREACHABLE
        )


def _print_manifests(result: "CheckResult") -> None:
    """Only YAML goes to the standard output."""
    import yaml

    from fabric_jobs.cli.output import note

    for pool, objects in result.manifests.items():
        for item in objects:
            print(f"---\n# Replica 0, if it were placed in pool {pool}.")
            print(yaml.safe_dump(item, sort_keys=False), end="")
    for problem in result.problems:
        note(problem.message, style="red")
    for text in result.notes:
        note(text)


def submit(file: File, wait: Wait = False, key: Key = None, env: Env = None, as_json: AsJson = False) -> None:
    """Submit a job, a sweep or a pipeline."""
    from fabric_jobs.client import Client

    job = _read(file, env)
    with Client() as client:
        see_off(client, _send(client, job, key), wait=wait, as_json=as_json)


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    gpu: Annotated[str | None, typer.Option(help="Such as 1, 0.25, A100 or A100:2.")] = None,
    cpu: Annotated[str | None, typer.Option(help="Cores.")] = None,
    memory: Annotated[str | None, typer.Option(help="Such as 32Gi.")] = None,
    scratch: Annotated[str | None, typer.Option(help="Local disk, such as 100Gi.")] = None,
    image: Annotated[str | None, typer.Option(help="A container image.")] = None,
    team: Annotated[str | None, typer.Option(help="Needed if you have several.")] = None,
    name: Annotated[str | None, typer.Option(help="The default is the program's.")] = None,
    label: Labels = None,
    timeout: Annotated[str | None, typer.Option(help="Such as 30m.")] = None,
    priority: Annotated[str | None, typer.Option(help="A priority class.")] = None,
    replicas: Annotated[int | None, typer.Option(help="More than 1 is a gang.")] = None,
    source: Annotated[str, typer.Option(help="A folder or git URL to run in, or `none`.")] = ".",
    setup: Annotated[
        str | None, typer.Option(help="Runs first, such as 'pip install -r requirements.txt'.")
    ] = None,
    workdir: Annotated[str | None, typer.Option(help="A folder of the source, or an absolute path.")] = None,
    keep_entrypoint: Annotated[
        bool, typer.Option("--keep-entrypoint", help="Give the command to the image's ENTRYPOINT.")
    ] = False,
    one_per_node: Annotated[
        bool, typer.Option("--one-per-node", help="No two replicas on one node.")
    ] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="ID", help="Start from this job's last checkpoint.")
    ] = None,
    env: Env = None,
    expand: Annotated[bool, typer.Option("--expand", help="Replace $NAME in --env and the command.")] = False,
    param: Annotated[Pairs, typer.Option(metavar="NAME=VALUE", help="May be repeated.")] = None,
    inputs: Annotated[Pairs, typer.Option("--input", metavar="NAME=PLACE", help="May be repeated.")] = None,
    outputs: Annotated[str | None, typer.Option(help="A folder or bucket for the results.")] = None,
    after: Annotated[Pairs, typer.Option(metavar="ID", help="Start once this job has succeeded.")] = None,
    notify: Annotated[
        str | None, typer.Option(metavar="URL", help="Gets a webhook as it starts and ends.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Submit, and do not follow.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run a command in a copy of this folder, and stream its output.

    Ctrl-C cancels the job.
    """
    from fabric_jobs.cli.foreign import look_at_program
    from fabric_jobs.cli.standard_input import refusing_input
    from fabric_jobs.client import Client
    from fabric_schemas.files.job import validate_job

    request = given(
        command=command[0] if len(command) == 1 else command,
        resources=given(gpu=gpu, cpu=cpu, memory=memory, scratch=scratch),
        source=None if source == "none" else source,
        env=variables(env, expand),
        labels=mapping("--label", label),
        params=mapping("--param", param),
        inputs=mapping("--input", inputs),
        **given(image=image, team=team, name=name, timeout=timeout, priority=priority),
        **given(replicas=replicas, outputs=outputs, after=after, notify=notify),
        **given(setup=setup, workdir=workdir, resume=resume, keep_entrypoint=keep_entrypoint, expand=expand),
        topology={"one_per_node": one_per_node},
    )
    job = validate_job(request).anchored(Path.cwd())
    look_at_program(job.command)
    with refusing_input(), Client() as client:
        submission = _send(client, job, None)
        if detach or as_json:
            see_off(client, submission, wait=not detach, as_json=as_json)
        _attach(client, submission.id)


def mapping(option: str, pairs: Pairs) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals or name in found:
            raise CommandError(f"{option} {name}: {'it is given twice' if equals else 'write NAME=VALUE'}")
        found[name] = value
    return found


def variables(pairs: Pairs, expand: bool) -> dict[str, str]:
    import os

    if unset := next((name for name in pairs or () if "=" not in name and name not in os.environ), None):
        raise CommandError(f"--env {unset}: it is not set here. Export it, or write {unset}=VALUE")
    # A value that is passed through has been expanded already.
    own = {name: value.replace("$", "$$") if expand else value for name, value in os.environ.items()}
    return mapping("--env", [pair if "=" in pair else f"{pair}={own[pair]}" for pair in pairs or ()])


def _read(file: Path, env: Pairs) -> "JobFile | Pipeline":
    import sys
    from contextlib import nullcontext

    from fabric_jobs.cli.foreign import refuse_if_foreign
    from fabric_schemas.files.documents import MAX_FILE_BYTES
    from fabric_schemas.files.errors import BadFile
    from fabric_schemas.files.job import JobFile, validate_job
    from fabric_schemas.files.pipeline import Pipeline, read_request

    is_piped = str(file) == "-"
    with nullcontext(sys.stdin.buffer) if is_piped else file.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    try:
        job = read_request(data, "<stdin>" if is_piped else str(file)).anchored(file.parent)
    except BadFile as error:
        refuse_if_foreign(data, str(file), error)
        raise

    def with_env(job: JobFile) -> JobFile:
        return validate_job(job.to_request() | {"env": job.env | variables(env, job.expand)}) if env else job

    if isinstance(job, Pipeline):
        return Pipeline({name: with_env(step) for name, step in job.steps.items()})
    return with_env(job)


def _prepared(client: "Client", job: "JobFile | Pipeline") -> dict[str, Any]:
    from fabric_jobs.cli.output import working
    from fabric_jobs.client.files import prepare
    from fabric_schemas.files.pipeline import Pipeline

    steps = job.steps.values() if isinstance(job, Pipeline) else [job]
    if not (folders := {step.source.path for step in steps if step.source and step.source.path}):
        return job.to_request()
    with working(f"Sending {', '.join(sorted(folders))}"):
        return prepare(client, job)


def _send(client: "Client", job: "JobFile | Pipeline", key: str | None) -> "Submission":
    import os

    return client.submit(_prepared(client, job), key=key, traceparent=os.environ.get("TRACEPARENT"))


def see_off(client: "Client", submission: "Submission", *, wait: bool, as_json: bool) -> NoReturn:
    from fabric_jobs.cli.following import await_verdict, finish, follow, look_up
    from fabric_jobs.cli.output import note
    from fabric_jobs.client import FabricError

    if not submission.created:
        note(f"That key was sent before, as {submission.id}. Nothing new was submitted.")
    try:
        if not wait:
            await_verdict(client, submission.jobs[-1] if submission.jobs else submission.id)
        view = look_up(client, submission.id)
        view = follow(client, view) if wait else view
    except (KeyboardInterrupt, FabricError):
        note(f"{submission.id} was submitted and goes on. `fabctl wait {submission.id}` follows it.")
        raise
    finish(client, view, as_json=as_json, by_outcome=wait)


def _attach(client: "Client", job: str) -> NoReturn:
    from fabric_jobs.cli.following import finish, follow, print_output
    from fabric_jobs.cli.output import note

    try:
        follow(client, client.job(job), until=_has_output)
        print_output(client.logs(job, run=1, follow=True, onward=True))
        view = client.wait(job)
    except KeyboardInterrupt:
        client.cancel(job)
        note(f"Cancelling {job}.")
        view = client.wait(job)
    finish(client, view, as_json=False, has_shown_output=True)


def _has_output(view: "JobView | SweepView") -> bool:
    return view.phase in ("running", "publishing") or getattr(view, "code", None) == "setting_up"
