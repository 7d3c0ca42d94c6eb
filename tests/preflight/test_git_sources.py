"""A git source arrives as a recursive clone would give it, from allowed places only."""

import hashlib
import json
import os
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from tempfile import mkdtemp

import pytest

from fabric_jobs.local.ports import LOOPBACK, free_port
from fabric_jobs.preflight.allowed import NotAllowed, check_git
from fabric_jobs.preflight.archives import Archives
from fabric_jobs.preflight.git_urls import permitted_url
from fabric_jobs.preflight.lookups import Lookups
from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.storage import open_store
from fabric_jobs.storage.preparation import unpack_source
from fabric_jobs.storage.sources import MAX_SOURCE_BYTES
from fabric_schemas.config.jobs import Allowed
from tests.support.http_server import HttpServer
from tests.support.processes import Server, program
from tests.support.repositories import add_submodule, committed, git, git_home, write  # noqa: F401

pytestmark = pytest.mark.usefixtures("git_home")

WEIGHTS = "weights" * 100
WEIGHTS_BYTES = len(WEIGHTS)


async def anywhere(place):
    pass


def only(*hosts):
    async def permit(place):
        check_git(Allowed(git_hosts=hosts), "team", place)

    return permit


@pytest.fixture
def fetch(tmp_path):
    async def fetch(url, **options):
        store, folder = open_store(tmp_path / "store"), Path(mkdtemp(dir=tmp_path))
        with closing(Lookups(60)) as lookups:
            found = await Archives(lookups, store, "team", keep=True).from_git(str(url), "main", **options)
        unpack_source(store, "team", found.source.digest, folder)
        return folder, "\n".join(found.omissions)

    return fetch


@pytest.fixture
def host(tmp_path):
    """Serves the repositories under `served`."""
    port = free_port()
    daemon = Path(git(tmp_path, "--exec-path"), "git-daemon")
    options = [f"--listen={LOOPBACK}", f"--port={port}", "--export-all", f"--base-path={tmp_path}/served"]
    with Server(tmp_path / "served", [daemon, *options], port):
        yield f"{LOOPBACK}:{port}"


@pytest.fixture
def git_lfs(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("git-lfs")).parent), prepend=os.pathsep)


async def test_j11_submodules_arrive_recursively_at_their_commits(fetch, host, tmp_path):
    inner = committed(tmp_path / "served/acme/inner", {"a": "pinned"})
    library = committed(tmp_path / "served/acme/library", {"b": ""})
    add_submodule(library, "deep/inner", inner, f"git://{host}/acme/inner")
    add_submodule(committed(tmp_path / "served/acme/app", {"c": ""}), "lib", library, "../library")
    committed(inner, {"a": "later"})

    folder, omissions = await fetch(f"git://{host}/acme/app", permit=only(f"{host}/acme"))
    assert ((folder / "lib/deep/inner/a").read_text(), omissions) == ("pinned", "")
    assert not list(folder.rglob(".git"))


async def test_a_submodule_that_is_barred_or_gone_is_empty_and_reported(fetch, host, tmp_path):
    other = committed(tmp_path / "served/other/library", {"secret": ""})
    app = committed(tmp_path / "served/acme/app", {"c": ""})
    urls = {"barred": "../../other/library", "gone": "../gone", "path": other, "url": other.as_uri()}
    for path, url in urls.items():
        add_submodule(app, path, other, url)

    folder, omissions = await fetch(f"git://{host}/acme/app", permit=only(f"{host}/acme"))
    assert not list(folder.rglob("secret"))
    assert f"(the operator allows only these git hosts: {host}/acme): barred/;" in omissions
    assert "): gone/;" in omissions
    assert "ssh and git URLs): path/, url/;" in omissions


async def test_a_local_repository_reaches_only_permitted_paths_and_only_in_time(fetch, tmp_path):
    library = committed(tmp_path / "library", {"a": "1"})
    add_submodule(committed(tmp_path / "app", {"c": ""}), "lib", library, "../library")
    assert ((await fetch(tmp_path / "app", permit=anywhere))[0] / "lib/a").read_text() == "1"
    assert "nothing beyond the repository itself is allowed): lib/" in (await fetch(tmp_path / "app"))[1]
    assert "did not arrive" in (await fetch(tmp_path / "app", permit=anywhere, patience_s=0))[1]


async def test_a_submodule_past_the_limits_is_left_out(fetch, tmp_path, monkeypatch):
    monkeypatch.setattr("fabric_jobs.preflight.git_checkout.MAX_SOURCE_BYTES", 500)
    library = committed(tmp_path / "library", {"a": WEIGHTS})
    add_submodule(committed(tmp_path / "app", {"c": ""}), "lib", library, "../library")
    folder, omissions = await fetch(tmp_path / "app", permit=anywhere)
    assert not list((folder / "lib").iterdir())
    assert "would pass its limits): lib/" in omissions


@pytest.mark.parametrize(
    ("by", "named", "url"),
    [
        ("https://host.test/acme/app.git/", "../lib.git", "https://host.test/acme/lib.git"),
        ("git@host.test:acme/app", "../../other/lib", "git@host.test:other/lib"),
        ("ssh://git@host.test:22/acme/app", "./lib", "ssh://git@host.test:22/acme/app/lib"),
        ("file:///code/app", "../lib", "/code/lib"),
        ("/code/app", "file:///code/%2e%2e/lib", "/lib"),
    ],
)
async def test_a_url_is_resolved_before_it_is_judged(by, named, url):
    assert await permitted_url(named, by, anywhere) == url


@pytest.mark.parametrize(
    "named",
    ["../../../x", "/a:b", "file:///x", "x", "ext::true", "-u:x", "ssh://-o/x", "https://host.test/\n"],
)
async def test_a_remote_repository_names_only_remote_places(named):
    with pytest.raises(Refused, match="URL"):
        await permitted_url(named, "https://host.test/acme/app", anywhere)


@pytest.mark.parametrize(
    "url",
    [
        "https://other.test/x://host.test/acme/a",
        "https://other.test#@host.test/acme/a",
        "ssh://other.test%2f@host.test/acme/a",
    ],
)
def test_a_url_that_only_mentions_an_allowed_host_is_not_allowed(url):
    with pytest.raises(NotAllowed):
        check_git(Allowed(git_hosts=("host.test/acme",)), "team", url)


async def test_attributes_apply_and_the_services_own_settings_do_not(fetch, tmp_path):
    attributes = "*.bat eol=crlf\n*.txt text\nkey filter=crypt"
    files = {".gitattributes": attributes, "a.bat": "1\n", "b.txt": "2\n", "key": "", "__pycache__/c": "3"}
    (write(tmp_path / "app", files) / "out").symlink_to("../elsewhere")
    committed(tmp_path / "app", {})
    git(tmp_path, "config", "--global", "core.eol", "crlf")

    folder, omissions = await fetch(tmp_path / "app")
    found = [(folder / name).read_bytes() for name in ("a.bat", "b.txt", "__pycache__/c")]
    assert found == [b"1\r\n", b"2\n", b"3"]
    assert "the git filter crypt, which preflight may lack: key;" in omissions
    assert "lead out of the source: out;" in omissions


class LargeFiles(BaseHTTPRequestHandler):
    """Git LFS's batch API, whose every object is WEIGHTS."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        link = {"download": {"href": f"http://{self.server.content_host}/content?signature=1"}}
        self.answer(json.dumps({"objects": [item | {"actions": link} for item in asked["objects"]]}))

    def do_GET(self):
        self.answer(WEIGHTS)

    def answer(self, text):
        self.server.requests.append(self.path)
        self.send_response_only(200)
        self.send_header("Content-Type", "application/vnd.git-lfs+json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


@contextmanager
def large_files(content_host=None):
    with HttpServer(LargeFiles) as server:
        server.requests = []
        server.content_host = content_host or server.host
        yield server


def with_pointer(folder, config="", size_bytes=WEIGHTS_BYTES):
    sha256 = hashlib.sha256(WEIGHTS.encode()).hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256}\nsize {size_bytes}\n"
    return committed(
        folder, {".gitattributes": "*.bin filter=lfs -text", "a.bin": pointer, ".lfsconfig": config}
    )


@pytest.mark.usefixtures("git_lfs")
async def test_j11_large_files_arrive_from_the_repository_itself(fetch, tmp_path):
    app = committed(tmp_path / "app", {".gitattributes": "*.bin filter=lfs -text"})
    git(app, "lfs", "install")
    committed(app, {"a.bin": WEIGHTS})
    assert git(app, "show", "HEAD:a.bin").startswith("version")

    folder, omissions = await fetch(app)
    assert ((folder / "a.bin").read_text(), omissions) == (WEIGHTS, "")


@pytest.mark.usefixtures("git_lfs")
async def test_large_files_come_only_from_allowed_hosts(fetch, tmp_path):
    with large_files() as content, large_files(content.host) as api:
        app = with_pointer(tmp_path / "app", f"[lfs]\nurl = http://{api.host}/app.git/info/lfs")

        assert "pointers (the operator allows no git hosts): a.bin;" in (await fetch(app, permit=only()))[1]
        assert api.requests == []

        assert f"their content is on {LOOPBACK}" in (await fetch(app, permit=only(f"{api.host}/app")))[1]
        assert content.requests == []

        folder, omissions = await fetch(app, permit=only(api.host, content.host))
        assert ((folder / "a.bin").read_text(), omissions) == (WEIGHTS, "")


@pytest.mark.usefixtures("git_lfs")
async def test_a_server_named_in_an_included_file_is_not_asked(fetch, tmp_path):
    with large_files() as api:
        write(tmp_path / "app", {"more": f"[lfs]\nurl = http://{api.host}"})
        _, omissions = await fetch(with_pointer(tmp_path / "app", "[include]\npath = more"), permit=only())
    assert "only Git LFS pointers" in omissions
    assert api.requests == []


async def test_large_files_past_the_limit_stay_pointers(fetch, tmp_path):
    _, omissions = await fetch(with_pointer(tmp_path / "app", size_bytes=MAX_SOURCE_BYTES))
    assert "only Git LFS pointers (the source would pass its limits): a.bin;" in omissions


async def test_without_git_lfs_the_pointers_are_named(fetch, tmp_path, monkeypatch):
    app = with_pointer(tmp_path / "app")
    monkeypatch.setenv("PATH", git(app, "--exec-path"))
    assert "(git-lfs is not installed where preflight runs): a.bin;" in (await fetch(app))[1]
