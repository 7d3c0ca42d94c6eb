import json
from typing import NamedTuple

import httpx
import pytest
import yaml

from fabric_jobs.cli.main import main
from fabric_jobs.client import Client
from fabric_schemas.api.access import token_digest
from tests.gateway.fleet import CONFIG, PEOPLE, token_of
from tests.support.system import System
from tests.support.waiting import wait_until


@pytest.fixture(scope="package")
def live(tmp_path_factory):
    """Every service that a fixed fleet needs, with two gateways that move ended jobs to the store early."""
    folder = tmp_path_factory.mktemp("gateway")
    tokens = [
        {"name": name, "digest": token_digest(token_of(name)), **grant} for name, grant in PEOPLE.items()
    ]
    (folder / "access.yaml").write_text(yaml.safe_dump({"tokens": tokens}))
    env = {"gateway": {"FABRIC_ACCESS_FILE": folder / "access.yaml", "FABRIC_VOLUME_JOBS": 3}}
    services = ("gateway", "preflight", "admission", "placement", "executor", "publisher")
    with System(folder, CONFIG, env=env, services=services, replicas={"gateway": 2}) as system:
        wait_until(lambda: _can_run(system), "the fleet")
        yield system


def _can_run(system):
    with httpx.Client(headers={"Authorization": f"Bearer {system.token}"}, trust_env=False) as http:
        return (
            http.post(f"{system.url}/v1/checks", json={"team": "vision", "command": "true"}).json().get("ok")
        )


@pytest.fixture
def system(live):
    """The live system, with no job left over for the next test."""
    yield live
    for job in list(live.client.all_jobs(phase="live")):
        live.client.cancel(job.id)
    wait_until(lambda: not live.client.jobs(phase="live").items, "every job to end")


@pytest.fixture
def http(system):
    headers = {"Authorization": f"Bearer {system.token}"}
    with httpx.Client(base_url=system.url, headers=headers, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def second(system):
    """The operator's client on the other gateway."""
    with Client(system.part("gateway", 1).url, system.token) as client:
        yield client


class Printed(NamedTuple):
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


@pytest.fixture
def fabctl(system, capsys, monkeypatch, tmp_path):
    """The command in this process, which saves starting Python, in an empty folder."""
    monkeypatch.setenv("FABRIC_STATE", str(system.folder))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, expect=0):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = Printed(*capsys.readouterr())
        assert stopped.value.code == expect, printed
        return printed

    return run
