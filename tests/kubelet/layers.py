"""The layers of the images, as tar files. They are not compressed, since an emulated CPU inflates slowly."""

import shutil
import sys
import tarfile
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

from tests.kubelet.cache import cached
from tests.kubelet.packages import MULTIARCH, busybox, command_in, run, unpack, with_dependencies

CHECKOUT = Path(__file__).parents[2]
LAYER = "layer.tar"
PASSWD = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
GROUP = "root:x:0:\nnogroup:x:65534:\n"

_PYTHON_PACKAGES = ("python3", "ca-certificates")
_BOTOCORE_SERVICES = ("s3", "sts")


def python():
    return _python() / LAYER


def pip_and_shell():
    return _pip_and_shell(_python()) / LAYER


def helper_dependencies():
    return _helper_dependencies(_python(), _helper_pins()) / LAYER


def busybox_shell():
    return _busybox_shell() / LAYER


def lone_applet(name):
    """One static program. Busybox is only what its file is called."""
    return _lone_applet(name) / LAYER


def fabric_code(folder):
    """The checkout's code as it is now."""
    with _layer(folder) as root:
        for package in (CHECKOUT / "services/fabric_jobs", CHECKOUT / "schemas/fabric_schemas"):
            target = root / _site_packages() / package.name
            shutil.copytree(package, target, ignore=shutil.ignore_patterns("__pycache__"))
        _compile(root)
    return folder / LAYER


def of_files(folder, files):
    """`files` has the text of each by its path. All may be executed."""
    with _layer(folder) as root:
        for path, text in files.items():
            _place(root, path).write_text(text)
            _place(root, path).chmod(0o755)
    return folder / LAYER


@cached
def _python(folder):
    root = folder / "root"
    unpack(with_dependencies(*_PYTHON_PACKAGES), root)
    unused = ("usr/lib/python3.*/test", f"usr/lib/{MULTIARCH}/gconv", "usr/share/perl5", "usr/share/zoneinfo")
    for path in [path for pattern in unused for path in root.glob(pattern)]:
        shutil.rmtree(path)
    authorities = root / "usr/share/ca-certificates"
    bundle = b"".join(path.read_bytes() for path in sorted(authorities.rglob("*.crt")))
    _place(root, "etc/ssl/certs/ca-certificates.crt").write_bytes(bundle)
    shutil.rmtree(authorities)
    # Without this mark pip installs anywhere, as in Docker's own Python images.
    for mark in root.glob("usr/lib/python3.*/EXTERNALLY-MANAGED"):
        mark.unlink()
    _place(root, "usr/local/bin/python").symlink_to("/usr/bin/python3")
    _add_basics(root)
    _compile(root, python_root=root)
    _pack(root, folder / LAYER)


@cached
def _pip_and_shell(folder, _beneath):
    wanted = with_dependencies("python3-pip", "python3-venv", "dash", "bash", "coreutils", "grep", "sed")
    with _layer(folder) as root:
        unpack(wanted - with_dependencies(*_PYTHON_PACKAGES), root)
        _compile(root)


@cached
def _helper_dependencies(folder, _beneath, pins):
    with _layer(folder) as root:
        target = root / _site_packages()
        _uv_pip("install", "--no-deps", "--link-mode=copy", f"--target={target}", *pins)
        for service in target.glob("botocore/data/*/"):
            if service.name not in _BOTOCORE_SERVICES:
                shutil.rmtree(service)
        shutil.copy(busybox(), _place(root, "bin/busybox"))
        _compile(root)


@cached
def _busybox_shell(folder):
    with _layer(folder) as root:
        shutil.copy(busybox(), _place(root, "bin/busybox"))
        for applet in set(run(busybox(), "--list").decode().split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        _add_basics(root)


@cached
def _lone_applet(folder, name):
    with _layer(folder) as root:
        shutil.copy(busybox(), _place(root, f"bin/{name}"))


def _helper_pins():
    """Only the answer is a layer's input, so that pinning something else rebuilds nothing."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    wanted = tuple(project["optional-dependencies"]["helper"])
    return (_resolved(wanted, (CHECKOUT / "constraints.txt").read_text()) / "pins").read_text().split()


@cached
def _resolved(folder, requirements, constraints):
    (folder / "constraints").write_text(constraints)
    options = ["--no-header", "--no-annotate", f"--constraint={folder / 'constraints'}"]
    (folder / "pins").write_bytes(_uv_pip("compile", "-", *options, input="\n".join(requirements).encode()))


def _uv_pip(*arguments, **options):
    guest = [f"--python-version={_python_version()}", "--python-platform=x86_64-manylinux_2_28"]
    uv = [sys.executable, "-m", "uv", "pip"]
    return run(*uv, *arguments, *guest, "--only-binary=:all:", "--system-certs", **options)


def _python_version():
    return (_python() / "root/usr/bin/python3").readlink().name.removeprefix("python")


def _site_packages():
    return f"usr/local/lib/python{_python_version()}/dist-packages"


def _compile(root, python_root=None):
    """By hash, because a layer keeps no times."""
    interpreter = command_in(python_root or _python() / "root", "usr/bin/python3")
    options = ["-q", "--invalidation-mode=unchecked-hash", "-s", root, "-p", "/", "-e", root]
    run(*interpreter, "-I", "-B", "-m", "compileall", *options, root)


def _add_basics(root):
    _place(root, "etc/passwd").write_text(PASSWD)
    _place(root, "etc/group").write_text(GROUP)
    (root / "tmp").mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)


def _place(root, path):
    file = root / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


@contextmanager
def _layer(folder):
    with tempfile.TemporaryDirectory() as root:
        yield Path(root)
        _pack(Path(root), folder / LAYER)


def _pack(root, file):
    def owned_by_root(member):
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        member.mode |= 0o055 if member.mode & 0o100 else 0o044  # whatever the umask was
        return member

    with tarfile.open(file, "w") as archive:
        for entry in sorted(root.iterdir()):
            archive.add(entry, entry.name, filter=owned_by_root)
