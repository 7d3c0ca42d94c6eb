"""Start a Fabric, run the examples on it, and show why each waited. `make demo` runs this."""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from fabric_jobs.client import Client
from fabric_schemas.files.job import read_job

ROOT = Path(__file__).resolve().parent.parent
FABCTL = [sys.executable, "-m", "fabric_jobs.cli"]
REJECTED = 3

console = Console(highlight=False, markup=False, soft_wrap=True)


@contextmanager
def running(state):
    command = [*FABCTL, "up", "--config", "examples/fabric.yaml", "--state", state]
    show("up", "--config", "examples/fabric.yaml")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
        try:
            if not up.stdout.readline().startswith("ready"):
                sys.exit("Fabric did not start.")
            yield
        finally:
            up.terminate()


def show(*arguments):
    console.print(f"\n$ fabctl {shlex.join(arguments)}", style="bold cyan")


def fabctl(*arguments, expect=0):
    show(*arguments)
    if (code := subprocess.run([*FABCTL, *arguments], check=False).returncode) != expect:
        sys.exit(f"fabctl {arguments[0]} exited with {code}, not {expect}.")


def submit(client, example):
    fabctl("submit", f"examples/{example}.yaml")
    return client.jobs(limit=1).items[0].id


def until(client, job, *phases):
    """Wait for one of these phases with a reason to tell, or for the end."""
    view = client.job(job)
    while not (view.phase.is_final or (view.phase in phases and view.code != "queued")):
        view = client.job(job, seen=view.revision, wait_s=10)


def tour(client):
    console.rule("1. Train a small model")
    train = submit(client, "train")
    until(client, train, "running")

    console.rule("2. A job that waits for quota")
    # On a busy machine the training can end before another fabctl has started.
    file = Path("examples/waits-for-quota.yaml")
    quota = client.submit(read_job(file.read_bytes()).to_request()).id
    console.print(f"Submitted {file} through the Python client.")
    until(client, quota, "queued")
    fabctl("why", quota)

    console.rule("3. A job that waits for a machine")
    machine = submit(client, "waits-for-machine")
    until(client, machine, "provisioning")
    fabctl("why", machine)

    console.rule("4. A job that could never run")
    fabctl("submit", "examples/impossible.yaml", "--wait", expect=REJECTED)

    console.rule("Where the time went")
    for job in (train, quota, machine):
        fabctl("wait", job)
        fabctl("timeline", job)

    console.rule("The model's results")
    fabctl("logs", train)
    fabctl("status", train)
    manifest = client.job(train).manifest
    console.print(f"\n$ cat {manifest}", style="bold cyan")
    console.print(Path(manifest).read_text())
    fabctl("list")
    fabctl("usage")


def main():
    os.chdir(ROOT)
    if len(sys.argv) > 1:
        state = Path(sys.argv[1])
    else:
        state = ROOT / ".fabric" / "demo"
        shutil.rmtree(state, ignore_errors=True)
    os.environ.pop("FABRIC_URL", None)
    os.environ["FABRIC_STATE"] = str(state)
    with running(state), Client() as client:
        tour(client)
    console.print(f"\nFabric has stopped. To look around: .venv/bin/fabctl up --state {state}")


if __name__ == "__main__":
    main()
