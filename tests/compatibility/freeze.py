"""Keep what this release promises and stores: `python -m tests.compatibility.freeze`."""

import gzip
import json
import os
import shutil
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from tests.compatibility import contract
from tests.compatibility.frozen import RELEASES, folder_to_freeze, pack, up_to_freeze
from tests.support.waiting import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"
_PLAIN_SHELL = {"PATH": os.defpath, "PYTHONUSERBASE": os.devnull}
"""`fabctl submit` puts its search paths into the log, which must say nothing of this machine."""


def answers(up):
    """What must come back the same from every later release."""
    jobs = up.fabctl("list", "--json").json()
    ended = sorted(job["id"] for job in jobs if job["phase"] != "queued")
    return {
        "phases": {job["id"]: job["phase"] for job in jobs},
        "timelines": {job: up.fabctl("timeline", job, "--json").json() for job in ended},
        "gpu_seconds": {
            row["team"]: row["gpu_seconds"]
            for row in up.fabctl("usage", "--since", "2020-01-01", "--json").json()
        },
    }


def live_a_little(up, examples):
    def submit(name):
        return up.fabctl("submit", examples / f"{name}.yaml", "--json", expect=None).json()["id"]

    (examples / "writes.yaml").write_text("{source: {path: train}, command: cp train.py $FABRIC_OUTPUT_DIR}")
    (examples / "fails.yaml").write_text("{command: [sh, -c, exit 3], retries: 1}")
    jobs = [
        submit(name) for name in ("writes", "fails", "waits-for-quota", "waits-for-machine", "impossible")
    ]
    for job in jobs:
        up.fabctl("wait", job, expect=None)
    ended = [up.fabctl("status", job, "--json").json() for job in jobs]
    assert [job["phase"] for job in ended] == ["succeeded", "failed", "succeeded", "succeeded", "rejected"]
    assert [run["exit_code"] for run in ended[1]["runs"]] == [3, 3]
    up.fabctl("submit", examples / "pipeline.yaml", "--wait")
    (examples / "blocker.yaml").write_text("{team: vision, command: sleep 600, resources: {gpu: 4}}")
    blocker, held = submit("blocker"), submit("waits-for-quota")
    up.fabctl("hold", held)
    up.fabctl("cancel", blocker)
    wait_until(lambda: up.fabctl("status", blocker, "--json").json()["phase"] == "cancelled")


def main():
    release = RELEASES / version("fabric-jobs")
    release.mkdir(parents=True)
    (release / "contract.txt.gz").write_bytes(gzip.compress("\n".join(sorted(contract.current())).encode()))
    fabctl = Path(sysconfig.get_path("scripts")) / "fabctl"
    with folder_to_freeze() as folder, tempfile.TemporaryDirectory() as scratch:
        files = shutil.copytree(EXAMPLES, folder / "examples")
        with up_to_freeze(fabctl, Path(scratch), files / "fabric.yaml") as up:
            with mock.patch.dict(os.environ, _PLAIN_SHELL, clear=True):
                live_a_little(up, files)
            (release / "answers.json").write_text(json.dumps(answers(up), indent=1) + "\n")
        pack(release / "stored.tar.gz", files.glob("*.yaml"), up.state)


if __name__ == "__main__":
    main()
