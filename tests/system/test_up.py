"""`fabctl up`, and the examples on it."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from fabric_jobs.client import Client
from fabric_jobs.local.ports import LOOPBACK
from tests.support.system import fabctl
from tests.support.up import Up
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def up(tmp_path_factory, root):
    folder = tmp_path_factory.mktemp("up")
    with Up(folder, folder / "my state é", "--config", root / "examples/fabric.yaml") as up:
        yield up


def living(pids):
    def lives(pid):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False

    return list(filter(lives, pids))


def test_everything_listens_on_loopback_and_the_secrets_are_private(up):
    for pid in up.processes().values():
        listening = [each for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {LOOPBACK}
    secrets = [
        up.state / name for name in ("token", "nats_url", "redis_url", "nats/nats.conf", "credentials")
    ]
    assert {file.stat().st_mode & 0o077 for file in secrets} == {0}


def test_the_doctor_finds_it_healthy(up):
    def complaints():
        checks = up.fabctl("doctor", "--json", expect=None).json()["checks"]
        return [check for check in checks if check["status"] != "ok"]

    wait_until(lambda: not complaints(), "a clean bill of health")


def test_a_script_with_only_nats_py_follows_a_job_to_its_end(up, root):
    password = (up.state / "credentials/team-vision").read_text().strip()
    url = re.sub("//.*@", f"//team-vision:{password}@", (up.state / "nats_url").read_text().strip())
    script = root / "examples/submit_over_nats.py"

    lines = subprocess.check_output(
        [sys.executable, script, url, "vision"], text=True, timeout=120
    ).splitlines()

    assert lines[-1] == "succeeded"
    assert up.fabctl("logs", lines[0].split()[0]).stdout == "Hello over NATS\n"


def test_a_job_inherits_no_credentials(up):
    with Client(state_dir=up.state) as client:
        job = client.wait(client.submit({"command": ["env"]}).id)
        seen = "".join(client.logs(job.id))
    assert "FABRIC_JOB_ID" in seen
    assert not re.search("NATS|REDIS|TOKEN|credentials", seen)


def test_a_second_one_in_the_same_folder_is_refused(up):
    assert (
        f"already running in {up.state} (pid {up.pid})" in fabctl("up", "--state", up.state, expect=2).stderr
    )


def test_parts_that_die_are_started_again(up, root):
    before = up.processes()
    for name in ("nats", "redis", "admission"):
        os.kill(before[name], signal.SIGKILL)

    wait_until(lambda: len(set(up.processes().values()) - set(before.values())) == 3, "three restarts")

    assert "admission was ended by signal 9; restarting it" in up.log()
    wait_until(
        lambda: up.fabctl("submit", root / "examples/hello.yaml", "--wait", expect=None).returncode == 0
    )


def test_a_job_outlives_a_killed_up_and_nothing_outlives_a_stopped_one(tmp_path):
    pids = tmp_path / "pids"
    pids.touch()
    with Up(tmp_path, tmp_path / "state") as up:
        with Client(state_dir=up.state) as client:
            job = client.submit({"command": f"echo $$ >> {pids}; exec sleep 300"}).id
        application = int(wait_until(pids.read_text, "the job to start"))
        parts, url = up.processes().values(), (up.state / "url").read_text()

        up.kill()
        wait_until(lambda: not living(parts), "every part to follow it")
        up.start()

        assert (up.state / "url").read_text() == url
        wait_until(lambda: up.fabctl("status", job, "--json").json()["phase"] == "running")
        assert living(map(int, pids.read_text().split())) == [application]
        parts = up.processes().values()

        up.stop()

        assert living([*parts, application]) == []
        assert "Stopped 1 running job" in up.log()
        assert "No Fabric is running" in up.fabctl("list", expect=4).stderr


def test_what_keeps_it_from_starting_is_named(tmp_path):
    state, config = tmp_path / "state", tmp_path / "fabric.yaml"
    assert "No such file" in fabctl("up", "--state", state, "--config", config, expect=2).stderr
    config.write_text("teems: {}")
    assert "did you mean 'teams'" in fabctl("up", "--state", state, "--config", config, expect=2).stderr
    assert "is a file" in fabctl("up", "--state", config, expect=2).stderr
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in fabctl("up", "--state", state, "--port", port, expect=2).stderr

    done = fabctl("up", "--state", state, env={"FABRIC_LOG_LEVEL": "loud"}, expect=2)

    assert "FABRIC_LOG_LEVEL" in done.stderr
    assert json.loads((state / "processes.json").read_text()) == {}


def test_the_demo_shows_each_kind_of_wait(root, tmp_path):
    command = [sys.executable, root / "examples/demo.py", tmp_path]
    shown = subprocess.check_output(command, text=True, timeout=240)

    for words in ("limit of 4", "provisioning", "rejected", "epoch 10", "manifest.json"):
        assert words in shown
    [metrics] = (json.loads(file.read_text()) for file in tmp_path.rglob("metrics.json"))
    assert metrics["held_out_bits"] < metrics["letter_frequency_bits"] - 1
