"""The Helm chart: linted, rendered, and given to a real API server."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from fabric_jobs.executor.kubernetes.checkup import RIGHTS
from fabric_jobs.executor.settings import ExecutorSettings
from fabric_jobs.gateway.settings import GatewaySettings
from fabric_jobs.kube.objects import Resource
from fabric_jobs.operations.nats_config import SERVICES
from fabric_jobs.preflight.service import Settings as PreflightSettings
from fabric_jobs.runtime.settings import Settings
from fabric_schemas.files.config import read_config
from tests.support.kube_nodes import NAMESPACES
from tests.support.kube_pods import SECRETS
from tests.support.servers import program

CHART = Path(__file__).resolve().parents[2] / "deploy/helm/fabric"
EVERYTHING = {
    "config": {
        "teams": {"chart_a": {}, "chart-b": {"limit": {"gpu": 4}}},
        "kubernetes": {"namespaces": {"chart-b": "chart-shared"}},
        "cloud": {"provider": "karpenter"},
        "pools": [{"name": "shared", "slices": {"probe_image": "probe"}}],
    },
    "store": {"secret": "store"},
    "preflight": {"registrySecret": "registries"},
    "teamNamespaces": {
        "serviceAccount": "jobs",
        "serviceAccountAnnotations": {"iam.gke.io/gcp-service-account": "{team}@acme"},
        "podSecurity": "restricted",
        "pullSecrets": ["pull-{team}"],
        "teams": {"chart-b": {"podSecurity": "privileged", "gitSecret": "git-b"}},
    },
    "gateway": {"tlsSecret": "gateway-tls", "access": {"tokens": []}},
    "nats": {"tlsSecret": "nats-tls"},
    "redis": {"tlsSecret": "redis-tls"},
    "tracing": {"otlpEndpoint": "http://collector:4318", "jaegerUrl": "https://jaeger.example"},
    "networkPolicy": {"nats": [{"namespaceSelector": {"matchLabels": {"team": "vision"}}}]},
    "services": {"admission": {"stateClaim": "snapshots", "env": {"FABRIC_SNAPSHOT_EVERY": 1000000}}},
}


def helm(*arguments, values=None, kubeconfig=os.devnull):
    command = [program("helm"), *map(str, arguments), "--values", "-", "--kubeconfig", str(kubeconfig)]
    return subprocess.run(command, input=yaml.safe_dump(values or {}), capture_output=True, text=True)


def render(values=None):
    done = helm("template", "fabric", CHART, values=values)
    assert done.returncode == 0, done.stderr
    return {
        (item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(done.stdout) if item
    }


def pod_of(objects, name):
    return objects["Deployment", f"fabric-{name}"]["spec"]["template"]["spec"]


def env_of(objects, name):
    return {variable["name"]: variable["value"] for variable in pod_of(objects, name)["containers"][0]["env"]}


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_it_passes_lint(values):
    done = helm("lint", "--strict", CHART, values=values)
    assert done.returncode == 0, done.stdout


def test_a_misspelt_value_is_refused_by_name():
    done = helm("template", "fabric", CHART, values={"services": {"gateway": {"replicaCount": 3}}})
    assert done.returncode
    assert "replicaCount" in done.stderr


def test_each_service_has_its_own_switch_tag_and_replicas():
    objects = render(
        {"services": {"provisioner": {"enabled": False}, "placement": {"tag": "0.2.0", "replicas": 3}}}
    )

    for kind in ("Deployment", "ServiceAccount", "PodDisruptionBudget", "NetworkPolicy"):
        assert [name for name in SERVICES if (kind, f"fabric-{name}") not in objects] == ["provisioner"]
    deployed = {
        name: (
            objects["Deployment", f"fabric-{name}"]["spec"]["replicas"],
            pod_of(objects, name)["containers"][0]["image"],
        )
        for name in ("admission", "placement")
    }
    assert deployed == {
        "admission": (2, "fabric/admission:0.2.0"),
        "placement": (3, "fabric/placement:0.2.0"),
    }


def test_each_team_gets_the_values_for_all_under_its_own():
    objects = render(EVERYTHING)

    levels = {
        name: item["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]
        for (kind, name), item in objects.items()
        if kind == "Namespace"
    }
    assert levels == {
        "fabric-chart-a": "restricted",
        "chart-shared": "privileged",
        "fabric-fabric-probes": "restricted",
    }
    assert (
        yaml.safe_load(objects["ConfigMap", "fabric-gateway"]["data"]["fabric.yaml"])["kubernetes"][
            "service_account"
        ]
        == "jobs"
    )


@pytest.mark.parametrize(
    ("teams", "words"),
    [
        ({"c": {}}, "has c, which is not in config.teams"),
        ({"b": {"gitSecret": "b"}}, "team b shares the namespace all"),
    ],
)
def test_values_for_a_team_that_could_not_have_them_are_refused(teams, words):
    config = {"teams": {"a": {}, "b": {}}, "kubernetes": {"namespace": "all"}}
    done = helm("template", "fabric", CHART, values={"config": config, "teamNamespaces": {"teams": teams}})
    assert words in done.stderr


def test_the_doctor_asks_for_each_right_that_jobs_need():
    rules = yaml.safe_load((CHART / "files/executor-rbac.yaml").read_text())["namespace"]
    granted = {
        (rule["apiGroups"][0], each): tuple(rule["verbs"]) for rule in rules for each in rule["resources"]
    }
    for_the_doctor = {("", "serviceaccounts"): ("get",), ("", "secrets"): ("get",)}
    assert granted == RIGHTS | for_the_doctor | {("", "pods/exec"): ("get", "create")}  # to enter a job


def test_existing_servers_replace_the_charts_own():
    objects = render({"nats": {"url": "tls://bus:4222"}, "redis": {"url": "redis://cache:6379"}})

    assert [name for _, name in objects if "nats" in name or "redis" in name] == []
    env = env_of(objects, "gateway")
    assert (env["FABRIC_NATS_URL"], env["FABRIC_REDIS_URL"]) == ("tls://bus:4222", "redis://cache:6379")


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_given_settings_that_it_knows_and_only_its_own_password(name, tmp_path, monkeypatch):
    objects = render(EVERYTHING)
    for source in pod_of(objects, name)["volumes"][0]["projected"]["sources"]:
        if "configMap" in source:
            for file, text in objects["ConfigMap", source["configMap"]["name"]]["data"].items():
                (tmp_path / file).write_text(text)
        else:
            for item in source["secret"]["items"]:
                (tmp_path / item["path"]).write_text(item["key"])
    env = env_of(objects, name)
    for variable, value in env.items():
        monkeypatch.setenv(variable, value.replace("/etc/fabric", str(tmp_path)))

    kind = {"gateway": GatewaySettings, "executor": ExecutorSettings, "preflight": PreflightSettings}.get(
        name, Settings
    )
    settings = kind()

    assert {f"FABRIC_{field.upper()}" for field in settings.model_fields_set} == {
        v for v in env if "FABRIC" in v
    }
    assert settings.nats_password_file.read_text() == name
    if name == "gateway":
        assert read_config(settings.config.read_bytes()).teams["chart-b"].limit.gpu_milli == 4000


async def test_an_api_server_takes_it_and_grants_no_more_than_is_needed(cluster, kube):
    def install():
        where = ("--namespace", "chart", "--create-namespace")
        done = helm(
            "upgrade", "--install", "fabric", CHART, *where, values=EVERYTHING, kubeconfig=cluster.kubeconfig
        )
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr

    async def token():
        return (await kube.get(Resource("v1", "secrets"), "fabric-gateway", "chart"))["data"]["token"]

    async def may(service, verb, resource, namespace="", group="", name=""):
        attributes = {
            "verb": verb,
            "resource": resource,
            "namespace": namespace,
            "group": group,
            "name": name,
        }
        spec = {"user": f"system:serviceaccount:chart:fabric-{service}", "resourceAttributes": attributes}
        reviews = Resource("authorization.k8s.io/v1", "subjectaccessreviews")
        return (await kube.create(reviews, {"metadata": {}, "spec": spec}))["status"]["allowed"]

    async def secrets_in(namespace):
        return [each["metadata"]["name"] for each in await kube.list(SECRETS, namespace)]

    await kube.create(NAMESPACES, {"metadata": {"name": "fabric-fabric-probes"}})
    install()
    first_token = await token()
    for name in ("pull-chart-a", "git-b"):
        await kube.create(
            SECRETS, {"metadata": {"name": name, "namespace": "chart"}, "stringData": {"a": "b"}}
        )
    install()

    assert await token() == first_token
    for namespace in ("fabric-chart-a", "chart-shared", "fabric-fabric-probes"):
        assert [name for name in SERVICES if await may(name, "create", "pods", namespace)] == ["executor"]
        assert [name for name in SERVICES if await may(name, "get", "secrets", namespace)] == []
    assert [await secrets_in(each) for each in ("fabric-chart-a", "chart-shared")] == [
        ["pull-chart-a"],
        ["fabric-git"],
    ]
    for secret, readers in (
        ("pull-chart-a", ["preflight"]),
        ("fabric-git", ["preflight"]),
        ("fabric-storage", ["executor"]),
    ):
        assert [
            name for name in SERVICES if await may(name, "get", "secrets", "fabric-chart-a", name=secret)
        ] == readers
    assert not await may("executor", "create", "pods", "kube-system")
    buyers = [name for name in SERVICES if await may(name, "create", "nodeclaims", group="karpenter.sh")]
    assert buyers == ["provisioner"]
