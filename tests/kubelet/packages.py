"""Debian's and conda-forge's packages, unpacked into folders. That needs no root and installs nothing."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

from fabric_jobs.local.programs import Program, install
from tests.kubelet.cache import cache_folder, cached
from tests.support.processes import program

MULTIARCH = "x86_64-linux-gnu"
CONDA_PROGRAMS = (Program("kubelet", conda="kubernetes-node=1.34"), Program("coredns", conda="coredns"))
_NEVER_READ = ("doc", "info", "lintian", "locale", "man")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False, **options)
    assert not done.returncode, f"{command} failed:\n{(done.stdout + done.stderr)[-3000:].decode()}"
    return done.stdout


def conda_programs():
    """They are for the guest, and nothing runs them on the host."""
    install(CONDA_PROGRAMS, report=print)
    return [Path(program(each.name)).resolve() for each in CONDA_PROGRAMS]


def with_dependencies(*packages):
    """The names of all that a machine with nothing on it would need."""
    plan = _apt("install", "--simulate", "--no-install-recommends", *packages).decode()
    return {line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")}


def unpack(packages, root):
    with tempfile.TemporaryDirectory() as downloads:
        _apt("download", *sorted(packages), cwd=downloads)
        for archive in sorted(Path(downloads).glob("*.deb")):
            run("dpkg-deb", "--extract", archive, root)
    for name in _NEVER_READ:
        shutil.rmtree(root / "usr/share" / name, ignore_errors=True)


def command_in(root, path):
    """How to run an unpacked program on the host, with the libraries that were unpacked beside it."""
    libraries = [root / "lib" / MULTIARCH, root / "usr/lib" / MULTIARCH]
    return [
        libraries[0] / "ld-linux-x86-64.so.2",
        "--library-path",
        ":".join(map(str, libraries)),
        root / path,
    ]


@cached
def host_tools(folder):
    unpack(with_dependencies("qemu-system-x86", "e2fsprogs", "busybox-static"), folder)


def busybox():
    return host_tools() / "bin/busybox"


def _apt(*arguments, **options):
    return run(*_updated_apt(), *arguments, **options)


@functools.cache
def _updated_apt():
    assert shutil.which("apt-get"), "the guest is made of Debian's packages, so this needs Debian on x86-64"
    state = cache_folder() / "apt"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-q", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    return apt
