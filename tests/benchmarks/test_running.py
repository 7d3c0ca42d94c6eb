"""The benchmarks borrow the tests' fixtures, and must keep up with them. These figures mean nothing."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["lifecycles", "pods"])
@pytest.mark.slow
def test_a_benchmark_runs_to_its_figures(name, tmp_path):
    figures = tmp_path / "figures.json"
    command = [sys.executable, "-m", "benchmarks", name, "--scale", "0.005", "--json", figures]
    finished = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False
    )
    assert finished.returncode == 0, finished.stderr
    assert json.loads(figures.read_text())[0]["value"] > 0
