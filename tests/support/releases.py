"""Other releases of Fabric, run from their source on this environment's dependencies.

system.part("executor").use(released(FIRST_RELEASE))
system.part("admission").use(changed_copy(folder, {"fabric_jobs/state/jobs.py": [("old", "new")]}))
system.part("executor").use(THIS_RELEASE)
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fabric_jobs.local.parts import service_command

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {"fabric_jobs": "services", "fabric_schemas": "schemas"}
FIRST_RELEASE = "268231d"
"""0.1.0"""


@dataclass(frozen=True)
class Release:
    """A source tree. PYTHONPATH comes before the installed packages, so the tree's own are imported."""

    name: str
    root: Path

    @property
    def python_path(self):
        return os.pathsep.join(str(self.root / folder) for folder in PACKAGES.values())

    def command(self, service):
        if self.root == ROOT:
            return [service_command(service)]
        scripts = tomllib.loads((self.root / "pyproject.toml").read_text())["project"]["scripts"]
        module, function = scripts[f"fabric-{service}"].split(":")
        return [sys.executable, "-P", "-c", f"from {module} import {function}; {function}()"]

    def python(self, code, *arguments):
        """Run code that imports this release, and return what it prints."""
        command = [sys.executable, "-P", "-c", code, *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": self.python_path}
        return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


THIS_RELEASE = Release("this release", ROOT)


def changed_copy(folder, changes):
    """This source, with `{path: [(old, new), ...]}` applied. Every occurrence of `old` is replaced.

    A path starts at the repository's root or at a package's name.
    """
    folder = Path(folder).resolve()
    for package, parent in PACKAGES.items():
        # Compiled files come along to save time. Python sees by a file's time that it was changed.
        shutil.copytree(ROOT / parent / package, folder / parent / package)
    shutil.copy(ROOT / "pyproject.toml", folder)
    for path, replacements in changes.items():
        file = folder / PACKAGES.get(Path(path).parts[0], "") / path
        assert file.is_relative_to(folder), f"{path} is outside the copy: give a relative path"
        text = file.read_text()
        for old, new in replacements:
            assert old in text, f"{path} does not contain {old!r}: bring the change up to date"
            text = text.replace(old, new)
        file.write_text(text)
    return Release(f"the copy in {folder.name}", folder)


def released(commit):
    """The source of a commit, exported once into `.tools/releases/`."""
    found = _git("rev-parse", "--verify", "--quiet", f"{commit}^{{commit}}", check=False)
    assert found, f"this clone does not have commit {commit}: run `git fetch --unshallow`"
    folder = ROOT / ".tools" / "releases" / found.decode().strip()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            export = Path(scratch, "export")
            export.mkdir()
            archive = _git("archive", commit, "pyproject.toml", *PACKAGES.values())
            subprocess.run(["tar", "-x", "-C", export], input=archive, check=True)
            compileall.compile_dir(export, quiet=1)
            # Another test process may have been quicker.
            with suppress(OSError):
                export.rename(folder)
    return Release(commit, folder)


def _git(*arguments, check=True):
    return subprocess.run(["git", "-C", ROOT, *arguments], stdout=subprocess.PIPE, check=check).stdout
