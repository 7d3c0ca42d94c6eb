"""Workloads as their owners write them, and the chart's own rules and policies for queueing them."""

import json
import os
import subprocess
from pathlib import Path

import yaml

from fabric_jobs.kube.objects import PODS
from tests.support.servers import program
from tests.support.waiting import wait_until

CHART = Path(__file__).parents[2] / "deploy/helm/fabric"
CONTROLLERS = ("job", "cronjob", "deployment", "replicaset", "statefulset")
FEATURES = ("MutatingAdmissionPolicy",)
POLICY_API = "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy"


def pod_spec(command="sleep 600", gpus=1, *, image="train", cpu="100m", restart="Never", **fields):
    """It passes the `restricted` Pod Security level."""
    limits = {"cpu": cpu, "memory": "128Mi"} | ({"nvidia.com/gpu": gpus} if gpus else {})
    container = {
        "name": "main",
        "image": image,
        "command": ["sh", "-c", f"trap 'exit 143' TERM; ({command}) & wait $!"],
        "resources": {"limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "containers": [container],
        "restartPolicy": restart,
        "securityContext": security,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 2,
        **fields,
    }


def manifest(api_version, kind, name, spec, *, labels=None, **options):
    annotations = {f"fabric.dev/{key.replace('_', '-')}": str(value) for key, value in options.items()}
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pod(name, spec, **metadata):
    return manifest("v1", "Pod", name, spec, **metadata)


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.1; done"


def job_spec(size, spec):
    return {
        "completionMode": "Indexed",
        "completions": size,
        "parallelism": size,
        "backoffLimit": 0,
        "template": {"spec": spec},
    }


def indexed_job(name, size, spec, **metadata):
    return manifest("batch/v1", "Job", name, job_spec(size, spec), **metadata)


class Namespace:
    """A team's, as its members see it through kubectl."""

    def __init__(self, site, team):
        self.site, self.name = site, site.namespace(team)

    def kubectl(self, *arguments, given=(), check=True):
        return kubectl(self.site.cluster, "-n", self.name, *arguments, given=given, check=check)

    def apply(self, *manifests):
        self.kubectl("apply", "-f", "-", given=manifests)

    def get(self, what):
        return json.loads(self.kubectl("get", what, "-o", "json").stdout)

    def shown(self, what, phase, saying=""):
        """Fabric's annotations on it, without their prefix, once they show this phase."""
        seen = {}

        def look():
            annotations = self.get(what)["metadata"].get("annotations", {})
            seen.update((k.removeprefix("fabric.dev/"), " ".join(v.split())) for k, v in annotations.items())
            return seen.get("phase") == phase and saying in seen["why"] and seen

        try:
            return wait_until(look, f"{what} to be {phase}")
        except AssertionError as error:
            said = seen.get("phase"), seen.get("why")
            raise AssertionError(f"{error}: {said}\n{self.site.system.complaints()}") from None

    def pods(self, prefix=""):
        pods = self.site.admin("list", PODS, self.name)
        return [pod for pod in pods if pod["metadata"]["name"].startswith(prefix)]

    def running(self, prefix=""):
        return [pod for pod in self.pods(prefix) if pod["status"]["phase"] == "Running"]

    def ever_bound(self, prefix):
        bound = (pod for pod in self.site.kubelet.bound if pod["metadata"]["namespace"] == self.name)
        return [pod for pod in bound if pod["metadata"]["name"].startswith(prefix)]


def kubectl(cluster, *arguments, given=(), check=True):
    command = [
        program("kubectl"),
        "--kubeconfig",
        cluster.kubeconfig,
        "--cache-dir",
        cluster.folder / "cache",
    ]
    done = subprocess.run(
        [*command, *arguments], input=yaml.safe_dump_all(given), capture_output=True, text=True, timeout=90
    )
    assert not (check and done.returncode), done.stderr
    return done


def install_adoption(site, config):
    """What the chart renders for an operator's file, granted to the site's executor."""
    command = [program("helm"), "template", "fabric", CHART, "--namespace", site.name, "--values", "-"]
    command += ["--show-only", "templates/adoption.yaml", "--api-versions", POLICY_API]
    values = yaml.safe_dump({"config": config})
    done = subprocess.run(
        [*command, "--kubeconfig", os.devnull], input=values, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    objects = list(filter(None, yaml.safe_load_all(done.stdout)))
    for item in objects:
        for subject in item.get("subjects", ()):
            subject["name"] = "default"
    kubectl(site.cluster, "apply", "-f", "-", given=objects)
    return objects


def until_held(namespace, team):
    """The API server takes a moment to act on new policies."""
    trial = indexed_job("trial", 1, pod_spec(), labels={"fabric.dev/team": team})

    def is_held():
        done = namespace.kubectl(
            "create", "--dry-run=server", "-o=json", "-f", "-", given=[trial], check=False
        )
        return done.returncode == 0 and json.loads(done.stdout)["spec"]["suspend"]

    wait_until(is_held, "the policies to be in force")
