"""Install Fabric as its users do, away from the checkout, and run a job."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fabric_jobs.local.programs import tools_folder
from fabric_jobs.operations.nats_config import SERVICES
from tests.support.processes import program
from tests.support.system import System
from tests.support.up import Up

ROOT = Path(__file__).resolve().parents[2]


def uv(*arguments):
    subprocess.run(
        [sys.executable, "-m", "uv", "--quiet", "--system-certs", *map(str, arguments)], check=True
    )


def install(requirement, folder):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "--constraint", ROOT / "constraints.txt", requirement)
    return folder / "bin"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("schemas", "services"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Everything"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository):
    uv("build", "--python", sys.executable, repository)
    [wheel] = (repository / "dist").glob("*.whl")
    return wheel


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_fabctl_starts_fabric_and_runs_a_job(origin, wheel, repository, tmp_path):
    location = wheel.as_uri() if origin == "wheel" else f"git+{repository.as_uri()}"
    fabctl = install(f"fabric-jobs[all] @ {location}", tmp_path / "venv") / "fabctl"
    (tmp_path / "job.yaml").write_text("command: echo installed > $FABRIC_OUTPUT_DIR/proof\noutputs: results")
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "FABRIC_TOOLS": str(tools_folder())}
    env["PATH"] += os.pathsep + os.environ["PATH"]

    with Up(tmp_path, tmp_path / ".local/state/fabric", command=[fabctl, "up"], env=env):
        subprocess.run(
            [fabctl, "submit", "job.yaml", "--wait"], cwd=tmp_path, env=env, check=True, timeout=120
        )

    assert [file.read_text() for file in (tmp_path / "results").rglob("proof")] == ["installed\n"]


@pytest.mark.slow
def test_each_service_works_with_only_its_own_extra_and_the_client_with_none(wheel, tmp_path):
    system = System(tmp_path / "system")
    for name in SERVICES:
        system.part(name).command = [str(install(f"{wheel}[{name}]", tmp_path / name) / f"fabric-{name}")]
    fabctl = install(wheel, tmp_path / "client") / "fabctl"
    (tmp_path / "code").mkdir()
    (tmp_path / "code/job.yaml").write_text("source: .\ncommand: [cat, job.yaml]")

    def run(*arguments):
        env = os.environ | {"FABRIC_STATE": str(system.folder)}
        return subprocess.run([fabctl, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)

    with system:
        for arguments in (["submit", "code/job.yaml", "--wait"], ["list"], ["policy"], ["nodes"], ["doctor"]):
            done = run(*arguments)
            assert done.returncode == 0, done.stdout + done.stderr + system.complaints()
    assert "pip install 'fabric-jobs[all]'" in run("up").stderr


@pytest.mark.slow
def test_the_pods_helpers_need_only_what_their_image_installs(wheel, s3_server, tmp_path):
    script, packages = ROOT / "scripts/install_helper.py", tmp_path / "packages"
    env = os.environ | {"PIP_CONSTRAINT": str(ROOT / "constraints.txt")}
    subprocess.run([sys.executable, script, wheel, packages], cwd=ROOT, env=env, check=True)
    bucket = f"s3://{s3_server.bucket()}"
    order = {"root": str(tmp_path), "message": str(tmp_path / "message"), "store": bucket, "team": "vision"}
    order |= {"job": "j", "run": 1, "replica": 0, "replicas": 1, "source": None, "resume": None, "after": []}
    # Its own proof that it can write is there by then, and serves as an input.
    order |= {"inputs": {"all": f"{bucket}/jobs/"}, "cache": str(tmp_path / "cache"), "cache_bytes": 0}

    def helper(module, *arguments):
        command = [sys.executable, "-S", "-m", f"fabric_jobs.executor.kubernetes.pod.{module}", *arguments]
        subprocess.run(
            command, cwd=tmp_path, env=s3_server.environment | {"PYTHONPATH": packages}, check=True
        )

    helper("toolkit", tmp_path / "toolkit", program("busybox"))
    helper("agent", "prepare", json.dumps(order))

    assert (tmp_path / "inputs/all/j/1/0/writable").exists()
    assert not {"kubernetes", "nats", "httpx"} & {each.name for each in packages.iterdir()}
