"""The tests' own use of testcontainers, against a stand-in for the engine, and the workflow's images."""

import os
import re
from pathlib import Path

import psutil
import pytest
import redis
import yaml

from tests.support import containers
from tests.support.docker_engine import Engine
from tests.support.servers import Redis
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _only_the_tests_engine(monkeypatch, tmp_path):
    from testcontainers.core.config import testcontainers_config

    monkeypatch.setattr(testcontainers_config, "tc_properties", {})
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    for name in ("FABRIC_TEST_CONTAINERS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"):
        monkeypatch.delenv(name, raising=False)
    containers.has_own_engine.cache_clear()
    yield
    containers.has_own_engine.cache_clear()


@pytest.fixture
def engine(monkeypatch, tmp_path):
    with Engine(tmp_path) as running:
        monkeypatch.setenv("DOCKER_HOST", running.url)
        yield running


def test_where_an_engine_answers_a_server_comes_from_its_image(engine, tmp_path):
    with Redis(tmp_path / "redis") as server:
        assert redis.Redis.from_url(server.url).ping()
        [asked] = engine.created
        assert (asked["Image"], asked["User"]) == (Redis.image, f"{os.getuid()}:{os.getgid()}")
        assert asked["HostConfig"]["NetworkMode"] == "host"
        assert f"{server.folder}:{server.folder}:rw" in asked["HostConfig"]["Binds"]

        server.pause()
        wait_until(lambda: psutil.Process(server.pid).status() == psutil.STATUS_STOPPED)
        server.resume()
        server.stop()
        server.start()
        assert server.log().count("Ready to accept connections") == 2
    assert not engine.processes


@pytest.mark.parametrize(
    "info",
    [
        pytest.param({"Name": "docker-desktop"}, id="on another machine"),
        pytest.param({"SecurityOptions": ["name=rootless"]}, id="rootless"),
    ],
)
def test_an_engine_that_has_another_loopback_is_not_used(engine, info):
    engine.info |= info
    assert not containers.are_in_use()


def test_an_engine_can_be_turned_down(engine, monkeypatch):
    monkeypatch.setenv("FABRIC_TEST_CONTAINERS", "never")
    assert not containers.are_in_use()


def test_without_an_engine_the_installed_program_runs_unless_one_is_demanded(monkeypatch, tmp_path):
    with Redis(tmp_path / "redis") as server:
        assert psutil.Process(server.pid).ppid() == os.getpid()
    monkeypatch.setenv("FABRIC_TEST_CONTAINERS", "always")
    with pytest.raises(containers.DockerException):
        server.start()


def test_the_workflow_builds_every_image():
    workflow = yaml.safe_load((ROOT / ".github/workflows/test.yml").read_text())
    stages = (ROOT / "Dockerfile").read_text().split("\nFROM ")[1:]
    images = {re.search(r" AS (\S+)", stage)[1] for stage in stages if "\nUSER " in stage}
    assert set(workflow["jobs"]["images"]["strategy"]["matrix"]["image"]) == images
