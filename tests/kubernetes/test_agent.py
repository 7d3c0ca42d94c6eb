"""The helper containers' program, when the store fails it."""

import json
import os
import subprocess
import sys

import pytest

from fabric_jobs.storage import open_store
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.staging import read_receipt
from tests.support.waiting import wait_until


@pytest.fixture
def agent(flaky_s3, tmp_path):
    order = {
        "root": str(tmp_path),
        "message": str(tmp_path / "message"),
        "store": flaky_s3.bucket,
        "team": "vision",
    }
    order |= {
        "job": "j",
        "run": 1,
        "replica": 0,
        "replicas": 1,
        "source": None,
        "inputs": {},
        "after": [],
        "resume": None,
        "cache": str(tmp_path / "cache"),
        "cache_bytes": 0,
    }
    started = []

    def start(step, **changes):
        command = [
            sys.executable,
            "-m",
            "fabric_jobs.executor.kubernetes.pod.agent",
            step,
            json.dumps(order | changes),
        ]
        started.append(subprocess.Popen(command))
        return started[-1]

    start.s3 = flaky_s3
    yield start
    for process in started:
        process.kill()
        process.wait()


def test_outputs_leave_the_pod_though_the_store_fails_in_mid_upload(agent, tmp_path):
    assert agent("prepare").wait() == 0
    collector = agent("collect")
    wait_until((tmp_path / "own/collecting").exists)
    for name in ("own/log", "outputs/a", "outputs/b"):
        (tmp_path / name).write_text(name)
    agent.s3.fault = lambda method, path: "cut" if path.endswith("outputs/b") else None

    collector.terminate()

    wait_until((tmp_path / "message").read_text, "the error, for the pod's status")
    store, key = open_store(agent.s3.bucket), Replica("j", 1, 0).receipt
    assert read_receipt(store, key) is None
    agent.s3.heal()
    assert collector.wait() == 0
    assert [file.path for file in read_receipt(store, key).files] == ["a", "b"]


def test_credentials_that_cannot_write_end_the_run_before_its_command(agent, tmp_path):
    agent.s3.fault = lambda method, path: 403 if method == "PUT" else None

    assert agent("prepare").wait() == 1
    assert agent.s3.bucket in (tmp_path / "message").read_text()


def test_a_pod_removes_what_has_been_idle_in_its_cache(agent, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir(exist_ok=True)
    for name in (".in-use", "old", "new"):
        (cache / name).touch()
    os.utime(cache / "old", (1, 1))
    assert agent("prepare", cache_idle_ms=60_000).wait() == 0
    assert [(cache / name).exists() for name in ("old", "new")] == [False, True]
