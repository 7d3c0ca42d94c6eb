"""The manual's fine-tune, from a Python that has none of its packages to published weights."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.support.system import System

EXAMPLES = Path(__file__).parents[2] / "examples"
# How this machine reaches PyPI and Hugging Face.
DOWNLOADS = ",".join(name for name in os.environ if name.startswith(("PIP_", "HF_HUB_", "HF_ENDPOINT")))


@pytest.fixture
def system(tmp_path_factory):
    env = {"executor": {"FABRIC_PASS_ENV": DOWNLOADS}}
    with System(tmp_path_factory.mktemp("system"), EXAMPLES / "fabric.yaml", env=env) as system:
        yield system


@pytest.mark.timeout(3600)
def test_the_example_installs_what_it_needs_learns_and_publishes_its_weights(system, tmp_path):
    plain = {"PATH": os.pathsep.join([f"{sys.base_prefix}/bin", os.defpath])}

    job = system.fabctl(
        "submit", EXAMPLES / "finetune.yaml", "--wait", "--json", env=plain, timeout=3000, expect=None
    ).json()

    assert job["phase"] == "succeeded", system.fabctl("logs", job["id"]).stdout[-5000:]
    system.fabctl("download", job["id"], tmp_path)
    losses = json.loads((tmp_path / "outputs/losses.json").read_text())
    assert losses["after"] < losses["before"] - 0.3
    assert (tmp_path / "outputs/model/model.safetensors").stat().st_size > 100_000_000
    assert "setting_up" in [interval.code for interval in system.client.timeline(job["id"])]
    assert list(system.work.glob("caches/vision/models/*distilgpt2"))
