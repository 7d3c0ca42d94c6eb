"""Runs that end badly, and parts that are killed under them."""

import pytest

from fabric_jobs.kube import key_of
from fabric_jobs.kube.objects import NODES, PODS
from tests.support.kube_nodes import node
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# The first run waits to be ended, and the second finishes.
TWICE = '[ "$FABRIC_RUN" != 1 ] || { echo started; sleep 600; }'


def started(site, request):
    """Submit a job, and give its id and pod once it has printed something."""
    job = site.system.submit(request)
    site.system.until(job, "running")
    wait_until(lambda: site.system.fabctl("logs", job).stdout)
    return job, site.left_of(job)[0]


def endings(job):
    return [(run.ending, run.reason and run.reason.code) for run in job.runs]


def test_each_failure_has_its_own_reason_and_keeps_what_was_written(site):
    hog = "import time; held = b'x' * (200 << 20); time.sleep(600)"
    requests = {
        "exit_code": {"command": "echo half > $FABRIC_OUTPUT_DIR/model; exit 3"},
        "out_of_memory": {"command": ["python", "-c", hog], "resources": {"memory": "128Mi"}},
        "timeout": {"command": ["sleep", "600"], "timeout": "1s"},
        "command_not_started": {"command": ["no-such-program"]},
    }
    jobs = {code: site.system.submit(request) for code, request in requests.items()}

    ended = {code: site.system.until(job) for code, job in jobs.items()}

    assert {code: endings(job) for code, job in ended.items()} == {
        code: [("failed", code)] for code in requests
    }
    assert ended["exit_code"].runs[0].exit_code == 3
    assert [file.path for file in site.client.manifest(jobs["exit_code"]).partial] == ["partial/run-1/model"]


def test_a_run_that_kubernetes_ends_is_placed_again_and_spends_no_retry(site):
    site.add_nodes(node("doomed", "spare"))
    site.configure(silent_node="1s")
    # A checkpoint on TERM and a clean exit is still not a success.
    saving = """
        trap "echo saved > $FABRIC_CHECKPOINT_DIR/step; exit 0" TERM
        cat $FABRIC_CHECKPOINT_DIR/step || { sleep 600 & wait; }
    """
    deleted, deleted_pod = started(site, {"command": saving, "pools": ["a100"]})
    evicted, evicted_pod = started(site, {"command": TWICE, "pools": ["a100"]})
    lost, _ = started(site, {"command": TWICE, "pools": ["spare"]})
    site.add_nodes(node("replacement", "spare"))

    site.admin("delete", PODS, *reversed(key_of(deleted_pod)))
    site.kubelet.evict(evicted_pod["metadata"]["name"], "The node was low on resource: memory.")
    site.kubelet.lose("doomed")

    for job, code in ((deleted, "pod_deleted"), (evicted, "pod_evicted"), (lost, "node_lost")):
        assert endings(site.system.until(job)) == [("lost", code), ("completed", None)]
    assert site.system.fabctl("logs", deleted).stdout == "saved\n"
    site.configure()


def test_the_schedulers_refusal_becomes_the_reason_and_the_run_is_placed_again(site):
    # Fabric does not count pods, so only kube-scheduler knows that this node is full.
    site.add_nodes(node("crowded", "spare", labels={"rack": "r9"}, pods="0"))
    site.configure(schedule="4s")

    job = site.system.submit({"command": ["true"], "node_labels": {"rack": "r9"}})

    assert "Too many pods" in site.until_why(job, "scheduler_refused").message
    site.add_nodes(node("roomy", "spare", labels={"rack": "r9"}))
    ended = site.system.until(job)
    site.configure()
    site.admin("delete", NODES, "crowded")
    assert (endings(ended)[0], ended.phase) == (("lost", "scheduler_refused"), "succeeded")
    assert [pod["spec"]["nodeName"] for pod in site.bound_for(job)] == ["roomy"]


def test_cancel_gives_the_grace_period_and_then_kills(site):
    stubborn = 'trap "echo tidied > $FABRIC_OUTPUT_DIR/note" TERM; echo started; while :; do sleep 0.1; done'
    job, _ = started(site, {"command": stubborn})

    site.client.cancel(job)

    ended = site.system.until(job)
    assert (ended.phase, ended.runs[0].exit_code) == ("cancelled", 137)
    assert [file.path for file in site.client.manifest(job).partial] == ["partial/run-1/note"]


def counted(tmp_path, name):
    """A job that notes each of its starts, and finishes when told to."""
    wait = f"until [ -e {tmp_path}/{name}.go ]; do sleep 0.1; done"
    return {
        "command": f"echo x >> {tmp_path}/{name}; echo up; {wait}; echo done > $FABRIC_OUTPUT_DIR/out",
        "resources": {"gpu": 1},
    }


def assert_ran_once(site, tmp_path, jobs):
    for name, job in jobs.items():
        (tmp_path / f"{name}.go").touch()
        assert endings(site.system.until(job, timeout_s=120)) == [("completed", None)], name
        assert (tmp_path / name).read_text() == "x\n"
        assert len(site.bound_for(job)) == 1
        assert [file.path for file in site.client.manifest(job).files] == ["outputs/out"]
        wait_until(lambda job=job: not site.left_of(job))


def test_a_killed_executor_adopts_its_pods_and_removes_orphans(site, tmp_path):
    jobs = {name: started(site, counted(tmp_path, name))[0] for name in ("ends-unseen", "goes-on")}
    labels = {
        "fabric.dev/installation": site.name,
        "fabric.dev/run": f"{site.name}-gone-1",
        "fabric.dev/replica": "0",
    }
    orphan = site.left_of(jobs["goes-on"])[0]
    metadata = {"name": f"{site.name}-gone-1-0", "labels": labels, "annotations": {"fabric.dev/job": "gone"}}
    orphan["metadata"] = metadata | {key: orphan["metadata"][key] for key in ("namespace", "finalizers")}
    orphan["spec"] |= {"nodeName": None, "schedulerName": "nobody"}

    site.system.part("executor").kill()
    site.admin("create", PODS, orphan | {"status": {}})
    (tmp_path / "ends-unseen.go").touch()
    wait_until(lambda: site.left_of(jobs["ends-unseen"])[0]["status"]["phase"] == "Succeeded")
    # Even then its outcome must not be lost.
    site.admin("delete", PODS, *reversed(key_of(site.left_of(jobs["ends-unseen"])[0])), grace_s=0)
    site.system.part("executor").start()

    assert_ran_once(site, tmp_path, jobs)
    wait_until(lambda: not site.admin("get", PODS, metadata["name"], orphan["metadata"]["namespace"]))


@pytest.mark.timeout(400)
def test_a_killed_api_server_loses_and_duplicates_nothing(site, control_plane, tmp_path):
    jobs = {name: started(site, counted(tmp_path, name))[0] for name in ("ends-unseen", "goes-on")}

    control_plane.kill_api_server()
    try:
        (tmp_path / "ends-unseen.go").touch()
        jobs["arrives"] = site.system.submit(counted(tmp_path, "arrives"))
        wait_until(lambda: "no answer from" in site.client.why(jobs["arrives"]).message)
    finally:
        control_plane.start_api_server()

    assert_ran_once(site, tmp_path, jobs)


@pytest.mark.parametrize(
    ("container", "before"),
    [pytest.param("collect", "prepare", id="j17"), pytest.param("application", "collect", id="v3")],
)
def test_a_cancel_while_a_container_is_made_ends_the_job_and_its_command_never_starts(
    site, tmp_path, container, before
):
    def states():
        listed = (pod["status"].get("initContainerStatuses", ()) for pod in site.left_of(job))
        return {each["name"]: each["state"].keys() for statuses in listed for each in statuses}

    site.kubelet.slow_to_start.add(container)
    job = site.system.submit({"command": ["touch", str(tmp_path / "ran")]})
    wait_until(lambda: states().get(before) == {"running" if before == "collect" else "terminated"})
    site.client.cancel(job)
    deleted = wait_until(lambda: site.left_of(job)[0]["metadata"].get("deletionGracePeriodSeconds"))

    site.kubelet.slow_to_start.clear()

    assert (site.system.until(job).phase, deleted) == ("cancelled", 1)
    assert not (tmp_path / "ran").exists()


def test_v1_a_job_that_is_evicted_and_exits_0_keeps_the_reason(site):
    job, pod = started(site, {"command": "trap 'exit 0' TERM; echo started; sleep 600 & wait"})

    site.kubelet.evict(pod["metadata"]["name"], "Pod ephemeral local storage usage exceeds the total limit")

    assert endings(site.system.until(job)) == [("failed", "out_of_scratch")]
