"""Private images and repositories: whose login is used, and for whom."""

import base64
import json
import os
import re
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from fabric_jobs.local.ports import LOOPBACK
from fabric_jobs.preflight import service
from fabric_jobs.preflight.logins.docker_config import DockerConfig
from fabric_jobs.preflight.logins.teams import PullSecrets, TeamLogins
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.preflight.registry import Registries
from fabric_schemas.config import Config
from fabric_schemas.images import ImageReference
from tests.preflight.rig import running_rig
from tests.support.http_server import HttpServer
from tests.support.kube_nodes import SERVICE_ACCOUNTS, prepare_namespace
from tests.support.kube_pods import SECRETS
from tests.support.oci import TokenService, push_image
from tests.support.repositories import add_submodule, committed, git, git_home, write  # noqa: F401
from tests.support.servers import Registry

RIGHT, WRONG = {"username": "fabric", "password": "example"}, {"username": "fabric", "password": "stale"}


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """The reference of an image of eight platforms that needs a login."""
    folder = tmp_path_factory.mktemp("private")
    platforms = [f"linux/arch{number}" for number in range(7)] + ["linux/amd64"]
    with TokenService(folder) as tokens, Registry(folder, tokens.registry_config) as registry:
        push_image(registry, "acme/train:v1", platforms, token=tokens.token("acme/train", ["pull", "push"]))
        yield ImageReference.parse(f"{registry.host}/acme/train:v1")


def secrets(image, *logins):
    return PullSecrets(tuple(DockerConfig(auths={image.registry: each}) for each in logins))


def executable(folder, name, text, monkeypatch):
    write(folder / "bin", {name: f"#!/bin/sh\n{text}\n"})
    (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("address", "image", "matches"),
    [
        ("https://index.docker.io/v1/", "ubuntu", True),
        ("docker.io", "acme/train", True),
        ("GHCR.io", "ghcr.io/acme/train", True),
        ("https://ghcr.io/v2/acme", "ghcr.io/acme/train", True),
        ("ghcr.io/other", "ghcr.io/acme/train", False),
        ("*.pkg.dev", "us-docker.pkg.dev/acme/train", True),
        ("*.dev", "us-docker.pkg.dev/acme/train", False),
        ("registry.example", "registry.example:5000/train", False),
        ("registry.*", "registry.example:5000/train", False),
        ("ghcr.io", "ghcr.io.example/train", False),
    ],
)
def test_an_entry_matches_as_it_does_for_the_kubelet(address, image, matches):
    assert bool(DockerConfig(auths={address: RIGHT}).logins_for(ImageReference.parse(image))) is matches


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "document", [{"auths": {"ghcr.io": RIGHT}}, {"ghcr.io": {"auth": TokenService.login}}]
)
def test_a_config_is_read_in_either_form_however_it_was_saved(document, encoding):
    config = DockerConfig.read(json.dumps(document, indent=1).replace("\n", "\r\n").encode(encoding))
    [login] = config.logins_for(ImageReference.parse("ghcr.io/a"))
    assert login.basic == f"Basic {TokenService.login}"


async def test_manifests_are_fetched_once_and_shown_only_to_a_login_that_the_registry_accepts(private):
    asked = []

    async def note(request):
        if "/manifests/" in request.url.path and "authorization" in request.headers:
            asked.append(request.method)

    async with httpx.AsyncClient(event_hooks={"request": [note]}) as http:
        registries = Registries(http)
        image = await registries.resolve(private, secrets(private, RIGHT))
        by_digest = ImageReference.parse(f"{private.name}@{image.digest}")
        asked.clear()
        for reference in (private, by_digest):
            assert await registries.resolve(reference, secrets(private, RIGHT)) == image
        assert (len(image.variants), asked) == (8, ["HEAD", "HEAD"])

        for reference in (private, by_digest):
            for others in (secrets(private), secrets(private, WRONG)):
                with pytest.raises(Refused, match="denies access"):
                    await registries.resolve(reference, others)
        assert await registries.resolve(private, secrets(private, WRONG, RIGHT)) == image


async def test_only_the_operators_file_may_name_a_credential_helper(private, tmp_path, monkeypatch):
    answer = json.dumps({"Username": "fabric", "Secret": "example"})
    executable(tmp_path, "docker-credential-cloud", f"cat > {tmp_path}/asked; echo '{answer}'", monkeypatch)
    config = json.dumps({"credHelpers": {private.registry: "cloud"}})
    file = write(tmp_path, {"config.json": config}) / "config.json"

    async with httpx.AsyncClient() as http:
        with pytest.raises(Refused, match="denies access"):
            await Registries(http).resolve(private, PullSecrets((DockerConfig.read(config.encode()),)))
        assert not (tmp_path / "asked").exists()

        assert await Registries(http, file).resolve(private)
        assert (tmp_path / "asked").read_text() == private.registry

        file.write_text(config.replace("cloud", "absent"))
        with pytest.raises(Unavailable, match="docker-credential-absent not installed"):
            await Registries(http, file).resolve(private)


async def test_an_identity_token_is_traded_for_an_access_token(private, tmp_path):
    config = {"auths": {private.registry: {"identitytoken": TokenService.refresh_token}}}
    file = write(tmp_path, {"config.json": json.dumps(config)}) / "config.json"
    async with httpx.AsyncClient() as http:
        assert await Registries(http, file).resolve(private)


class GitHost(BaseHTTPRequestHandler):
    """git's own HTTP server, behind a password for each owner."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        owner = path.split("/")[1]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get_all("Authorization") != [
            f"Basic {base64.b64encode(f'{owner}:p@ss'.encode()).decode()}"
        ]:
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        request = {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
        request |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_HTTP_EXPORT_ALL": "1"}
        env = os.environ | request | {"GIT_PROJECT_ROOT": str(self.server.root)}
        self.wfile.write(
            b"HTTP/1.0 200 OK\r\n" + subprocess.check_output(["git", "http-backend"], input=body, env=env)
        )

    do_POST = do_GET  # noqa: N815


@contextmanager
def git_host(root):
    with HttpServer(GitHost) as server:
        server.root = root
        yield server.host


@pytest.fixture
async def rig(nats_server, tmp_path, git_home):  # noqa: F811
    (tmp_path / "logins").mkdir()
    settings = service.Settings(
        nats_url=nats_server.url, state=tmp_path / "state", logins=tmp_path / "logins"
    )
    async with running_rig(settings) as rig:
        yield rig


async def test_a_teams_image_is_closed_to_the_next_team(rig, private):
    write(rig.settings.logins, {"vision/config.json": json.dumps({"auths": {private.registry: RIGHT}})})
    write(rig.settings.logins, {"speech/config.json": "hunter2"})
    fixed = (await rig.accepted(image=f"{private.name}:v1")).spec.image

    for image in (f"{private.name}:v1", fixed):
        [problem] = await rig.rejected(team="speech", image=image)
        assert re.search("denies access.*speech/config.json is not a Docker config.json$", problem.message)


async def test_a_teams_repositories_are_closed_to_the_next_team(rig, tmp_path, git_home):  # noqa: F811
    git(tmp_path, "config", "--global", "credential.helper", "store")
    library = committed(tmp_path / "served/other/library", {"library.py": ""})
    model = committed(tmp_path / "served/acme/model", {"train.py": ""})
    with git_host(tmp_path / "served") as host:
        add_submodule(model, "library", library, f"http://{host}/other/library")
        lines = f"\ufeffhttp://other:p%40ss@{host}/other/\r\n\r\nhttp://acme:p%40ss@{host}\r\n"
        write(rig.settings.logins, {"vision/git-credentials": lines})
        source = {"git": f"http://{host}/acme/model"}

        answer = await rig.check(source=source)
        assert answer.spec.source.commit == git(model, "rev-parse", "HEAD")
        assert not any("submodule" in note for note in answer.notes)

        [problem] = await rig.rejected(team="speech", source=source)
        assert "it wants a login" in problem.message
        assert not (git_home / ".git-credentials").exists()

        write(rig.settings.logins, {"speech/git-credentials": "hunter2"})
        [problem] = await rig.rejected(team="speech", source=source)
        assert problem.message.endswith(
            "line 1 of the team's git-credentials is not https://USER:PASSWORD@HOST"
        )


async def test_a_teams_ssh_key_serves_only_that_team_and_is_not_left_behind(rig, tmp_path, monkeypatch):
    model = committed(tmp_path / "model", {"train.py": ""})
    has_key = '[ "$1" = -i ] && [ "$(cat "$2")" = "$(printf "one\\ntwo")" ] && [ "$(stat -c %a "$2")" = 600 ]'
    script = f'{has_key} || {{ echo "Permission denied" >&2; exit 255; }}\nexec git upload-pack {model}'
    executable(tmp_path, "ssh", script, monkeypatch)
    write(rig.settings.logins, {"vision/ssh-privatekey": "one\r\ntwo", "vision/known_hosts": "host key"})
    source = {"git": f"ssh://git@{LOOPBACK}/model"}

    assert (await rig.accepted(source=source)).spec.source.commit == git(model, "rev-parse", "HEAD")
    [problem] = await rig.rejected(team="speech", source=source)
    assert "Permission denied" in problem.message
    assert not list(rig.settings.state.glob("ssh-*"))


async def test_in_a_cluster_a_team_has_the_secrets_of_its_namespace_and_its_pods_account(kube):
    namespace = await prepare_namespace(kube)
    settings = {
        "namespaces": {"vision": namespace},
        "teams": {"vision": {"pod": {"service_account": "trainer"}}},
    }
    config = Config.model_validate({"teams": {"vision": {}, "speech": {}}, "kubernetes": settings})
    named = [{"name": name} for name in ("legacy", "absent")]
    account = {"metadata": {"name": "trainer", "namespace": namespace}, "imagePullSecrets": named}
    await kube.create(SERVICE_ACCOUNTS, account)
    for name, data in {
        "legacy": {".dockercfg": json.dumps({"ghcr.io": RIGHT})},
        "unnamed": {".dockercfg": json.dumps({"quay.io": RIGHT})},
        "fabric-git": {"git-credentials": "line"},
    }.items():
        await kube.create(SECRETS, {"metadata": {"name": name, "namespace": namespace}, "stringData": data})
    logins = TeamLogins(cluster=kube)

    assert await logins.pull_secrets(config, "vision") == PullSecrets(
        (DockerConfig(auths={"ghcr.io": RIGHT}),),
        (f"pull secret {namespace}/absent is missing, or closed to preflight",),
    )
    assert await logins.git_secret(config, "vision") == {"git-credentials": b"line"}
    assert (await logins.pull_secrets(config, "speech"), await logins.git_secret(config, "speech")) == (
        PullSecrets(),
        {},
    )
