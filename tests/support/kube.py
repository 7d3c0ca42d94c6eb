"""A real Kubernetes control plane on loopback, started once per test session.

Set FABRIC_TEST_KUBECONFIG to use a disposable cluster's administrator instead.
"""

import os
import secrets
import ssl
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fabric_jobs.local.ports import free_port, is_listening
from tests.support.servers import Server, answers
from tests.support.waiting import wait_until

OUTSIDE_KUBECONFIG = os.environ.get("FABRIC_TEST_KUBECONFIG")
START_DEADLINE_S = 180
CONTROLLERS = (
    "daemonset,garbagecollector,namespace,nodelifecycle,podgc,resourcequota,resource-claim-controller,"
    "serviceaccount,taint-eviction-controller"
)


class Cluster:
    def __init__(self, folder, kubeconfig):
        self.folder = folder
        self.kubeconfig = kubeconfig

    def service_account_kubeconfig(self, namespace, name):
        """A kubeconfig that acts as an existing service account."""
        from kubernetes import client, config

        with config.new_client_from_config(str(self.kubeconfig)) as api:
            request = {"spec": {"audiences": [], "expirationSeconds": 7200}}
            grant = client.CoreV1Api(api).create_namespaced_service_account_token(name, namespace, request)
        settings = yaml.safe_load(self.kubeconfig.read_text())
        for user in settings["users"]:
            user["user"] = {"token": grant.status.token}
        path = self.folder / f"{namespace}-{name}.kubeconfig"
        path.write_text(yaml.safe_dump(settings))
        return path


class ControlPlane(Cluster):
    """etcd, kube-apiserver, kube-scheduler and kube-controller-manager."""

    def __init__(self, folder, more_controllers=(), features=()):
        super().__init__(folder, folder / "admin.kubeconfig")
        self._controllers = ",".join([CONTROLLERS, *more_controllers])
        self._features = "--feature-gates=" + ",".join(f"{name}=true" for name in features)
        self._serves_policies = str("MutatingAdmissionPolicy" in features).lower()
        self.certificate = folder / "apiserver.crt"
        self.private_key = folder / "apiserver.key"
        self._token = secrets.token_hex(16)
        self._etcd_port, self._peer_port, self.port = (free_port() for _ in range(3))
        self.url = f"https://127.0.0.1:{self.port}"
        self.servers = {}

    def __enter__(self):
        try:
            self._write_credentials()
            self._start_etcd()
            self.start_api_server()
            self._start_controllers()
            # The default account appears once the controller manager is at work.
            self._wait_for("/api/v1/namespaces/default/serviceaccounts/default")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for server in reversed(self.servers.values()):
            server.kill()

    def kill_api_server(self):
        self.servers["kube-apiserver"].kill()

    def start_api_server(self):
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.folder / 'accounts.key'}",
            f"--service-account-signing-key-file={self.folder / 'accounts.key'}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--profiling=false",
            f"--runtime-config=admissionregistration.k8s.io/v1beta1={self._serves_policies}",
            self._features,
        )
        self._wait_for("/readyz")

    def _start_etcd(self):
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        self._start(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )

    def _start_controllers(self):
        common = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        common += ["--kube-api-qps=1000", "--kube-api-burst=1000", self._features]
        self._start("kube-scheduler", *common)
        # The kubelet stand-in sends no heartbeats; it says so itself when a node is lost.
        self._start(
            "kube-controller-manager",
            *common,
            f"--controllers={self._controllers}",
            "--node-monitor-grace-period=24h",
        )

    def _write_credentials(self):
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (self.folder / "accounts.key").write_bytes(key)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(yaml.safe_dump(settings))

    def _start(self, name, *arguments):
        self.servers[name] = Server(self.folder / name, [name, *arguments], env={"PATH": os.defpath}).start()

    def _wait_for(self, path):
        def ready():
            for name, server in self.servers.items():
                assert server.alive(), f"{name} exited:\n{server.log()[-2000:]}"
            return self._answers(path)

        wait_until(ready, f"the API server to answer {path}", START_DEADLINE_S)

    def _answers(self, path):
        if not is_listening(self.port):
            return False
        trust = ssl.create_default_context(cafile=self.certificate)
        return answers(self.url + path, headers={"Authorization": f"Bearer {self._token}"}, verify=trust)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    if OUTSIDE_KUBECONFIG:
        yield Cluster(folder, Path(OUTSIDE_KUBECONFIG))
    else:
        with ControlPlane(folder) as control_plane:
            yield control_plane


@pytest.fixture
def control_plane(cluster):
    """The cluster, for a test that kills its API server."""
    if not isinstance(cluster, ControlPlane):
        pytest.skip("an outside cluster's API server is not ours to kill")
    return cluster


@pytest.fixture
async def kube(cluster):
    """The cluster's administrator."""
    from fabric_jobs.kube import KubeClient

    async with KubeClient.connect(cluster.kubeconfig) as client:
        yield client
