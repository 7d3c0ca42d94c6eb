import json

import pytest

from fabric_jobs.executor.process.invocation import SHELLS
from tests.support.conversions import converted, left_out, refusal

TRAINING = """
apiVersion: batch/v1
kind: Job
metadata:
  generateName: train-
  labels: {fabric.dev/team: vision, kueue.x-k8s.io/priority-class: high}
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  activeDeadlineSeconds: 5400
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      annotations: {kueue.x-k8s.io/podset-required-topology: example.com/topology-rack}
    spec:
      restartPolicy: Never
      nodeSelector: {kubernetes.io/arch: arm64, disk: ssd}
      tolerations: [{key: reserved, operator: Exists}, {key: team, value: vision}]
      containers:
      - name: main
        image: ghcr.io/acme/train:1
        command: [python, train.py]
        args: [--rank, $(JOB_COMPLETION_INDEX), --rate, $(RATE), $HOME]
        env:
        - {name: RATE, value: 0.10}
        - {name: TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
        resources:
          requests: {cpu: 500m, memory: 1G}
          limits: {memory: 2G, nvidia.com/gpu: 8, rdma/ib: 1}
        volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
        livenessProbe: {exec: {command: [ls]}}
      volumes: [{name: data, persistentVolumeClaim: {claimName: corpus}}]
---
apiVersion: v1
kind: Service
metadata: {name: train}
"""


def job(spec=None, pod=None, **container):
    containers = [{"name": "main", "image": "busybox", "command": ["true"]} | container]
    template = {"spec": {"containers": containers} | (pod or {})}
    return json.dumps(
        {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template} | (spec or {})}
    )


def test_an_indexed_job_becomes_a_gang_and_the_rest_is_listed_by_line():
    conversion = converted(TRAINING)
    assert conversion.content == {
        "name": "train",
        "team": "vision",
        "image": "ghcr.io/acme/train:1",
        "env": {"RATE": "0.10", "TOKEN": "${token}", "JOB_COMPLETION_INDEX": "$FABRIC_REPLICA"},
        "expand": True,
        "secrets": ["hub"],
        "volumes": {"corpus": {"path": "/data", "read_only": True}},
        "resources": {"cpu": 0.5, "memory": "2GB", "gpu": {"count": 8}, "extended": {"rdma/ib": 1}},
        "runtime": {"arch": "arm64"},
        "replicas": 4,
        "topology": {"within": "rack"},
        "node_labels": {"disk": "ssd"},
        "tolerations": ["reserved", "team=vision"],
        "timeout": "1h30m",
        "priority": "high",
        "retries": 6,
        "command": ["python", "train.py", "--rank", "${JOB_COMPLETION_INDEX}", "--rate", "0.10", "$$HOME"],
    }
    assert [(note.line, note.subject) for note in conversion.not_carried] == [
        (11, "spec.ttlSecondsAfterFinished"),
        (31, "spec.template.spec.containers[0].livenessProbe"),
        (34, "Service/train"),
    ]


@pytest.mark.parametrize(
    ("spec", "replicas", "sweep"),
    [
        ({}, None, None),
        ({"parallelism": 3}, 3, None),
        ({"parallelism": 8, "completions": 2}, 2, None),
        ({"completions": 3}, None, {"index": [0, 1, 2]}),
    ],
)
def test_pods_that_run_at_once_are_a_gang_and_others_a_sweep(spec, replicas, sweep):
    content = converted(job(spec)).content
    assert (content.get("replicas"), content.get("sweep")) == (replicas, sweep)


@pytest.mark.parametrize(("given", "at_once"), [({}, 1), ({"parallelism": 3}, 3)])
def test_a_sweep_runs_no_more_at_a_time_than_the_job_did(given, at_once):
    assert converted(job({"completions": 9} | given)).content["max_parallel"] == at_once


@pytest.mark.parametrize("shell", sorted(SHELLS))
def test_a_shells_dollars_are_left_as_the_kubelet_would_leave_them(shell):
    words = [f"/bin/{shell}", "-ec", "echo $HOME $(date) $$(N) $(N) $(JOB_COMPLETION_INDEX)"]
    text = job({"completionMode": "Indexed"}, command=words, env=[{"name": "N", "value": "5"}])
    assert converted(text).content["command"][2] == "echo $HOME $(date) $(N) 5 ${JOB_COMPLETION_INDEX}"


def test_arguments_alone_go_to_the_images_entrypoint_and_need_no_expansion():
    content = converted(job(command=None, args=["--price", "$5"])).content
    assert (content["command"], content["keep_entrypoint"], "expand" in content) == (
        ["--price", "$5"],
        True,
        False,
    )


@pytest.mark.parametrize(
    ("limits", "gpu"),
    [
        ({"amd.com/gpu": 2}, {"count": 2, "vendor": "amd"}),
        ({"nvidia.com/mig-1g.10gb": 1}, {"mig": "1g.10gb"}),
    ],
)
def test_other_kinds_of_gpu(limits, gpu):
    assert converted(job(resources={"limits": limits})).content["resources"] == {"gpu": gpu}


def test_a_field_that_kubernetes_adds_later_is_listed_and_what_the_server_fills_in_is_not():
    spec = {"novel": {"deep": 1}, "suspend": True, "selector": {"matchLabels": {"controller-uid": "1"}}}
    pod = {"dnsPolicy": "ClusterFirst", "schedulerName": "volcano", "securityContext": {}}
    conversion = converted(job(spec, pod, env=[{"name": "a.b", "value": "1"}], imagePullPolicy="Always"))
    assert sorted(left_out(conversion)) == ["a.b", "spec.novel", "spec.template.spec.schedulerName"]


def test_the_first_rule_of_a_failure_policy_that_matches_an_exit_code_counts():
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [75]}},
        {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1, 2]}},
        {"action": "FailJob", "onPodConditions": [{"type": "ConfigIssue"}]},
    ]
    conversion = converted(job({"podFailurePolicy": {"rules": rules}}))
    assert conversion.content["always_retry_on"] == [75]
    assert conversion.content["never_retry_on"] == [*range(3, 75), *range(76, 256)]
    assert left_out(conversion) == ["spec.podFailurePolicy.rules[3]"]


def test_a_cron_job_is_its_template_without_the_schedule():
    spec = {"schedule": "@daily", "jobTemplate": {"spec": json.loads(job({"backoffLimit": 0}))["spec"]}}
    conversion = converted(json.dumps({"apiVersion": "batch/v1", "kind": "CronJob", "spec": spec}))
    assert conversion.content == {"image": "busybox", "retries": 0, "command": ["true"]}
    assert left_out(conversion) == ["spec.schedule"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (job(command=None), "has no `command` or `args`"),
        (job(command="true"), "containers[0].command: expected a list"),
        (job(resources={"requests": {"memory": "4GB"}}), "'4GB' is not a Kubernetes quantity"),
        (job({"parallelism": 0}), "spec.parallelism: runs no pod"),
        (job({"completions": 10**9}), "a sweep has at most 1,000 jobs"),
        (f"{job()}\n---\n{job()}", "original:3: Job: is a second job"),
        ("{apiVersion: ray.io/v1, kind: RayJob, metadata: {name: a}}", "RayJob/a: its pods are made by"),
        ("{apiVersion: apps/v1, kind: Deployment}", "Queue it as it is, with the label fabric.dev/team"),
        ("{apiVersion: batch.volcano.sh/v1alpha1, kind: Job}", "not a batch/v1 Job"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(text, message):
    assert message in refusal(text)
