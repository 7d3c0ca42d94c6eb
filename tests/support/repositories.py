"""Git repositories for tests, out of reach of the developer's own git settings."""

import os
import subprocess

import pytest


@pytest.fixture
def git_home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    write(home, {".gitconfig": "[user]\nname = test\nemail = test@example.com\n[protocol]\nallow = always\n"})
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_CONFIG"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return home


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, newline="")
    return folder


def git(folder, *arguments):
    done = subprocess.run(["git", *map(str, arguments)], cwd=folder, capture_output=True, check=True)
    return os.fsdecode(done.stdout).removesuffix("\n")


def committed(folder, files):
    """A repository whose newest commit holds all that is in the folder, ignored or not."""
    git(write(folder, files), "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "--quiet", "--allow-empty", "--message", "files")
    return folder


def add_submodule(folder, path, origin, url):
    """Commit a submodule at `origin`'s newest commit, without cloning it."""
    (folder / path).mkdir(parents=True)
    git(folder, "config", "--file", ".gitmodules", f"submodule.{path}.path", path)
    git(folder, "config", "--file", ".gitmodules", f"submodule.{path}.url", url)
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{git(origin, 'rev-parse', 'HEAD')},{path}")
    git(folder, "add", ".gitmodules")
    git(folder, "commit", "--quiet", "--message", "submodule")
