"""The processes of a local Fabric, and what each is told."""

import http.client
import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from fabric_jobs.client.discovery import TOKEN_FILE
from fabric_jobs.local import programs
from fabric_jobs.local.errors import LocalError
from fabric_jobs.local.folder import CREDENTIALS_FOLDER, NATS_URL_FILE, PORTS_FILE, REDIS_URL_FILE
from fabric_jobs.local.ports import LOOPBACK, free_port, is_listening
from fabric_jobs.local.supervisor import Part
from fabric_jobs.operations import nats_config
from fabric_jobs.operations.credentials import kept_secret, private_folder, write_private
from fabric_schemas.model import ServiceName


def service_command(service: ServiceName) -> str:
    folders = [sysconfig.get_path("scripts"), str(Path(sys.argv[0]).resolve().parent), *os.get_exec_path()]
    if command := shutil.which(f"fabric-{service}", path=os.pathsep.join(folders)):
        return command
    raise LocalError(f"fabric-{service} is not installed: pip install 'fabric-jobs[all]'")


def is_caught_up(health_port: int) -> bool:
    with closing(http.client.HTTPConnection(LOOPBACK, health_port, timeout=5)) as connection:
        with suppress(OSError, http.client.HTTPException):
            connection.request("GET", "/readyz")
            return connection.getresponse().status == http.HTTPStatus.OK
        return False


class Plan:
    """Chooses ports and secrets, and writes each server's configuration into the state folder."""

    def __init__(self, state: Path, config: Path | None, teams: Iterable[str], port: int | None) -> None:
        self._state, self._config = state, config
        self._credentials = state / CREDENTIALS_FOLDER
        self._ports = self._kept_ports(port)
        self.url = f"http://{LOOPBACK}:{self._ports['api']}"
        self.servers = [self._nats(teams), self._redis()]
        self.services = [self._service(name) for name in nats_config.SERVICES]
        kept_secret(state / TOKEN_FILE)

    def _kept_ports(self, api: int | None) -> dict[str, int]:
        """The same as last time where they are free, so that a bookmark or a waiting client still works."""
        file, last = self._state / PORTS_FILE, {}
        with suppress(FileNotFoundError, ValueError):
            last = json.loads(file.read_text())
        ports = {"api": free_port(api or last.get("api"))}
        if api and ports["api"] != api:
            raise LocalError(f"port {api} is in use or closed to this user. Give --port another.")
        ports |= {name: free_port(last.get(name)) for name in ("nats", "redis", *nats_config.SERVICES)}
        write_private(file, json.dumps(ports, indent=2) + "\n")
        return ports

    def _nats(self, teams: Iterable[str]) -> Part:
        port, folder = self._ports["nats"], private_folder(self._state / "nats")
        options = {"listen": f"{LOOPBACK}:{port}", "jetstream": {"store_dir": str(folder)}}
        users = nats_config.write_authorization(self._credentials, teams).read_text("utf-8")
        write_private(folder / "nats.conf", nats_config.render(options) + users)
        login = f"{nats_config.OPERATOR}:{kept_secret(self._credentials / nats_config.OPERATOR)}"
        write_private(self._state / NATS_URL_FILE, f"nats://{login}@{LOOPBACK}:{port}\n")
        command = [programs.required(programs.NATS), "--config", str(folder / "nats.conf")]
        return Part("nats", command, port, partial(is_listening, port))

    def _redis(self) -> Part:
        port, folder = self._ports["redis"], private_folder(self._state / "redis")
        password = kept_secret(self._credentials / "redis")
        # It is a cache that the gateway fills from the log, so it keeps nothing on disk.
        write_private(
            folder / "redis.conf", f'bind {LOOPBACK}\nport {port}\nsave ""\nrequirepass {password}\n'
        )
        write_private(self._state / REDIS_URL_FILE, f"redis://:{password}@{LOOPBACK}:{port}\n")
        command = [programs.required(programs.REDIS), str(folder / "redis.conf"), "--dir", str(folder)]
        return Part("redis", command, port, partial(is_listening, port))

    def _service(self, name: ServiceName) -> Part:
        health_port = self._ports[name]
        settings: dict[str, object] = {
            "STATE": self._state,
            "NATS_URL": f"nats://{LOOPBACK}:{self._ports['nats']}",
            "NATS_PASSWORD_FILE": self._credentials / name,
            "NATS_CA_FILE": "",
            "NATS_REPLICAS": 1,
            "HEALTH_HOST": LOOPBACK,
            "HEALTH_PORT": health_port,
        }
        if name == "gateway":
            settings |= {
                "HOST": LOOPBACK,
                "PORT": self._ports["api"],
                "TOKEN_FILE": self._state / TOKEN_FILE,
                "REDIS_URL": f"redis://{LOOPBACK}:{self._ports['redis']}",
                "REDIS_PASSWORD_FILE": self._credentials / "redis",
                "CONFIG": self._config or "",
                "NEWEST_RULES": True,
            }
        environment = {f"FABRIC_{key}": str(value) for key, value in settings.items()}
        api_port = self._ports["api"] if name == "gateway" else health_port

        def is_ready() -> bool:
            return is_caught_up(health_port) and is_listening(api_port)

        return Part(name, [service_command(name)], health_port, is_ready, environment)
