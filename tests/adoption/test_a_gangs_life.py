"""One story for each kind of gang. The Job's controller is the real one, and the others are stand-ins."""

import pytest

from fabric_jobs.operations.nats_config import SERVICES
from tests.support.kube_workloads import indexed_job, job_spec, manifest, pod, pod_spec, until_exists
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

LOW = {"priority": "low", "preemptible": "true"}


def a_job(name, work):
    return indexed_job(name, 4, pod_spec(work), **LOW), 4


def a_job_set(name, work):
    jobs = [
        {"name": "driver", "replicas": 1, "template": {"spec": job_spec(1, pod_spec(work, gpus=0))}},
        {"name": "workers", "replicas": 2, "template": {"spec": job_spec(2, pod_spec(work))}},
    ]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", name, {"replicatedJobs": jobs}, **LOW), 5


def a_pytorch_job(name, work):
    template = {"spec": pod_spec(work)}
    roles = {"Master": {"template": template}, "Worker": {"replicas": 3, "template": template}}
    return manifest("kubeflow.org/v1", "PyTorchJob", name, {"pytorchReplicaSpecs": roles}, **LOW), 4


def a_ray_job(name, work):
    cluster = {
        "headGroupSpec": {"template": {"spec": pod_spec(gpus=0, cpu="2")}},
        "workerGroupSpecs": [{"groupName": "gpu", "replicas": 2, "template": {"spec": pod_spec(gpus=2)}}],
    }
    spec = {"shutdownAfterJobFinishes": True, "rayClusterSpec": cluster}
    spec["submitterPodTemplate"] = {"spec": pod_spec(work, gpus=0)}
    return manifest("ray.io/v1", "RayJob", name, spec, **LOW), 4


def kill_every_service(system):
    for service in SERVICES:
        system.part(service).kill()
    for service in SERVICES:
        system.part(service).start(wait=False)
    for service in SERVICES:
        system.part(service).wait_ready()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("gang", [a_job, a_job_set, a_pytorch_job, a_ray_job])
def test_it_waits_for_quota_starts_whole_is_preempted_whole_resumes_and_is_metered(
    site, vision, tmp_path, gang
):
    name = f"gang{len(site.kubelet.bound)}x"
    wanted, size = gang(name, until_exists(tmp_path / "trained"))
    what = f"{wanted['kind']}/{name}"
    vision.apply(pod("first", pod_spec(until_exists(tmp_path / "first")), timeout="1h"))
    vision.shown("pod/first", "running")
    vision.apply(wanted)

    job = vision.shown(what, "queued", "holds 1 of its limit of 4 GPUs; this job needs 4")["job"]
    described = vision.kubectl("describe", what).stdout
    assert site.client.why(job).message in described
    assert "fabric.dev/likely-start: 20" in described
    assert not vision.pods(name)

    (tmp_path / "first").touch()
    kill_every_service(site.system)
    wait_until(lambda: len(vision.running(name)) == size, "all to run")
    [run] = site.system.until(job, "running").runs
    seats = {
        int(each["metadata"]["annotations"]["fabric.dev/slot"].rpartition("/")[2]): each["spec"]["nodeName"]
        for each in vision.running(name)
    }
    assert seats == {replica: slot.node for replica, slot in enumerate(run.slots)}

    vision.apply(pod("urgent", pod_spec(until_exists(tmp_path / "urgent")), priority="high"))
    kill_every_service(site.system)
    vision.shown("pod/urgent", "running")
    assert not vision.running(name)

    (tmp_path / "urgent").touch()
    wait_until(lambda: len(vision.running(name)) == size, "all to run again")
    (tmp_path / "trained").touch()
    kill_every_service(site.system)
    vision.shown(what, "succeeded")

    ended = site.client.job(job)
    assert [each.ending for each in ended.runs] == ["stopped", "completed"]
    assert all(
        each.gpu_seconds == pytest.approx(4 * (each.ended - each.placed) / 1000) for each in ended.runs
    )
    [billed] = [row for row in site.client.usage(by="job") if row.job == job]
    assert billed.gpu_seconds == pytest.approx(sum(each.gpu_seconds for each in ended.runs))
    assert "publishing" not in {interval.phase for interval in site.client.timeline(job)}
    assert "no publishing phase" in " ".join(ended.notes)
    assert [each.id for each in site.client.all_jobs() if each.name.startswith(name)] == [job]
    assert len(vision.ever_bound(name)) == 2 * size
    assert "finalizers" not in vision.get(what)["metadata"]


@pytest.mark.parametrize("gang", [a_job, a_job_set, a_pytorch_job, a_ray_job])
@pytest.mark.parametrize("by", ["deleting", "cancelling"])
def test_deleting_it_cancels_the_job_and_cancelling_the_job_stops_it(site, vision, gang, by):
    wanted, size = gang("ended", "sleep 600")
    what = f"{wanted['kind']}/ended"
    vision.apply(wanted)
    job = vision.shown(what, "running")["job"]
    wait_until(lambda: len(vision.running()) == size, "all to run")

    if by == "deleting":
        vision.kubectl("delete", what)
    else:
        site.client.cancel(job)
        vision.shown(what, "cancelled")

    assert site.system.until(job).phase == "cancelled"
    assert not vision.running()


def test_a_ray_job_that_kuberay_could_not_suspend_is_refused_as_it_is_applied(site, vision, speech):
    wanted, _ = a_ray_job("lasting", "true")
    del wanted["spec"]["shutdownAfterJobFinishes"]
    trial = ("create", "--dry-run=server", "-f", "-")

    assert "set spec.shutdownAfterJobFinishes" in vision.kubectl(*trial, given=[wanted], check=False).stderr
    assert "created" in speech.kubectl(*trial, given=[wanted]).stdout, "without the label, it is not Fabric's"
