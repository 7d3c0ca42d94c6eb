"""Each framework trains unchanged, is preempted, and ends with the weights of a run that was not.

The nodes' GPUs are stand-ins, so each worker computes on the CPU and they meet through Gloo.
"""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.kube_nodes import gpu, node
from tests.support.kube_site import Site
from tests.support.waiting import wait_until

SCRIPTS = Path(__file__).parent / "scripts"
COMMANDS = {
    "torchrun": "torchrun with_torchrun.py",
    "lightning": "python with_lightning.py",
    "accelerate": "accelerate launch with_accelerate.py",
}
PATIENCE_S = 400
pytestmark = pytest.mark.timeout(3 * PATIENCE_S)


@pytest.fixture
def submit(activated, tmp_path):
    def submit(system, command, **fields):
        job = {"source": str(SCRIPTS), "command": command, "resources": {"gpu": 2, "cpu": 4, "memory": "8Gi"}}
        job |= fields | {"env": {"GLOO_SOCKET_IFNAME": "lo"} | fields.get("env", {})}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
        return system.fabctl("submit", tmp_path / "job.yaml", "--json", env=activated).json()["id"]

    return submit


def printed(system, job, run=None):
    replicas = range(system.client.job(job).spec.replicas)
    return "".join(
        piece for replica in replicas for piece in system.client.logs(job, run=run, replica=replica)
    )


def reach_epoch(system, job, epoch):
    def has_reached():
        assert not system.client.job(job).phase.is_final, printed(system, job)
        return system.client.job(job, wait_s=0.5).runs and f"epoch {epoch}" in printed(system, job)

    wait_until(has_reached, f"epoch {epoch}", PATIENCE_S)


def result_of(system, job, tmp_path):
    assert system.until(job, timeout_s=PATIENCE_S).phase == "succeeded", printed(system, job)
    system.fabctl("download", job, tmp_path / job)
    [file] = (tmp_path / job / "outputs").rglob("result.json")
    return json.loads(file.read_text())


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("framework", COMMANDS)
def test_a_preempted_job_ends_with_the_same_weights(system, submit, tmp_path, framework, replicas):
    undisturbed = result_of(system, submit(system, COMMANDS[framework], replicas=replicas), tmp_path)
    fields = {"replicas": replicas, "preemptible": True, "priority": "low", "params": {"pause": 3}}
    job = submit(system, COMMANDS[framework], **fields)
    reach_epoch(system, job, 3)

    system.submit({"command": "true", "priority": "high", "replicas": 2, "resources": {"gpu": 2}})

    resumed = result_of(system, job, tmp_path)
    assert [run.ending for run in system.client.job(job).runs] == ["stopped", "completed"]
    assert (resumed["world_size"], resumed["threads"]) == (2 * replicas, 2)
    assert resumed["first_epoch"] >= 3
    assert resumed["weights"] == undisturbed["weights"]
    first_run = printed(system, job, run=1)
    assert "DataLoader worker" not in first_run
    assert system.client.job(job).runs[0].exit_code != 137, first_run
    if framework != "lightning":
        assert re.findall(r"had TERM (\d) times", first_run) == ["1"] * 2 * replicas


def test_j4_two_bare_torchruns_share_a_node(system, submit, tmp_path):
    fields = {"resources": {"gpu": 1, "cpu": 1, "memory": "4Gi"}, "params": {"pause": 1}}
    jobs = [
        submit(system, COMMANDS["torchrun"], node_labels={"fabric.dev/node": "a100-1"}, **fields)
        for _ in "ab"
    ]

    assert [result_of(system, job, tmp_path)["world_size"] for job in jobs] == [1, 1]
    first, second = (system.client.job(job).runs[0] for job in jobs)
    assert second.started < first.ended


def test_j6_j8_a_cancelled_gang_under_a_shell_and_a_pipe_saves_and_is_resumed(system, submit, tmp_path):
    script = f"{COMMANDS['torchrun']} 2>&1 | tee train.log\necho went on"
    job = submit(system, script, replicas=2, params={"pause": 2})
    reach_epoch(system, job, 3)

    system.fabctl("cancel", job)

    assert system.until(job, timeout_s=PATIENCE_S).phase == "cancelled"
    assert re.findall(r"had TERM (\d) times", printed(system, job)) == ["1"] * 4
    assert "went on" not in printed(system, job)
    again = system.fabctl("rerun", job, "--resume", "--json").json()["id"]
    assert result_of(system, again, tmp_path)["first_epoch"] >= 4


def test_accelerate_finds_its_gang_though_the_job_has_its_own_home_and_file(system, submit, tmp_path):
    (tmp_path / "own.yaml").write_text("{distributed_type: MULTI_GPU, num_processes: 8, num_machines: 1}")
    command = f"accelerate launch --config_file {tmp_path}/own.yaml with_accelerate.py"

    job = submit(system, command, replicas=2, env={"HF_HOME": str(tmp_path)})

    assert result_of(system, job, tmp_path)["world_size"] == 4


def test_a_gang_of_pods_that_loses_a_node_resumes_from_what_it_had_saved(
    submit, activated, tmp_path, cluster, s3_server, registry_server
):
    config = {"pools": [{"name": "a100", "slices": {"share": False}}], "policy": {"grace": "10s"}}
    site = Site(tmp_path, cluster, s3_server, registry_server, config=config, teams=("default",))
    with site.installed() as system, system:
        site.add_nodes(*(node(f"a100-{n}", "a100", gpus=[gpu()] * 2) for n in range(3)))
        site.configure(silent_node="1s")
        fields = {"replicas": 2, "env": {"PATH": activated["PATH"]}}
        undisturbed = result_of(system, submit(system, COMMANDS["torchrun"], **fields), tmp_path)
        job = submit(system, COMMANDS["torchrun"], params={"pause": 6, "periodic": True}, **fields)
        reach_epoch(system, job, 4)

        site.kubelet.lose(system.client.job(job).runs[0].slots[0].node)

        resumed = result_of(system, job, tmp_path)
        assert [run.ending for run in system.client.job(job).runs] == ["lost", "completed"]
    assert resumed["first_epoch"] >= 3
    assert resumed["weights"] == undisturbed["weights"]
