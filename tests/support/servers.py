"""Real servers on loopback and free ports. Each is a context manager; `conftest.py` has fixtures."""

import json
import secrets
from contextlib import ExitStack, suppress

import httpx

from fabric_jobs.local.ports import LOOPBACK, free_port
from fabric_jobs.local.programs import find
from tests.support.processes import Server, program
from tests.support.waiting import wait_until

__all__ = ["S3", "Jaeger", "Nats", "NatsCluster", "Redis", "Registry", "Server", "answers", "program"]


def answers(url, **options):
    try:
        return httpx.get(url, trust_env=False, **options).is_success
    except httpx.TransportError:
        return False


def _address():
    return f"{LOOPBACK}:{free_port()}"


class Nats(Server):
    """One NATS server with JetStream on disk. `config` is added to its configuration file."""

    image = "nats:2.10-alpine"
    entrypoint = "nats-server"

    def __init__(self, folder, config="", port=None, executable="nats-server"):
        super().__init__(folder, [executable, "-c", folder / "nats.conf"], port or free_port())
        monitor = _address()
        self.url = f"nats://{LOOPBACK}:{self.port}"
        self.monitor_url = f"http://{monitor}"
        (folder / "nats.conf").write_text(
            f'listen: "{LOOPBACK}:{self.port}"\nhttp: "{monitor}"\n'
            f'jetstream {{ store_dir: "{folder}" }}\n{config}\n'
        )

    def ready(self):
        with suppress(httpx.TransportError):
            health = httpx.get(f"{self.monitor_url}/healthz", trust_env=False)
            # Streams are checked before their consumers, and NATS takes minutes to forget a dead consumer.
            return super().ready() and (health.is_success or "JetStream consumer" in health.text)
        return False


class NatsCluster:
    """Three NATS servers that replicate JetStream. `url` lists them all, separated by commas."""

    def __init__(self, folder, config=""):
        routes = [_address() for _ in range(3)]
        peers = json.dumps([f"nats://{route}" for route in routes])
        clusters = (f'cluster {{ name: test, listen: "{route}", routes: {peers} }}' for route in routes)
        newest = "nats-server-cluster" if find("nats-server-cluster") else "nats-server"
        self.nodes = [
            Nats(folder / f"nats-{index}", f"server_name: n{index}\n{cluster}\n{config}", executable=newest)
            for index, cluster in enumerate(clusters)
        ]
        self.url = ",".join(node.url for node in self.nodes)

    def __enter__(self):
        with ExitStack() as undo:
            for node in self.nodes:
                undo.callback(node.start(wait=False).kill)
            for node in self.nodes:
                node.wait_ready()
            self._bring_in_stragglers()
            undo.pop_all()
        return self

    def _bring_in_stragglers(self):
        """NATS 2.10 at times leaves one of three new servers out of JetStream, until that one restarts."""
        for _ in range(5):
            with suppress(AssertionError):
                wait_until(lambda: not self._stragglers(), "every server to join", 3)
                return
            for node in self._stragglers():
                node.restart()
        raise AssertionError("the NATS servers did not form one JetStream cluster")

    def _stragglers(self):
        members = set()
        for node in self.nodes:
            group = httpx.get(f"{node.monitor_url}/jsz", trust_env=False).json().get("meta_cluster", {})
            members |= {group.get("leader"), *(replica["name"] for replica in group.get("replicas", ()))}
        return [node for index, node in enumerate(self.nodes) if f"n{index}" not in members]

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()


class Redis(Server):
    """Keeps nothing on disk, so a restart empties it."""

    image = "redis:7-alpine"

    def __init__(self, folder, *options):
        port = free_port()
        super().__init__(
            folder, ["redis-server", "--bind", LOOPBACK, "--port", port, "--save", "", *options], port
        )
        self.url = f"redis://{LOOPBACK}:{port}"


class S3(Server):
    """SeaweedFS's S3 gateway. It checks signatures; `environment` holds what a client needs."""

    image = "chrislusf/seaweedfs:4.18"
    access_key = "fabric-test"
    secret_key = "fabric-test-secret"
    region = "us-east-1"

    def __init__(self, folder):
        parts = ("master", "volume", "filer", "s3")
        ports = {f"{part}.{kind}": free_port() for part in parts for kind in ("port", "port.grpc")}
        command = [
            *("weed", "server", "-filer", "-s3", f"-dir={folder}", f"-s3.config={folder / 's3.json'}"),
            *(f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", f"-s3.ip.bind={LOOPBACK}", "-s3.port.iceberg=0"),
            *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"),
            *("-volume.max=1000", "-volume.preStopSeconds=0"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        super().__init__(folder, command, ports["s3.port"])
        self.url = f"http://{LOOPBACK}:{self.port}"
        self._filer_url = f"http://{LOOPBACK}:{ports['filer.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": self.region,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        keys = {"accessKey": self.access_key, "secretKey": self.secret_key}
        identity = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        # A new server makes its first volume at once, and each further batch only after ten seconds.
        (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def ready(self):
        return answers(f"{self.url}/healthz")

    def bucket(self, name=None):
        """Make an empty bucket and return its name."""
        name = name or f"test-{secrets.token_hex(4)}"
        url = f"{self._filer_url}/buckets/{name}/"
        wait_until(lambda: httpx.post(url, trust_env=False).is_success, f"bucket {name}")
        return name


class Jaeger(Server):
    """Jaeger 1.31, in memory. It takes Zipkin spans at `zipkin_url` (no OTLP) and is queried at `url`."""

    image = "jaegertracing/all-in-one:1.31"
    entrypoint = "/go/bin/all-in-one-linux"

    def __init__(self, folder):
        listeners = {
            flag: _address()
            for flag in (
                *("admin.http.host-port", "http-server.host-port", "collector.zipkin.host-port"),
                *(
                    f"{part}.{kind}-server.host-port"
                    for part in ("collector", "query")
                    for kind in ("grpc", "http")
                ),
                *(
                    f"processor.{kind}.server-host-port"
                    for kind in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
                ),
            )
        }
        flags = [f"--{flag}={address}" for flag, address in listeners.items()]
        reporter = f"--reporter.grpc.host-port={listeners['collector.grpc-server.host-port']}"
        # Jaeger's own tracer would call an agent on a fixed port.
        super().__init__(folder, ["jaeger-all-in-one", *flags, reporter], env={"JAEGER_DISABLED": "true"})
        self.url = f"http://{listeners['query.http-server.host-port']}"
        self.zipkin_url = f"http://{listeners['collector.zipkin.host-port']}/api/v2/spans"

    def ready(self):
        return answers(f"{self.url}/api/services")


class Registry(Server):
    """An OCI registry over plain HTTP. `config` adds top-level sections, such as `auth`."""

    image = "registry:2"
    entrypoint = "registry"

    def __init__(self, folder, config=None):
        super().__init__(folder, ["docker-registry", "serve", folder / "registry.yaml"], free_port())
        self.host = f"{LOOPBACK}:{self.port}"
        self.url = f"http://{self.host}"
        storage = {"filesystem": {"rootdirectory": str(folder / "data")}, "delete": {"enabled": True}}
        base = {"version": "0.1", "storage": storage, "http": {"addr": self.host}}
        (folder / "registry.yaml").write_text(json.dumps(base | (config or {})))
