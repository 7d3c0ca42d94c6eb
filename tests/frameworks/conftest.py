"""`make frameworks`: real training code, from a virtual environment of its own."""

import os
from pathlib import Path

import pytest

from fabric_jobs.local.programs import tools_folder
from tests.support.system import System

MACHINE = {"cpu": 8, "memory": "32Gi", "gpu": {"model": "A100", "count": 2, "memory": "80Gi"}}
CONFIG = {
    "pools": [{"name": "a100", "nodes": 2, "machine": MACHINE}],
    "teams": {"vision": {}},
    "policy": {"min_run": "0s", "grace": "1m"},
}


@pytest.fixture(scope="session")
def activated():
    """The variables of a shell in which the frameworks' environment is active."""
    folder = tools_folder() / "frameworks"
    assert Path(folder, "bin/torchrun").exists(), "run `make frameworks`"
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a-state-folder-whose-path-is-far-too-long-for-a-socket-" + "x" * 40)
    with System(folder, CONFIG) as system:
        yield system
