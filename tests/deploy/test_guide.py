"""The commands of docs/deploying.md, on a cluster that has only nodes, drivers and disks."""

import asyncio
import base64
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fabric_jobs.kube import Resource
from fabric_jobs.kube.objects import NODES
from tests.deploy.chart_pods import ChartPods
from tests.support.kube import ControlPlane
from tests.support.kube_nodes import DEVICE_CLASSES, device_classes, gpu, node
from tests.support.kube_pods import SECRETS
from tests.support.kubelet import Kubelet
from tests.support.oci import TokenService, push_image
from tests.support.servers import S3, Registry, program
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).resolve().parents[2]
CONTROLLERS = ("deployment", "replicaset", "statefulset", "disruption", "persistentvolume-binder")
GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}


class Reader:
    """Types the guide's blocks into bash, in a checkout."""

    def __init__(self, folder, stack):
        self.folder, self.checkout = folder, folder / "checkout"
        guide = (ROOT / "docs/deploying.md").read_text()
        questions, *self.blocks = re.findall(r"^```bash\n(.*?)^```", guide, re.M | re.S)
        self.tokens = stack.enter_context(TokenService(folder))
        self.registry = stack.enter_context(Registry(folder / "registry", self.tokens.registry_config))
        self.s3 = stack.enter_context(S3(folder / "s3"))
        self._start_cluster(stack)
        self.checkout.mkdir()
        (self.checkout / "deploy").symlink_to(ROOT / "deploy")
        (self.checkout / "s3.env").write_text("".join(f"{k}={v}\n" for k, v in self.s3.environment.items()))
        answers = {
            "REGISTRY": f"{self.registry.host}/acme",
            "REGISTRY_USER": "fabric",
            "REGISTRY_PASSWORD": "example",
            "JOB_IMAGE": self.push(f"{self.registry.host}/acme/train:v1"),
            "BUCKET": f"s3://{self.s3.bucket()}",
            "BUCKET_KEYS": "s3.env",
            "GPU_NODES": "gpu-1 gpu-2",
        }
        assert re.findall(r"^(\w+)=", questions, re.M) == list(answers)
        tools = [Path(sys.executable).parent, *(Path(program(name)).parent for name in ("helm", "kubectl"))]
        path = os.pathsep.join([*map(str, tools), os.defpath])
        self._env = answers | {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(self.cluster.kubeconfig)}
        (folder / "exported").touch()

    def _start_cluster(self, stack):
        for name in ("cluster", "kubelet", "system", "chart"):
            (self.folder / name).mkdir()
        self.cluster = stack.enter_context(ControlPlane(self.folder / "cluster", CONTROLLERS))
        self.kubelet = stack.enter_context(Kubelet(self.cluster, self.folder / "kubelet"))
        system = stack.enter_context(Kubelet(self.cluster, self.folder / "system", runs_pods=False))
        system.add(node("system", "none"))
        self.kubelet.add(
            *(node(name, "none", gpus=[gpu()] * 2, taints=[GPU_TAINT]) for name in ("gpu-1", "gpu-2"))
        )
        for name in ("system", "gpu-1", "gpu-2"):
            self.admin("patch", NODES, name, changes={"metadata": {"labels": {"fabric.dev/pool": None}}})
        for device_class in device_classes():
            self.admin("create", DEVICE_CLASSES, device_class)
        for number in range(3):
            disk = {
                "capacity": {"storage": "1Ti"},
                "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": "/disk"},
            }
            volume = {"metadata": {"name": f"disk-{number}"}, "spec": disk}
            self.admin("create", Resource("v1", "persistentvolumes"), volume)
        self.pods = ChartPods(self.cluster, system.client, self.folder / "chart", "system")

        async def start():
            return asyncio.create_task(self.pods.run())

        async def stop(task):
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled(), task.exception()

        running = system.call(start())
        stack.callback(lambda: system.call(stop(running)))

    def admin(self, method, *arguments, **options):
        return self.kubelet.call(getattr(self.kubelet.client, method)(*arguments, **options))

    def push(self, image):
        name = image.partition("/")[2]
        push_image(self.registry, name, token=self.tokens.token(name.partition(":")[0], ["pull", "push"]))
        return image

    def type(self, commands, expect=0):
        """There is no Docker, and no kubelet to forward a port: the Service has an address of its own."""
        pushed, exported = (shlex.quote(str(self.folder / name)) for name in ("pushed", "exported"))
        script = f"""
            . {exported}; : > {pushed}
            docker() {{ echo "$5" >> {pushed}; }}
            kubectl() {{ [ "$3" = port-forward ] || command kubectl "$@"; }}
            \n{commands.replace("127.0.0.1:8470", f"{self.pods.address('fabric-gateway')}:8470")}
            export -p > {exported}
        """
        done = subprocess.run(
            ["bash", "-ec", script], cwd=self.checkout, env=self._env, capture_output=True, text=True
        )
        assert done.returncode == expect, f"{commands}\n{done.stdout}{done.stderr}\n{self.pods.logs()}"
        for image in (self.folder / "pushed").read_text().split():
            self.push(image)
        return done.stdout

    def doctor(self, expect):
        checks = json.loads(self.type("fabctl doctor --json", expect))["checks"]
        return [(each["status"], each["check"], each["message"]) for each in checks]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    with ExitStack() as stack:
        reader = Reader(tmp_path_factory.mktemp("guide"), stack)
        reader.said = "".join(map(reader.type, reader.blocks))
        yield reader


def test_a_job_runs_and_so_does_one_of_the_team_that_was_added(reader):
    assert "succeeded" in reader.said
    job = json.loads(
        reader.type("echo '{team: speech, command: echo Hello}' | fabctl submit - --wait --json")
    )
    assert reader.type(f"fabctl logs {job['id']}") == "Hello\n"

    # The stand-in pulls nothing, so see that a kubelet would have had the login.
    assert {pod["metadata"]["namespace"] for pod in reader.kubelet.bound} == {
        "fabric-vision",
        "fabric-speech",
    }
    for pod in reader.kubelet.bound:
        [named] = pod["spec"]["imagePullSecrets"]
        secret = reader.admin("get", SECRETS, named["name"], pod["metadata"]["namespace"])
        assert reader.tokens.login in base64.b64decode(secret["data"][".dockerconfigjson"]).decode()


def test_the_doctor_finds_nothing_wrong(reader):
    found = {check: status for status, check, _ in reader.doctor(expect=0)}
    assert [found[check] for check in ("store", "teams", "registry", "pools")] == ["ok"] * 4


def test_the_doctor_fails_while_the_store_is_frozen(reader):
    reader.s3.pause()
    try:
        assert [check for status, check, _ in reader.doctor(expect=1) if status == "failed"] == ["store"]
    finally:
        reader.s3.resume()


def test_the_doctor_names_what_a_team_and_a_pool_lack(reader):
    reader.type("""
        kubectl -n fabric-vision delete secret fabric-storage fabric-registry
        kubectl -n fabric-speech delete rolebinding fabric:fabric-executor
        kubectl label node gpu-1 gpu-2 fabric.dev/pool-
    """)
    wait_until(lambda: "gpu-" not in reader.type("fabctl nodes"), "the nodes to leave")

    failures = "\n".join(message for status, _, message in reader.doctor(expect=1) if status == "failed")
    for words in (
        "namespace fabric-vision of team vision lacks the Secret fabric-storage",
        "namespace fabric-speech of team speech does not exist, or the executor has no role in it",
        "acme/train:v1: 127.0.0.1",
        "give the team a login (team vision)",
        "pool gpu has no nodes",
    ):
        assert words in failures
