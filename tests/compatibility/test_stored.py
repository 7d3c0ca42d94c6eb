"""What each release stored still opens whole."""

import json
import tarfile

import pytest

from fabric_schemas.files.config import read_config
from fabric_schemas.files.job import read_job
from fabric_schemas.files.pipeline import read_request
from fabric_schemas.manifest import Manifest
from tests.compatibility.freeze import answers
from tests.compatibility.frozen import RELEASES
from tests.support.up import Up

_READERS = {"fabric.yaml": read_config, "pipeline.yaml": read_request}


@pytest.mark.parametrize("release", sorted(RELEASES.iterdir()), ids=lambda release: release.name)
def test_a_releases_state_folder_and_files_give_the_same_answers(release, tmp_path):
    with tarfile.open(release / "stored.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")

    for file in (tmp_path / "files").iterdir():
        _READERS.get(file.name, read_job)(file.read_bytes(), file.name)
    manifests = [Manifest.model_validate_json(file.read_bytes()) for file in tmp_path.rglob("manifest.json")]
    assert any(manifest.files for manifest in manifests)

    with Up(tmp_path, tmp_path / "state", "--config", tmp_path / "files/fabric.yaml") as up:
        assert answers(up) == json.loads((release / "answers.json").read_text())
        up.fabctl("submit", tmp_path / "files/hello.yaml", "--wait")
