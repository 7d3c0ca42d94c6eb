"""With the real Job, Deployment and StatefulSet controllers, kube-scheduler and kubectl."""

import json

import pytest

from fabric_jobs.client import RefusedError
from fabric_jobs.client.calls import Call
from fabric_schemas.findings import Checkup
from tests.support.kube_workloads import Namespace, indexed_job, manifest, pod, pod_spec, until_exists
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

SPEECH = {"fabric.dev/team": "speech"}


def server(kind, name, replicas, **metadata):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(restart="Always")}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest("apps/v1", kind, name, spec, **metadata)


def test_a_cancelled_job_stays_stopped_and_has_no_logs_updates_or_reruns(site, vision):
    vision.apply(indexed_job("cancelled", 2, pod_spec()))
    cancelled = vision.shown("job/cancelled", "running")["job"]
    wait_until(lambda: len(vision.running()) == 2, "both to run")

    with pytest.raises(RefusedError, match="Change the workload"):
        site.client.update(cancelled, {"timeout": "1h"})
    site.client.cancel(cancelled)

    vision.shown("job/cancelled", "cancelled")
    vision.kubectl("patch", "job/cancelled", "-p", '{"spec": {"suspend": false}}')
    wait_until(lambda: vision.get("job/cancelled")["spec"]["suspend"], "it to be suspended again")
    assert len(vision.ever_bound("cancelled")) == 2
    for refused in (site.client.rerun, lambda job: list(site.client.logs(job))):
        with pytest.raises(RefusedError, match=r"Kubernetes workload|kubectl logs"):
            refused(cancelled)
    for words, instead in (
        (("exec", cancelled), "exec -it"),
        (("forward", cancelled, 8888), "port-forward"),
        (("top", cancelled), "top pod"),
        (("fetch", cancelled, "outputs/model", "-"), "cp"),
    ):
        assert f"`kubectl {instead} --namespace " in site.system.fabctl(*words, expect=2).stderr


def test_pods_that_fabric_did_not_admit_count_against_their_team(site, speech):
    speech.apply(pod("old-a", pod_spec(gpus=2)), pod("old-b", pod_spec(gpus=2)))
    wait_until(lambda: len(speech.running()) == 2, "pods without the label to run as ever")
    wait_until(lambda: "old-b" in str([e for e in site.client.events() if "unadmitted" in e["type"]]), "both")

    speech.apply(indexed_job("new", 1, pod_spec(), labels=SPEECH))

    shown = speech.shown("job/new", "queued", "4 of them in pods that Fabric did not admit (old-a, old-b)")
    assert shown["likely-start"].startswith("unknown")
    speech.kubectl("delete", "pod/old-a", "--wait=false")
    speech.shown("job/new", "running")


def test_what_can_never_run_is_rejected_and_is_queued_once_it_is_mended(vision):
    vision.apply(indexed_job("wide", 5, pod_spec()), indexed_job("odd", 1, pod_spec(), timeout="soon"))
    vision.apply(indexed_job("theirs", 1, pod_spec(), labels=SPEECH))

    vision.shown("job/wide", "rejected", "limit")
    vision.shown("job/odd", "rejected", "fabric.dev/timeout")
    vision.shown("job/theirs", "not queued", "this namespace is for vision")
    assert not vision.pods()

    vision.kubectl("patch", "job/wide", "-p", '{"spec": {"parallelism": 2}}')
    vision.shown("job/wide", "running")


def test_more_completions_than_slots_take_turns_and_a_failure_is_the_jobs(site, vision):
    many = indexed_job("many", 5, pod_spec("true"))
    many["spec"]["parallelism"] = 2
    vision.apply(
        many, indexed_job("bad", 1, pod_spec("exit 3")), indexed_job("slow", 1, pod_spec(), timeout="1s")
    )

    [run] = site.client.job(vision.shown("job/many", "succeeded")["job"]).runs
    assert len(run.slots) == 2
    assert {each["spec"]["nodeName"] for each in vision.ever_bound("many")} <= {s.node for s in run.slots}
    vision.shown("job/bad", "failed", "backoff limit")
    vision.shown("job/slow", "failed", "timeout of 1s")


def test_a_pod_group_waits_until_it_is_complete_and_ends_with_its_first_failure(site, vision, tmp_path):
    group = {"labels": {"fabric.dev/pod-group": "pair"}, "pod_group_size": 2}
    vision.apply(pod("pair-0", pod_spec(), **group))
    vision.shown("pod/pair-0", "not queued", "1 of the 2 pods of its group exist")
    assert not vision.ever_bound("pair")

    vision.apply(pod("pair-1", pod_spec(f"{until_exists(tmp_path / 'fail')}; exit 7"), **group))
    [job] = {vision.shown(f"pod/pair-{n}", "running")["job"] for n in range(2)}
    (tmp_path / "fail").touch()

    assert "pod pair-1: exit code 7" in site.system.until(job).message
    assert not vision.running()


def test_each_pod_of_a_deployment_is_a_job_without_an_end(site, speech):
    speech.apply(server("Deployment", "serve", 5, labels=SPEECH))

    wait_until(lambda: len(speech.running()) == 4 and len(speech.pods()) == 5, "four of five to run")
    [fifth] = [each["metadata"]["name"] for each in speech.pods() if not each["spec"].get("nodeName")]
    shown = speech.shown(f"pod/{fifth}", "queued", "holds 4 of its limit")
    assert "has no timeout" in shown["likely-start"]
    assert "with no timeout" in site.system.fabctl("status", shown["job"]).stdout

    speech.kubectl("scale", "deployment/serve", "--replicas=1")
    wait_until(lambda: sum(not job.phase.is_final for job in site.client.all_jobs()) == 1, "four jobs to end")


def test_a_deployments_marks_reach_its_pods_and_leave_them_again(site, speech):
    speech.apply(server("Deployment", "marked", 1, labels=SPEECH, priority="low"))
    [first] = wait_until(speech.running, "its pod to run")
    job = speech.shown(f"pod/{first['metadata']['name']}", "running")["job"]
    assert site.client.job(job).priority == "low"

    speech.apply(server("Deployment", "marked", 1))

    template = speech.get("deployment/marked")["spec"]["template"]["metadata"]
    assert (template["labels"], template.get("annotations", {})) == ({"app": "marked"}, {})


def test_a_stateful_set_is_one_gang_that_outlives_its_pods(site, speech):
    wanted = server("StatefulSet", "shards", 2, labels=SPEECH)
    wanted["spec"]["podManagementPolicy"] = "Parallel"
    speech.apply(wanted)
    job = speech.shown("statefulset/shards", "running")["job"]
    wait_until(lambda: len(speech.running()) == 2, "both to run")

    speech.kubectl("delete", "pod/shards-1", "--wait=false")
    wait_until(lambda: len(speech.ever_bound("shards")) == 3, "its replacement to take its slot")
    assert len(site.client.job(job).runs) == 1

    speech.kubectl("scale", "statefulset/shards", "--replicas=3")
    assert site.system.until(job).phase == "cancelled"
    wait_until(lambda: len(speech.running()) == 3, "a new job of three")
    larger = speech.shown("statefulset/shards", "running")["job"]

    site.client.cancel(larger)
    speech.shown("statefulset/shards", "cancelled")
    wait_until(lambda: len(speech.pods()) == 3 and not speech.running(), "its new pods to wait at the gate")


def test_while_fabric_is_down_only_what_it_queues_waits_and_no_ending_is_missed(site, vision, tmp_path):
    vision.apply(indexed_job("brief", 1, pod_spec(until_exists(tmp_path / "done"))))
    brief = vision.shown("job/brief", "running")["job"]
    site.system.part("executor").kill()
    try:
        (tmp_path / "done").touch()
        vision.kubectl("wait", "--for=condition=Complete", "job/brief")
        vision.kubectl("delete", "job/brief", "--wait=false")
        vision.apply(pod("held", pod_spec()))
        elsewhere = Namespace(site, "elsewhere")
        elsewhere.apply(indexed_job("free", 1, pod_spec("true"), labels={"fabric.dev/team": "vision"}))
        elsewhere.kubectl("wait", "--for=condition=Complete", "job/free")
        assert not vision.ever_bound("held")
    finally:
        site.system.part("executor").start()

    assert site.system.until(brief).phase == "succeeded"
    vision.shown("pod/held", "running")


def test_the_jobs_of_a_labelled_cron_job_are_queued(site, speech):
    template = {"spec": indexed_job("", 1, pod_spec("true"))["spec"]}
    spec = {"schedule": "0 0 29 2 *", "jobTemplate": template}
    speech.apply(manifest("batch/v1", "CronJob", "nightly", spec, labels=SPEECH, priority="low"))

    speech.kubectl("create", "job", "tonight", "--from=cronjob/nightly")

    assert site.client.job(speech.shown("job/tonight", "succeeded")["job"]).priority == "low"


def test_a_key_that_its_owner_wrote_spends_no_other_teams_quota(site, vision):
    vision.apply(indexed_job("own", 5, pod_spec()))
    key = vision.shown("job/own", "rejected")["key"].replace("/vision/", "/speech/")
    marks = {"labels": SPEECH, "annotations": {"fabric.dev/key": key}, "finalizers": ["fabric.dev/job-ended"]}

    vision.kubectl("patch", "job/own", "-p", json.dumps({"metadata": marks}))

    vision.shown("job/own", "not queued", "this namespace is for vision")
    assert [job.team for job in site.client.all_jobs() if job.name == "own"] == ["vision"]


@pytest.fixture
def hurried(site):
    site.configure(schedule="3s", release="1s")
    yield
    site.configure()


def test_a_pod_that_outlasts_the_policys_grace_ends_its_run_and_still_counts(hurried, site, vision, tmp_path):
    stubborn = pod_spec(terminationGracePeriodSeconds=3600)
    stubborn["containers"][0]["command"] = ["sh", "-c", f"trap '' TERM; {until_exists(tmp_path / 'saved')}"]
    vision.apply(indexed_job("stubborn", 1, stubborn))
    job = vision.shown("job/stubborn", "running")["job"]
    try:
        site.client.cancel(job)

        assert site.system.until(job).phase == "cancelled"
        wait_until(lambda: "stubborn" in str([e for e in site.client.events() if "unadmitted" in e["type"]]))
        vision.apply(indexed_job("next", 4, pod_spec()))
        vision.shown("job/next", "queued", "1 of them in pods that Fabric did not admit (stubborn")
    finally:
        (tmp_path / "saved").touch()
    vision.shown("job/next", "running")


def test_a_job_can_come_after_a_workload(site, vision):
    vision.apply(indexed_job("quick", 1, pod_spec("true")))
    quick = vision.shown("job/quick", "succeeded")["job"]

    assert site.system.run({"command": "true", "team": "vision", "after": quick}).phase == "succeeded"


def test_a_gang_that_loses_a_node_to_a_drain_starts_again_whole_elsewhere(hurried, site, vision):
    wanted = indexed_job("drained", 4, pod_spec())
    wanted["spec"]["backoffLimit"] = 6
    vision.apply(wanted)
    job = vision.shown("job/drained", "running")["job"]
    first, *_ = wait_until(lambda: len(pods := vision.running()) == 4 and pods, "all to run")
    node = first["spec"]["nodeName"]
    try:
        vision.kubectl("drain", node, "--force")

        wait_until(lambda: len(site.client.job(job).runs) == 2 and len(vision.running()) == 4, "a second run")
        assert node not in {each["spec"]["nodeName"] for each in vision.running()}
    finally:
        vision.kubectl("uncordon", node)


def test_why_gives_kubernetes_own_words_for_a_pod_that_cannot_start(site, vision):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]
    privileged = indexed_job("forbidden", 1, pod_spec(hostNetwork=True))
    vision.apply(indexed_job("claimless", 1, pod_spec(volumes=volumes)), privileged)

    vision.shown("job/claimless", "admitted", 'persistentvolumeclaim "missing" not found')
    vision.shown("job/forbidden", "admitted", "kubectl describe")


def test_the_doctor_finds_a_team_for_which_the_chart_was_not_upgraded(site):
    def findings():
        found = site.client.send(Call("GET", "/v1/checkup", Checkup)).findings
        return [each.message for each in found if "workload" in each.message]

    assert findings() == []
    everywhere = site.config["kubernetes"] | {"adopt": "all", "teams": {}}
    site.client.apply_config(site.config | {"kubernetes": everywhere})
    try:
        elsewhere, speech = sorted(wait_until(findings, "the executor to have the new file"))
    finally:
        site.client.apply_config(site.config)

    assert "of team speech start without admission" in speech
    assert "of team elsewhere: the executor may not patch jobs" in elsewhere
