"""A live Fabric for tests and benchmarks: real NATS and Redis, and each service in its own process.

with System(folder, config={"pools": [...], "teams": {...}}) as system:
    job = system.run({"command": ["true"]})
    system.part("executor").restart()
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import yaml

from fabric_jobs.client.discovery import TOKEN_FILE, URL_FILE
from fabric_jobs.local.folder import CREDENTIALS_FOLDER
from fabric_jobs.local.parts import is_caught_up
from fabric_jobs.local.ports import LOOPBACK, free_port, is_listening
from fabric_jobs.local.runs import stop_runs
from fabric_jobs.operations import nats_config
from fabric_jobs.operations.credentials import kept_secret
from fabric_jobs.operations.nats_config import AUTHORIZATION_FILE, OPERATOR, SERVICES
from tests.support.releases import THIS_RELEASE
from tests.support.servers import Nats, NatsCluster, Redis, Server
from tests.support.waiting import wait_until


class Instance(Server):
    """One process of a service. Change `env` and `restart()` to give it other settings."""

    def __init__(self, name, folder, env, release=THIS_RELEASE):
        self.name = name
        self.health_port = free_port()
        port = free_port() if name == "gateway" else self.health_port
        own = {"FABRIC_STATE": folder, "FABRIC_HEALTH_PORT": self.health_port}
        own |= {"FABRIC_PORT": port} if name == "gateway" else {}
        env = {key: str(value) for key, value in (os.environ | own | env).items()}
        super().__init__(folder, [], port, env)
        self.url = f"http://{LOOPBACK}:{port}"
        self.metrics_url = f"http://{LOOPBACK}:{self.health_port}/metrics"
        self._python_path = env.get("PYTHONPATH")
        self.use(release)

    def use(self, release, wait=True):
        """Run another release (see `releases.py`). An instance that is running is stopped and started."""
        self.release, self.command = release, release.command(self.name)
        other = None if release == THIS_RELEASE else release.python_path
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [other, self._python_path]))
        if self.alive():
            self.stop()
            self.start(wait)
        return self

    def ready(self):
        return is_caught_up(self.health_port) and is_listening(self.port)


class System:
    """
    config     the operator's file: a dict, YAML text or a path
    env        extra variables by service; "*" is for all
    services   which services to run
    replicas   of each service: a number, or a dict by service
    cluster    three NATS nodes that replicate the log, instead of one
    nats       more of the NATS server's configuration
    release    what every service runs at first; `part(name).use(...)` changes one
    users_by   the release that writes NATS's authorization
    """

    def __init__(
        self,
        folder,
        config=None,
        *,
        env=None,
        services=SERVICES,
        replicas=1,
        cluster=False,
        nats="",
        release=THIS_RELEASE,
        users_by=THIS_RELEASE,
    ):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.store, self.work = self.folder / "store", self.folder / "work"
        self.credentials = self.folder / CREDENTIALS_FOLDER
        self.token = kept_secret(self.folder / TOKEN_FILE)
        self.config_file = self._write_config(config)
        nats += "\n" + self._write_authorization(users_by)
        self.nats = NatsCluster(self.folder, nats) if cluster else Nats(self.folder / "nats", nats)
        self.nats_nodes = self.nats.nodes if cluster else [self.nats]
        self.redis = Redis(self.folder / "redis")
        env = env or {}
        self.instances = {
            name: [
                Instance(
                    name,
                    self.folder / f"{name}-{index}",
                    self._env(name) | env.get("*", {}) | env.get(name, {}),
                    release,
                )
                for index in range(replicas.get(name, 1) if isinstance(replicas, dict) else replicas)
            ]
            for name in services
        }
        if "gateway" in services:
            self.url = self.part("gateway").url
            (self.folder / URL_FILE).write_text(self.url)

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(stop_runs, self.work)
            stack.enter_context(self.nats)
            stack.enter_context(self.redis)
            everyone = [instance for instances in self.instances.values() for instance in instances]
            for instance in everyone:
                stack.callback(instance.start(wait=False).kill)
            for instance in everyone:
                instance.wait_ready()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def part(self, name, index=0):
        """A service, "nats" or "redis", with kill, stop, start, restart, pause, resume, log and pid."""
        return {"nats": self.nats_nodes, "redis": [self.redis], **self.instances}[name][index]

    def leader(self, name):
        """The instance that wrote the service's latest lease, once it is one that is running."""

        def find():
            leases = [
                event["data"]
                for event in self.client.events()
                if "lease.acquired" in event["type"] and event["source"].endswith(name)
            ]
            pid = (
                int(max(leases, key=lambda lease: lease["epoch"])["holder"].split("-")[-2])
                if leases
                else None
            )
            return next((one for one in self.instances[name] if one.alive() and one.pid == pid), None)

        return wait_until(find, f"a leader of {name}")

    def nats_url(self, user=OPERATOR):
        """With the password of "operator", a service, or "team-<name>". Several have commas between."""
        return self.nats.url.replace("nats://", f"nats://{user}:{kept_secret(self.credentials / user)}@")

    @cached_property
    def client(self):
        """The operator's client, on the first gateway."""
        from fabric_jobs.client import Client

        return self._stack.enter_context(Client(state_dir=self.folder))

    def submit(self, job, **options):
        """Submit one job, given as a dict, and return its id."""
        return self.client.submit(job, **options).id

    def until(self, job, *phases, timeout_s=60):
        """The job, once it is in one of these phases. With none, once it has ended."""
        seen = None

        def arrived():
            nonlocal seen
            seen = self.client.job(job, seen=seen.revision if seen else None, wait_s=1 if seen else 0)
            return seen.phase in phases or seen.phase.is_final

        try:
            wait_until(arrived, phases or "the end", timeout_s)
            assert not phases or seen.phase in phases, f"it ended {seen.phase} before it was {phases}"
        except AssertionError as error:
            raise AssertionError(
                f"job {job}: {error}\n{self.client.why(job).message}\n{self.complaints()}"
            ) from None
        return seen

    def run(self, job, timeout_s=60):
        """Submit a job, and return it once it has ended."""
        return self.until(self.submit(job), timeout_s=timeout_s)

    def fabctl(self, *arguments, **options):
        return fabctl(
            *arguments, **options | {"env": {"FABRIC_STATE": str(self.folder)} | options.get("env", {})}
        )

    def doctor(self):
        """The checks of `fabctl doctor`, with NATS and Redis in its reach."""
        env = {"FABRIC_NATS_URL": self.nats_url(), "FABRIC_REDIS_URL": self.redis.url}
        return self.fabctl("doctor", "--json", env=env, expect=None).json()["checks"]

    def complaints(self):
        """The last warnings, errors and crashes of each service."""
        return "\n".join(
            f"{instance.folder.name}: {line[:3000]}"
            for instances in self.instances.values()
            for instance in instances
            for line in [line for line in instance.log().splitlines() if '"info"' not in line][-5:]
        )

    def _write_config(self, config):
        if config is None or isinstance(config, Path):
            return config and config.resolve()
        file = self.folder / "fabric.yaml"
        file.write_text(config if isinstance(config, str) else yaml.safe_dump(config))
        return file

    def _write_authorization(self, release):
        teams = nats_config.teams_in(self.config_file)
        if release == THIS_RELEASE:
            return nats_config.write_authorization(self.credentials, teams).read_text()
        code = (
            "import pathlib, sys; from fabric_jobs.operations.nats_config import write_authorization;"
            "write_authorization(pathlib.Path(sys.argv[1]), sys.argv[2:])"
        )
        release.python(code, self.credentials, *teams)
        return (self.credentials / AUTHORIZATION_FILE).read_text()

    def _env(self, name):
        env = {
            "FABRIC_NATS_URL": self.nats.url,
            "FABRIC_NATS_PASSWORD_FILE": self.credentials / name,
            "FABRIC_NATS_REPLICAS": len(self.nats_nodes),
            "FABRIC_STORE": self.store,
        }
        if name == "executor":
            env["FABRIC_WORK_DIR"] = self.work
        if name == "gateway":
            env["FABRIC_TOKEN_FILE"] = self.folder / TOKEN_FILE
            env["FABRIC_REDIS_URL"] = self.redis.url
            env["FABRIC_CONFIG"] = self.config_file or ""
            env["FABRIC_NEWEST_RULES"] = True
        return env


class Finished(subprocess.CompletedProcess):
    def json(self):
        return json.loads(self.stdout)


def fabctl(*arguments, expect=0, env=None, **options):
    """Run the real command. Any exit code but `expect` fails the test, unless that is None."""
    command = [sys.executable, "-m", "fabric_jobs.cli", *map(str, arguments)]
    options = {"timeout": 120, "env": os.environ | (env or {})} | options
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert expect in (None, done.returncode), (
        f"fabctl {arguments} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    )
    return Finished(done.args, done.returncode, done.stdout, done.stderr)
