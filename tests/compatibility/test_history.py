"""Today's code reads a release's past as that release did, and carries on from it."""

import gzip
import json
import os
from typing import get_args

import pytest

from fabric_schemas.model import ServiceName
from tests.compatibility.frozen import FREQUENT_CHECKPOINTS, RELEASES, thawed
from tests.compatibility.history_answers import ask, differences, jobs_by_name
from tests.compatibility.history_story import CLOSED_NODE
from tests.compatibility.plain_api import PlainApi
from tests.support.up import Up

FIRST = "0.1.0"
"""It kept no checkpoints in the store."""


class Upgraded:
    def __init__(self, release, up, api, answers_then):
        self.release, self.up, self.api, self.answers_then = release, up, api, answers_then
        self.ids = {name: job["id"] for name, job in jobs_by_name(answers_then).items()}
        # Asked at once, since the other tests move the live jobs on.
        self.answers_now = ask(api, answers_then)

    def download(self, job, folder):
        """The text of each output and of what unfinished runs left, by its path."""
        self.up.fabctl("download", job, folder)
        files = (path for part in ("outputs", "partial") for path in (folder / part).rglob("*"))
        return {str(path.relative_to(folder)): path.read_text() for path in files if path.is_file()}


@pytest.fixture(scope="module", params=sorted(RELEASES.iterdir()), ids=lambda release: release.name)
def upgraded(request, tmp_path_factory):
    release, folder = request.param, tmp_path_factory.mktemp("history")
    answers = json.loads(gzip.decompress((release / "history-answers.json.gz").read_bytes()))
    env = os.environ | ({} if release.name == FIRST else FREQUENT_CHECKPOINTS)
    with (
        thawed(release / "history.tar.gz", folder),
        Up(folder, folder / "state", "--config", folder / "files/fabric.yaml", env=env) as up,
        PlainApi(up.state) as api,
    ):
        yield Upgraded(release.name, up, api, answers)


WRITTEN = {
    "outputs/weights.txt": "weights\n",
    "outputs/latest.txt": "weights\n",
    "outputs/metrics/loss.txt": "0.25\n",
}


def test_every_answer_is_the_same(upgraded):
    assert list(differences(upgraded.answers_then, upgraded.answers_now)) == []


def test_every_service_starts_from_the_releases_checkpoint(upgraded):
    for service in get_args(ServiceName):
        logged = (upgraded.up.state / f"logs/{service}.log").read_text()
        assert ("checkpoint_loaded" in logged) == (upgraded.release != FIRST), service


def test_old_results_can_be_downloaded(upgraded, tmp_path):
    assert upgraded.download(upgraded.ids["writes"], tmp_path / "writes") == WRITTEN
    assert upgraded.download(upgraded.ids["retried"], tmp_path / "retried") == {
        "outputs/part.txt": "run 2\n",
        "partial/run-1/part.txt": "run 1\n",
    }


def test_a_new_job_runs_after_an_old_one(upgraded, tmp_path):
    old = upgraded.ids["writes"]
    job = upgraded.api.submit("new", f'cp -RL "$FABRIC_INPUT_DIR/{old}/." "$FABRIC_OUTPUT_DIR"', after=[old])
    upgraded.api.until(job, phase="succeeded")
    assert upgraded.download(job, tmp_path) == WRITTEN


def test_an_old_job_runs_again_from_its_stored_source(upgraded, tmp_path):
    job = upgraded.up.fabctl("rerun", upgraded.ids["writes"], "--json").json()["id"]
    upgraded.api.until(job, phase="succeeded", rerun_of=upgraded.ids["writes"])
    assert upgraded.download(job, tmp_path) == WRITTEN


def test_waiting_jobs_go_on_and_the_preempted_one_resumes_from_its_checkpoint(upgraded, tmp_path):
    api, ids = upgraded.api, upgraded.ids
    api.call("DELETE", f"nodes/{CLOSED_NODE}/cordon")
    api.until(ids["queued"], phase="succeeded")
    resumed = api.until(ids["preempted"], phase="succeeded")
    assert [run["ending"] for run in resumed["runs"]] == ["stopped", "completed"]
    assert upgraded.download(ids["preempted"], tmp_path) == {"outputs/resumed.txt": "saved by run 1\n"}

    assert api.get(f"jobs/{ids['held']}")["code"] == "held"
    api.call("POST", f"jobs/{ids['held']}/release")
    api.until(ids["held"], phase="succeeded")


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        pytest.param({"runs": [{"code": 3, "node": "a"}], "cost": 1}, [], id="new fields"),
        pytest.param({"runs": [{"code": 4}]}, [" runs 0 code: was 3, is 4"], id="a changed field"),
        pytest.param({"runs": [{}]}, [" runs 0 code: is gone"], id="a missing field"),
        pytest.param({"runs": []}, [" runs: was [{'code': 3}], is []"], id="a missing item"),
    ],
)
def test_the_comparison_allows_only_new_fields(now, expected):
    assert list(differences({"runs": [{"code": 3}]}, now)) == expected
