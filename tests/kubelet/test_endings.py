"""Jobs that fail, or are stopped."""

import pytest

from fabric_jobs.kube import Resource
from fabric_jobs.storage import checkpoints, open_store
from tests.kubelet import images, layers
from tests.kubelet.guest_site import PATIENCE_S
from tests.support.waiting import wait_until

LIMIT_RANGES = Resource("v1", "limitranges")
WRITE = "echo half > $FABRIC_OUTPUT_DIR/model; echo started"
IDLE = "sleep 3600 & wait"
SHARDS = 200
AT_ONCE_S = 150
"""On an emulated CPU, and far short of the hour that an upload may take."""


def endings(job):
    return [(run.ending, run.reason and run.reason.code) for run in job.runs]


def kept(site, job):
    """The first line of its log, and the file that WRITE wrote."""
    return site.log(job.id).partition("\n")[0], site.results(job.id).get("partial/run-1/model")


def submit_with_witness(site, volume, **request):
    """The command leaves a mark on a volume, which is still there if the log is lost."""
    site.add_volume(volume)
    command = f"echo ran > /witness/mark; {IDLE}"
    return site.system.submit({"command": command, "volumes": {volume: "/witness"}, **request})


def assert_never_starts(site, job, volume):
    def is_decided():
        seen = site.client.job(job)
        seen = site.client.job(job, seen=seen.revision, wait_s=2)
        return seen.phase.is_final or site.read_volume(volume, "mark")

    wait_until(is_decided, "the job to end", PATIENCE_S)
    assert site.read_volume(volume, "mark") is None, "the command ran"
    assert site.client.job(job).phase == "cancelled"


def test_a_failure_keeps_its_exit_code_and_what_it_wrote(site):
    job = site.run({"command": f"{WRITE}; exit 3"})

    assert (endings(job), job.runs[0].exit_code) == ([("failed", "exit_code")], 3)
    assert kept(site, job) == ("started", b"half\n")


def test_a_timeout_keeps_what_was_written(site):
    job = site.run({"command": f"{WRITE}; {IDLE}", "timeout": "10s"})

    assert endings(job) == [("failed", "timeout")]
    assert kept(site, job) == ("started", b"half\n")


def test_an_extension_reaches_the_pod(site):
    job = site.system.submit({"command": "sleep 100", "timeout": "90s"})
    site.until(job, "running")
    site.client.update(job, {"timeout": "10m"})

    assert site.until(job).phase == "succeeded"


def test_out_of_memory_keeps_what_was_written(site):
    hog = "dd if=/dev/zero of=/dev/null bs=400M count=1"

    job = site.run({"command": f"{WRITE}; {hog}", "resources": {"memory": "256Mi"}})

    assert endings(job) == [("failed", "out_of_memory")]
    assert kept(site, job) == ("started", b"half\n")


@pytest.mark.parametrize(
    "on_term", [pytest.param("-", id="dies on TERM"), pytest.param("exit 0", id="exits 0 on TERM")]
)
def test_v2_out_of_scratch_keeps_what_was_written(site, on_term):
    fill = "dd if=/dev/zero of=$FABRIC_SCRATCH_DIR/filler bs=1M count=48"
    # More than can be uploaded in the two seconds that the kubelet gives a pod that it evicts.
    shards = f"for n in $(seq {SHARDS}); do echo $n > $FABRIC_OUTPUT_DIR/shard-$n; done"
    command = f"trap '{on_term}' TERM; {WRITE}; {shards}; {fill}; {IDLE}"

    job = site.run({"command": command, "resources": {"scratch": "32Mi"}})

    assert endings(job) == [("failed", "out_of_scratch")], job.message
    assert kept(site, job) == ("started", b"half\n")
    assert sum("/shard-" in path for path in site.results(job.id)) == SHARDS


def test_v1_a_job_that_the_kubelet_evicts_for_its_disk_is_out_of_scratch_though_it_exits_0(site):
    metadata = {"name": "disk", "namespace": site.namespace("default")}
    limits = [{"type": "Container", "default": {"ephemeral-storage": "32Mi"}}]
    site.admin("create", LIMIT_RANGES, {"metadata": metadata, "spec": {"limits": limits}})

    job = site.run(
        {"command": f"trap 'exit 0' TERM; dd if=/dev/zero of=$HOME/filler bs=1M count=128; {IDLE}"}
    )

    site.admin("delete", LIMIT_RANGES, metadata["name"], metadata["namespace"])
    assert endings(job) == [("failed", "out_of_scratch")], job.message


def test_a_checkpoint_leaves_the_pod_while_it_runs_and_is_resumed(site, monkeypatch):
    for name, value in site.s3.environment.items():
        monkeypatch.setenv(name, value)
    script = f"cd $FABRIC_CHECKPOINT_DIR && cat step || {{ echo seven > step; echo started; {IDLE}; }}"
    job, store = site.system.submit({"command": script}), open_store(f"{site.bucket}/store")
    wait_until(lambda: checkpoints.latest(store, job, 1, 1), "the checkpoint", PATIENCE_S)
    assert site.client.job(job).phase == "running"
    site.client.cancel(job)
    site.until(job)

    again = site.until(site.client.rerun(job, resume=True).id)

    assert (again.phase, site.log(again.id)) == ("succeeded", "seven\n")


def test_a_late_cancel_keeps_what_the_term_handler_wrote(site):
    handler = "echo tidied > $FABRIC_OUTPUT_DIR/note; exit 0"
    job = site.system.submit({"command": f"trap '{handler}' TERM; echo started; {IDLE}"})
    site.until_printed(job, "started")

    site.client.cancel(job)

    assert site.until(job).phase == "cancelled"
    assert site.results(job)["partial/run-1/note"] == b"tidied\n"


def test_after_a_cancel_during_preparation_the_command_never_starts(site):
    job = submit_with_witness(site, "preparing")
    site.until_container(job, "prepare", "running", "terminated")

    site.client.cancel(job)

    assert_never_starts(site, job, "preparing")


def test_v3_after_a_cancel_as_its_container_is_made_the_command_never_starts(site, tmp_path):
    # The runtime reads all of this to make a container, which leaves seconds in which to cancel.
    groups = "".join(f"group{number}:x:{number}:\n" for number in range(2000, 200_000))
    slow_to_start = images.busybox().plus(layers.of_files(tmp_path, {"/etc/group": groups}))
    job = submit_with_witness(site, "starting", image=site.push("slow", slow_to_start))
    # The kubelet reports this just before it makes the application's container.
    site.until_container(job, "collect", "running")

    site.client.cancel(job)

    assert_never_starts(site, job, "starting")


def test_j17_a_cancel_as_the_sidecar_starts_ends_the_job_at_once(site):
    job = site.system.submit({"command": IDLE})
    # The kubelet reports this just before it starts `collect`, which then gets TERM in its first moments.
    site.until_container(job, "prepare", "terminated")

    site.client.cancel(job)

    assert site.until(job, timeout_s=AT_ONCE_S).phase == "cancelled"
