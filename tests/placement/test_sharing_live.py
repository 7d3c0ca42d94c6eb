"""Every service in its own process, and the real probe against a stand-in for the CUDA driver."""

import subprocess
from pathlib import Path

import pytest
import yaml

from fabric_jobs.placement import cuda_probe
from fabric_schemas.units import GIB
from tests.support.system import System
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def operators_file(stack, driver):
    gpu = {"model": "A100", "count": 1, "memory": "80Gi"}
    machine = {"cpu": 8, "memory": "16Gi", "disk": "100Gi", "gpu": gpu, "driver": driver, "stack": stack}
    return {"pools": [{"name": "a100", "machine": machine}]}


class Lab:
    def __init__(self, system, folder, stack):
        self.system, self.folder, self.stack, self.upgrades = system, folder, stack, 0

    def upgrade(self, behaviour):
        """Install a driver that behaves in this way."""
        self.upgrades += 1
        (self.folder / "behaviour").write_text(behaviour)
        driver, file = f"615.{self.upgrades}", self.folder / "next.yaml"
        file.write_text(yaml.safe_dump(operators_file(self.stack, driver)))
        self.system.client.apply_config(yaml.safe_load(file.read_text()))
        wait_until(lambda: self.fence().stack["driver"] == driver, "the node to report its new driver")

    def fence(self):
        return self.system.client.fences()[0]

    def verdict(self):
        return wait_until(lambda: self.fence().last_probe, "the probe to end", 60).verdict

    def hold_slice(self):
        """Submit a job that runs until it is cancelled."""
        return self.system.submit({"command": ["sleep", "300"], "resources": {"gpu": 0.25}})

    def cancel(self, *jobs):
        for job in jobs:
            self.system.client.cancel(job)
        for job in jobs:
            self.system.until(job)

    def waits_for_room(self, job):
        return wait_until(lambda: self.system.client.why(job).code == "no_room", f"{job} to wait for room")


@pytest.fixture(scope="module")
def lab(tmp_path_factory, sound_stack):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).parents[1] / "support" / "libcuda.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", source], check=True)
    env = {
        "LD_LIBRARY_PATH": folder,
        "STAND_IN_CUDA": folder / "behaviour",
        "FABRIC_PASS_ENV": "STAND_IN_CUDA",
    }
    config = operators_file(sound_stack, "580.95")
    with System(tmp_path_factory.mktemp("fabric"), config, env={"executor": env}) as system:
        wait_until(system.client.fences, "the node to be reported")
        yield Lab(system, folder, sound_stack)


def test_sharing_stops_at_an_upgrade_until_a_new_probe_passes(lab):
    system = lab.system
    lab.upgrade("enforce")
    assert lab.verdict() == "enforced"
    first, second = lab.hold_slice(), lab.hold_slice()
    system.until(first, "running"), system.until(second, "running")
    assert {holder.job for holder in system.client.nodes()[0].gpus[0].holders} == {first, second}

    lab.upgrade("enforce")
    third = lab.hold_slice()
    lab.waits_for_room(third)
    (shown,) = system.fabctl("fence", "--json").json()
    assert (shown["sharing"], shown["status"]) == (False, "probing")
    assert "lapsed when its stack changed" in shown["message"]

    # The probe needs a card to itself, since nothing is known to hold it to its limit.
    lab.cancel(third, first, second)
    assert lab.verdict() == "enforced"
    again = lab.hold_slice(), lab.hold_slice()
    for job in again:
        system.until(job, "running")
    lab.cancel(*again)


def test_k10a_under_a_fence_only_the_greedy_job_fails(lab):
    lab.upgrade("enforce")
    assert lab.verdict() == "enforced"
    neighbour = lab.hold_slice()
    lab.system.until(neighbour, "running")

    def allocate(gib):
        program = 'echo "budget $FABRIC_GPU_MEMORY_BYTES"; exec python3 "$0" "$1"'
        command = ["sh", "-c", program, cuda_probe.__file__, str(gib * GIB)]
        return lab.system.run({"command": command, "resources": {"gpu": 0.25}})

    modest, greedy = allocate(19), allocate(70)
    assert (modest.phase, greedy.phase) == ("succeeded", "failed")
    output = lab.system.fabctl("logs", greedy.id).stdout
    assert f"budget {20 * GIB}" in output
    assert "out of memory" in output
    assert "enforced by a fence" in lab.system.fabctl("status", neighbour).stdout
    assert lab.system.client.job(neighbour).phase == "running"
    lab.cancel(neighbour)


def test_with_a_driver_that_fails_open_sharing_never_starts(lab):
    lab.upgrade("fail-open")
    assert lab.verdict() == "not_enforced"
    first = lab.hold_slice()
    lab.system.until(first, "running")
    second = lab.hold_slice()
    lab.waits_for_room(second)

    assert "is not enforced" in lab.system.fabctl("status", first).stdout
    assert "2.5Gi with a limit of 2Gi succeeded" in lab.system.fabctl("fence", "a100-1").stdout
    lab.cancel(second, first)


@pytest.mark.parametrize("behaviour", ["crash", "full", "no-device"])
def test_a_probe_that_fails_for_another_reason_proves_nothing(lab, behaviour):
    lab.upgrade(behaviour)
    assert (lab.verdict(), lab.fence().sharing) == ("inconclusive", False)


def test_an_operator_drains_a_node_and_returns_it(lab):
    system = lab.system
    job = system.submit({"command": ["sleep", "300"]})
    system.until(job, "running")

    assert system.fabctl("cordon", "a100-1", "--json").json()["jobs"] == [job]
    assert (
        system.fabctl("drain", "a100-1", "--wait", "--note", "[red]new fans").stdout == "a100-1 is drained.\n"
    )
    table = system.fabctl("nodes", "a100-1").stdout
    assert all(words in table for words in ("drained", "[red]new fans", "stand-in", "unavailable"))

    system.fabctl("uncordon", "a100-1")
    system.until(job, "running")
    lab.cancel(job)

    refused = system.fabctl("drain", "a100-l", expect=2)
    assert "Did you mean a100-1?" in refused.stderr
