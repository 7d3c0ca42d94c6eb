"""Each `sh` block of the manual is run, and each `console session` must also print what it shows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fabric_schemas.files.config import read_config
from fabric_schemas.files.job import read_job
from fabric_schemas.files.pipeline import read_request
from tests.manual.transcripts import Session, steps
from tests.support.up import Up

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
    ]


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Its environment finds a running Fabric, and has a finished job in $JOB."""
    folder = tmp_path_factory.mktemp("manual")
    with Up(folder, folder / ".local/state/fabric", "--config", ROOT / "examples/fabric.yaml") as up:
        job = up.fabctl("submit", ROOT / "examples/hello.yaml", "--wait", "--json").json()["id"]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        yield os.environ | {"FABRIC_STATE": str(up.state), "JOB": job, "PATH": path, "TMPDIR": str(folder)}


@pytest.mark.parametrize("page", [page for page in PAGES if any(steps(page))], ids=lambda page: page.name)
def test_the_walk_throughs_print_what_they_show(shell, page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "LICENSE", tmp_path)
    Session(tmp_path, shell | {"HOME": shell["TMPDIR"], "no_proxy": "127.0.0.1"}).follow(page)


@pytest.mark.parametrize(
    ("command", "shown", "fault"),
    [
        ("echo 3 GPUs", "4 GPUs", "is not there"),
        ("echo a; echo b", "b\na", "not in that place"),
        ("false", "", "exited with 1"),
    ],
)
def test_a_session_that_goes_otherwise_than_its_page_fails(command, shown, fault, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```console session\n$ {command}\n{shown}\n```\n")
    with pytest.raises(AssertionError, match=fault):
        Session(tmp_path, os.environ).follow(page)


@pytest.mark.parametrize("commands", blocks("sh"))
def test_the_commands_work(shell, commands):
    done = subprocess.run(["sh", "-ec", commands], cwd=ROOT, env=shell, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("text", blocks("yaml job"))
def test_the_job_files_can_be_read(text):
    assert read_job(text.encode()).command


@pytest.mark.parametrize("text", blocks("yaml pipeline"))
def test_the_pipelines_can_be_read(text):
    assert read_request(text.encode()).steps


@pytest.mark.parametrize("text", blocks("yaml operator"))
def test_the_operators_files_can_be_read(text):
    assert read_config(text.encode(), "example").pools


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else ()
        assert not anchor or anchor in (
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        )
