"""A whole Fabric on the test cluster. Its executor is a service account with only the chart's rules."""

import secrets
from contextlib import contextmanager
from pathlib import Path

import yaml

from fabric_jobs.kube import Resource
from fabric_jobs.kube.objects import PODS
from tests.support import kube_nodes
from tests.support.kube_pods import SECRETS
from tests.support.kubelet import Kubelet
from tests.support.oci import push_image
from tests.support.system import System
from tests.support.waiting import wait_until

RULES = Path(__file__).parents[2] / "deploy/helm/fabric/files/executor-rbac.yaml"
HELPER_IMAGE = "fabric/executor:test"
RBAC = "rbac.authorization.k8s.io"


class Site:
    """`teams` each get a namespace that enforces the `restricted` Pod Security level."""

    def __init__(self, folder, cluster, s3, registry, *, config, teams, instead=None):
        self.folder, self.cluster, self.s3, self.registry = folder, cluster, s3, registry
        self.name = f"t{secrets.token_hex(3)}"
        self.bucket = f"s3://{s3.bucket()}"
        self.image = self.push("train")
        self.helper_image = HELPER_IMAGE
        self.storage_secret = s3.environment
        self.gateway_env = {}
        self.config = config | {
            "defaults": {"image": self.image, "outputs": f"{self.bucket}/results", "cpu": 1, "memory": "1Gi"},
            "kubernetes": config.get("kubernetes", {})
            | {"installation": self.name, "namespace": self.namespace("{team}")},
        }
        (folder / "kubelet").mkdir()
        self.kubelet = Kubelet(cluster, folder / "kubelet", instead=instead)
        self._teams = teams

    @contextmanager
    def installed(self):
        """Prepare the cluster, and give the system for the caller to start."""
        with self.kubelet:
            self.kubelet.call(self._install())
            executor = {
                "FABRIC_BACKEND": "kubernetes",
                "FABRIC_HELPER_IMAGE": self.helper_image,
                "FABRIC_KUBECONFIG": self.cluster.service_account_kubeconfig(self.name, "default"),
            }
            env = {"*": self.s3.environment | {"FABRIC_STORE": f"{self.bucket}/store"}, "executor": executor}
            self.system = System(self.folder / "system", self.config, env=env | {"gateway": self.gateway_env})
            yield self.system

    @property
    def client(self):
        return self.system.client

    def namespace(self, team):
        return f"{self.name}-{team}"

    def push(self, repository):
        push_image(self.registry, f"{self.name}/{repository}:latest")
        return f"{self.registry.host}/{self.name}/{repository}:latest"

    def admin(self, method, *arguments, **options):
        """Call a method of the administrator's KubeClient."""
        return self.kubelet.call(getattr(self.kubelet.client, method)(*arguments, **options))

    def add_nodes(self, *nodes):
        """Register nodes, and wait until the log has them ready."""
        self.kubelet.add(*nodes)
        for manifest, *_ in nodes:
            name = manifest["metadata"]["name"]
            wait_until(lambda name=name: self.reported(name).get("ready"), f"node {name} in the log")

    def reported(self, node):
        """The latest `node.reported` about a node."""
        reports = [event["data"] for event in self.client.events() if "node.reported" in event["type"]]
        return next((report for report in reversed(reports) if report["node"]["name"] == node), {})

    def configure(self, **deadlines):
        kubernetes = self.config["kubernetes"] | {"deadlines": deadlines}
        self.client.apply_config(self.config | {"kubernetes": kubernetes})

    def left_of(self, job, resource=PODS):
        """The job's objects that exist now."""
        ours = self.admin("list", resource, labels=f"fabric.dev/installation={self.name}")
        return [item for item in ours if item["metadata"]["annotations"]["fabric.dev/job"] == job]

    def bound_for(self, job):
        """Every pod of the job that ever reached a node."""
        return [
            pod
            for pod in self.kubelet.bound
            if pod["metadata"].get("annotations", {}).get("fabric.dev/job") == job
        ]

    def until_why(self, job, code):
        try:
            return wait_until(lambda: (why := self.client.why(job)).code == code and why, code)
        except AssertionError as error:
            raise AssertionError(
                f"{error}\n{self.client.why(job).message}\n{self.system.complaints()}"
            ) from None

    async def _install(self):
        client, rules = self.kubelet.client, yaml.safe_load(RULES.read_text())
        await kube_nodes.prepare_namespace(client, self.name)
        await self._grant("ClusterRole", {"name": self.name}, rules["cluster"])
        for team in self._teams:
            namespace = self.namespace(team)
            await kube_nodes.prepare_namespace(
                client, namespace, {"pod-security.kubernetes.io/enforce": "restricted"}
            )
            await self._grant("Role", {"name": "executor", "namespace": namespace}, rules["namespace"])
            metadata = {"name": "fabric-storage", "namespace": namespace}
            await client.create(SECRETS, {"metadata": metadata, "stringData": self.storage_secret})

    async def _grant(self, kind, metadata, rules):
        binding = {
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.name, "name": "default"}],
        }
        await self.kubelet.client.create(
            Resource(f"{RBAC}/v1", f"{kind.lower()}s"), {"metadata": metadata, "rules": rules}
        )
        await self.kubelet.client.create(Resource(f"{RBAC}/v1", f"{kind.lower()}bindings"), binding)
