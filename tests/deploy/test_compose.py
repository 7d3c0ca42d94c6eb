"""Run what docker-compose.yml says, as processes: its commands, its environment and its secrets."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from fabric_jobs.client import Client
from fabric_jobs.local.parts import service_command
from fabric_jobs.local.ports import LOOPBACK, free_port
from fabric_jobs.local.runs import stop_runs
from fabric_jobs.operations.nats_config import SERVICES
from tests.support.http_server import HttpServer
from tests.support.servers import Server, program
from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = Path(service_command("gateway")).parent


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The file as Compose itself reads it, in a copy where the secrets have been made."""
    folder = tmp_path_factory.mktemp("compose")
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy/compose", folder / "deploy/compose")
    env = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
    subprocess.run([folder / "deploy/compose/make-secrets.sh"], env=env, check=True)
    command = [program("docker-compose"), "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=folder, text=True).replace("$$", "$"))


class Container(Server):
    """One service, with its mounts moved to where the files are and its addresses moved to loopback."""

    def __init__(self, project, name, folder, ports, *more_arguments):
        service = project["services"][name]
        self._moves = {f"{host}:{inner}": f"{LOOPBACK}:{outer}" for (host, inner), outer in ports.items()}
        self._moves |= {str(inner): str(outer) for (host, inner), outer in ports.items() if host == name}
        self._moves |= {"0.0.0.0": LOOPBACK, "8471": str(free_port())}
        for secret in service["secrets"]:
            self._moves[str(Path("/run/secrets", secret["target"]))] = project["secrets"][secret["source"]][
                "file"
            ]
        for volume in service.get("volumes", ()):
            self._moves[volume["target"]] = (
                volume["source"] if volume["type"] == "bind" else str(folder / name)
            )
        command = [*map(self.moved, service["command"]), *more_arguments]
        if name == "s3":
            command.insert(0, "weed")
        env = {key: self.moved(value) for key, value in service.get("environment", {}).items()}
        env["PATH"] = f"{SCRIPTS}:{Path(program('redis-server')).parent}:{os.environ['PATH']}"
        env["AWS_EC2_METADATA_DISABLED"] = "true"
        port = next((outer for (host, _), outer in ports.items() if host == name), None)
        super().__init__(folder / name, ["env", *command], port, env)
        self._healthcheck = [self.moved(word) for word in service["healthcheck"]["test"]]

    def moved(self, text):
        longest_first = sorted(self._moves, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), lambda found: self._moves[found[0]], text)

    def ready(self):
        kind, *words = self._healthcheck
        # The images have BusyBox's wget. Redis's check names no port, so only its port is tried.
        if "redis-cli" in words[0]:
            return super().ready()
        command = [program("busybox"), "sh", "-c", *words] if kind == "CMD-SHELL" else words
        command = [program("busybox"), *command] if command[0] == "wget" else command
        return super().ready() and subprocess.run(command, env=self.env, capture_output=True).returncode == 0


class Collector(BaseHTTPRequestHandler):
    """Stands in for Jaeger, whose release here is too old for OTLP."""

    def do_POST(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()


def test_a_job_runs_on_the_services_as_the_file_starts_them(project, tmp_path):
    with ExitStack() as stack:
        collector = stack.enter_context(HttpServer(Collector))
        collector.paths = []
        stack.callback(stop_runs, tmp_path)
        inner = [("nats", 4222), ("nats", 8222), ("redis", 6379), ("s3", 8333), ("s3", 8888)]
        inner.append(("gateway", 8470))
        ports = {address: free_port() for address in inner} | {("jaeger", 4318): collector.server_port}
        # In a container these are fixed, and private.
        private = [f"-{part}.port.grpc={free_port()}" for part in ("master", "volume", "filer", "s3")]
        private += [
            f"-master.port={free_port()}",
            f"-volume.port={free_port()}",
            f"-filer.port={ports['s3', 8888]}",
        ]
        for names in (("s3", "nats", "redis"), SERVICES):
            group = [Container(project, name, tmp_path, ports, *private * (name == "s3")) for name in names]
            for container in group:
                stack.callback(container.start(wait=False).kill)
            for container in group:
                container.wait_ready()

        token = Path(project["secrets"]["token"]["file"]).read_text().strip()
        client = stack.enter_context(Client(f"http://{LOOPBACK}:{ports['gateway', 8470]}", token))
        job = client.wait(client.submit({"command": "env | tee $FABRIC_OUTPUT_DIR/env"}).id)

        assert (job.phase, job.manifest) == (
            "succeeded",
            f"s3://fabric/results/default/{job.id}/manifest.json",
        )
        seen = "".join(client.logs(job.id))
        assert f"FABRIC_JOB_ID={job.id}" in seen
        assert not re.search("AWS_|NATS", seen)
        assert wait_until(lambda: collector.paths, "a trace")[0] == "/v1/traces"


def test_each_service_is_built_from_its_own_target_and_checked(project):
    targets = re.findall(
        r"FROM base AS (\w+)\n(?:(?:RUN|   ) .*\n)+USER 10001\n", (ROOT / "Dockerfile").read_text()
    )
    assert {name: project["services"][name]["build"]["target"] for name in SERVICES} == {
        t: t for t in targets
    }
    for service in project["services"].values():
        assert service["healthcheck"]["test"]
        assert {port["host_ip"] for port in service.get("ports", ())} <= {LOOPBACK}
