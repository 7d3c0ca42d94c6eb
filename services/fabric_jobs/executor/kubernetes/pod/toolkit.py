"""Copies into a volume all that the launcher needs to run in any image: busybox, and a Python of its own.

That Python is this one, cut down to the modules that the launcher imports. It comes with its own loader and
libraries, so the job's image needs no shell, no libc and no Python.
"""

import encodings.utf_8  # noqa: F401
import os
import re
import shutil
import subprocess
import sys
import traceback  # noqa: F401
from collections.abc import Iterator
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path

import psutil

from fabric_jobs.executor.kubernetes.pod import knocker, launcher  # noqa: F401
from fabric_jobs.executor.process.invocation import VIRTUALENV_SCRIPT


def install(toolkit: Path, busybox: Path) -> None:
    modules, libraries = toolkit / "modules", toolkit / "lib"
    interpreter, extensions = Path(sys.executable).resolve(), []
    for name, source in _imported():
        package = modules.joinpath(*name.split(".")[: None if source.stem == "__init__" else -1])
        _copy(source, package / source.name)
        if source.suffix != ".py":
            extensions.append(source)
        elif (bytecode := Path(cache_from_source(str(source)))).exists():
            _copy(bytecode, package / "__pycache__" / bytecode.name)
    _copy(VIRTUALENV_SCRIPT, modules / "fabric_jobs/executor/process" / VIRTUALENV_SCRIPT.name)

    loader = next(
        Path(each.path) for each in psutil.Process().memory_maps() if re.search(r"/ld-[^/]+$", each.path)
    )
    for binary in (interpreter, *extensions):
        # A module's missing symbols are the interpreter's, and make some loaders exit with an error.
        listing = subprocess.run([loader, "--list", binary], capture_output=True, text=True, check=False)
        for name, path in re.findall(r"^\s*([^/\s]+) => (/\S+)", listing.stdout, re.MULTILINE):
            _copy(Path(path), libraries / name)
    # Not named python, or a job's `pkill python` would end its own supervisor.
    for source, name in ((loader, "loader"), (interpreter, "interpreter"), (busybox, "busybox")):
        _copy(source, toolkit / "bin" / name)


def _imported() -> Iterator[tuple[str, Path]]:
    for module in list(sys.modules.values()):
        spec = getattr(module, "__spec__", None)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader | ExtensionFileLoader):
            yield spec.name, Path(spec.origin)


def _copy(source: Path, target: Path) -> None:
    """With its time, by which bytecode is known to be fresh."""
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)
        os.utime(target, ns=(source.stat().st_mtime_ns,) * 2)


if __name__ == "__main__":
    install(*map(Path, sys.argv[1:]))
