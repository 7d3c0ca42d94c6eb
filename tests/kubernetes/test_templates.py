"""Pod templates and what a job may add, as the API server and its Pod Security admission take them."""

import pytest
import yaml

from fabric_jobs.executor.kubernetes.dry_run import VOLUME_CLAIMS
from fabric_jobs.executor.kubernetes.outside import pod_total
from fabric_jobs.executor.kubernetes.templates import template_for
from fabric_jobs.kube import Resource
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_schemas.files.config import read_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.files.job import read_job
from fabric_schemas.units import GIB
from tests.support.kube_nodes import NAMESPACES, SERVICE_ACCOUNTS
from tests.support.waiting import wait_until

SIDECAR = {
    "name": "proxy",
    "image": "registry.invalid/proxy",
    "command": ["sleep", "600"],
    "terminationMessagePath": "/dev/termination-log",
    "resources": {"limits": {"cpu": 4, "memory": "100Mi"}},
}
TEMPLATES = {
    "pod": {"labels": {"cost-centre": "ml"}, "env": {"NCCL_DEBUG": "WARN", "NCCL_ALGO": "tree"}},
    "teams": {
        "vision": {
            "pod": {"service_account": "trainer", "groups": 44, "env": {"NCCL_ALGO": "ring"}},
            "allow": {
                "users": 0,
                "capabilities": "IPC_LOCK",
                "templates": "tools",
                "priority_classes": "low",
            },
        }
    },
    "allow": {"labels": "*", "annotations": ["example.com/*", "k8s.v1.cni.cncf.io/networks=rdma-*"]},
    "templates": {
        "tools": {
            "volumes": [{"name": "tools", "hostPath": {"path": "/opt/tools"}}],
            "volume_mounts": [{"name": "tools", "mountPath": "/opt/tools", "readOnly": True}],
        }
    },
}
OF_A100 = {"pod": {"env": {"NCCL_DEBUG": "INFO", "WHERE": "$FABRIC_TEAM/x"}, "sidecars": [SIDECAR]}}


def apply(site, settings):
    usual = site.config["kubernetes"]
    pools = usual["pools"] | {"a100": OF_A100}
    site.client.apply_config(site.config | {"kubernetes": usual | {"pools": pools} | settings})


@pytest.fixture(scope="module")
def templated(site):
    site.admin(
        "ensure", SERVICE_ACCOUNTS, {"metadata": {"name": "trainer", "namespace": site.namespace("vision")}}
    )
    priorities = Resource("scheduling.k8s.io/v1", "priorityclasses")
    site.admin("ensure", priorities, {"metadata": {"name": "low"}, "value": -1})
    apply(site, TEMPLATES)
    yield site
    site.configure()


def check(site, team="vision", **job):
    return site.client.check({"command": ["true"], "team": team, "pools": ["plugin"], **job}, manifests=True)


def test_a_run_gets_the_pools_and_the_teams_settings_and_is_the_pod_that_check_printed(templated, tmp_path):
    request = {
        "team": "vision",
        "command": "echo $NCCL_DEBUG $NCCL_ALGO $WHERE $OWN",
        "env": {"OWN": "mine"},
        "resources": {"gpu": 1, "cpu": 2, "memory": "1Gi"},
        "pools": ["a100"],
        "pod": {"labels": {"experiment": "7"}, "priority_class": "low"},
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(request))
    printed = templated.system.fabctl("check", "--manifests", str(tmp_path / "job.yaml")).stdout

    job = templated.system.run(request)

    assert templated.system.fabctl("logs", job.id).stdout == "INFO ring vision/x mine\n"
    (pod,), (shown, claim) = templated.bound_for(job.id), yaml.safe_load_all(printed)
    assert (shown["kind"], claim["kind"]) == ("Pod", "ResourceClaim")
    for each in (pod, shown):
        spec = each["spec"]
        assert each["metadata"]["labels"].items() >= {"cost-centre": "ml", "experiment": "7"}.items()
        assert (spec["serviceAccountName"], spec["priorityClassName"]) == ("trainer", "low")
        assert (spec["securityContext"]["supplementalGroups"], spec["automountServiceAccountToken"]) == (
            [44],
            False,
        )
        assert [each["name"] for each in spec["initContainers"]][-2:] == ["proxy", "collect"]
        assert pod_total(spec) == {"cpu": 2000, "memory": GIB}


@pytest.mark.parametrize(
    ("team", "pod", "words"),
    [
        ("default", {"user": 0}, "the user 0: the operator allows none"),
        ("default", {"capabilities": "IPC_LOCK"}, "the capability IPC_LOCK"),
        ("default", {"templates": "tools"}, "the template tools"),
        ("default", {"priority_class": "low"}, "the priority class low"),
        (
            "vision",
            {"user": 0, "capabilities": "cap_sys_admin"},
            "SYS_ADMIN: the operator allows only IPC_LOCK",
        ),
        ("vision", {"service_account": "default"}, "the service account default"),
        ("vision", {"annotations": {"iam.amazonaws.com/role": "x"}}, "the annotation iam.amazonaws.com/role"),
        ("vision", {"annotations": {"k8s.v1.cni.cncf.io/networks": "office"}}, "networks=rdma-*"),
        ("vision", {"labels": {"cost-centre": "theirs"}}, "the operator's template sets it"),
    ],
)
def test_a_job_adds_only_what_the_operator_allows(templated, team, pod, words):
    result = check(templated, team, pod=pod)
    (problem,) = result.problems
    assert (problem.code, result.manifests) == ("not_allowed", {})
    assert words in problem.message


def test_a_job_stays_out_of_a_pool_whose_template_its_namespace_refuses(templated):
    rdma = {"pod": {"user": 0, "capabilities": "IPC_LOCK"}}
    apply(templated, TEMPLATES | {"pools": {"a100": rdma}})
    try:
        anywhere = wait_until(
            lambda: (found := check(templated, pools=[], resources={"gpu": 1})).spec.pools and found
        )
        only_there = check(templated, resources={"gpu": "A100"}, pools=[])
    finally:
        apply(templated, TEMPLATES)

    assert (anywhere.spec.pools, list(anywhere.manifests)) == (("plugin",), ["plugin"])
    assert any("stays out of pool a100" in note for note in anywhere.notes)
    assert "violates PodSecurity" in only_there.problems[0].message


def test_root_and_host_paths_need_the_namespaces_leave_too(templated):
    pod, namespace = (
        {"user": 0, "capabilities": "IPC_LOCK", "templates": "tools"},
        templated.namespace("vision"),
    )

    def enforce(level):
        labels = {"pod-security.kubernetes.io/enforce": level}
        templated.admin("patch", NAMESPACES, namespace, changes={"metadata": {"labels": labels}})

    assert "An operator must relax" in check(templated, pod=pod).problems[0].message
    enforce("privileged")
    try:
        result = wait_until(lambda: (found := check(templated, pod=pod)).ok and found)
    finally:
        enforce("restricted")

    spec = result.manifests["plugin"][0]["spec"]
    added = [
        each["securityContext"]["capabilities"].get("add")
        for each in spec["initContainers"] + spec["containers"]
    ]
    assert (spec["securityContext"]["runAsUser"], added) == (0, [None] * 4 + [["IPC_LOCK"]])
    assert spec["containers"][0]["volumeMounts"][-1]["mountPath"] == "/opt/tools"


@pytest.mark.slow
def test_what_the_operator_takes_back_is_not_given_to_a_job_that_waited(templated, tmp_path):
    gate = {
        "team": "vision",
        "command": f"until [ -e {tmp_path}/go ]; do sleep 0.1; done",
        "pools": ["plugin"],
    }
    first = templated.system.submit(gate)
    second = templated.system.submit(gate | {"after": [first], "pod": {"priority_class": "low"}})
    templated.until_why(second, "dependency")

    apply(templated, TEMPLATES | {"teams": {}})
    try:
        (tmp_path / "go").touch()
        job = templated.system.until(second)
    finally:
        apply(templated, TEMPLATES)

    assert (job.phase, templated.bound_for(second)) == ("failed", [])
    assert "may not have the priority class low" in job.message


@pytest.mark.slow
def test_a_sidecar_that_ignores_term_does_not_keep_the_gpus(templated):
    deaf = SIDECAR | {"command": ["sh", "-c"], "args": ["trap '' TERM; sleep 600"]}
    apply(templated, TEMPLATES | {"pod": {"sidecars": [deaf]}})
    try:
        assert templated.system.run({"command": ["true"], "pools": ["plugin"]}).phase == "succeeded"
    finally:
        apply(templated, TEMPLATES)


def test_a_read_only_volume_is_claimed_read_only(templated):
    spec = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "corpus", "namespace": templated.namespace("vision")}
    templated.admin("create", VOLUME_CLAIMS, {"metadata": metadata, "spec": spec})

    result = check(templated, volumes={"corpus": {"path": "/corpus", "read_only": True}})

    (pod,) = result.manifests["plugin"]
    assert result.ok
    assert pod["spec"]["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "corpus", "readOnly": True}


def test_a_fence_probe_gets_only_the_variables_of_a_template():
    text = b"kubernetes: {pod: {user: 0, env: {A: b}}, pools: {p: {pod: {labels: {c: d}, env: {E: f}}}}}"
    template = template_for(read_config(text).kubernetes, PROBE_TEAM, "p", None)
    assert template.model_dump(exclude_defaults=True) == {"user": 1000, "env": {"A": "b", "E": "f"}}


@pytest.mark.parametrize(
    ("pod", "words"),
    [
        ("{volumes: [{name: root, hostPath: {path: /}}]}", "pod.volumes: unknown key"),
        ("{sidecars: []}", "unknown key"),
        ("{labels: {fabric.dev/run: other}}", "is Fabric's to set"),
        ("{annotations: {nvidia.com/container.application.gpus.devices: all}}", "is Fabric's to set"),
        ("{annotations: {nvidia.cdi.k8s.io/container.application: all}}", "is Fabric's to set"),
        ("{capabilities: all}", "is not one capability"),
        ("{labels: {note: two words}}", "is not a label's value"),
    ],
)
def test_no_job_file_can_hold(pod, words):
    with pytest.raises(BadFile, match=words):
        read_job(f"command: x\npod: {pod}".encode())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("pod: {capabilities: IPC_LOCK}", "add `user: 0`"),
        ("pod: {volumes: [{name: scratch}]}", "choose another name"),
        ("pod: {sidecars: [{name: x}]}", "with name and image"),
        (
            "pod: {sidecars: [{name: x, image: y, command: [z], resources: {limits: {nvidia.com/gpu: 1}}}]}",
            "cpu and memory only",
        ),
        (
            "pod: {sidecars: [{name: x, image: y, command: [z], resources: {limits: {memory: 1 gig}}}]}",
            "not a Kubernetes quantity",
        ),
        ("pod: {sidecars: [{name: x, image: y}]}", "give its `command`"),
        ("allow: {templates: tool}, templates: {tools: {}}", "did you mean 'tools'"),
        ("teams: {nobody: {}}", "there is no team 'nobody'"),
        ("accelerators: {intel: {model_labels: a}}", "give it a `resource` or `dra`"),
    ],
)
def test_a_bad_template_is_refused_with_the_fix(settings, words):
    with pytest.raises(BadFile, match=words):
        read_config(f"kubernetes: {{{settings}}}".encode())
