"""What a local run inherits: from the executor, and from the shell that submitted it."""

import os
import shutil
import socket
import sys
from functools import lru_cache
from pathlib import Path

from fabric_schemas.spec import JobSpec

# Nothing else is inherited, so a run never sees a service's credentials.
INHERITED = (
    "PATH",
    "LANG",
    "LC_ALL",
    "TZ",
    "USER",
    "LOGNAME",
    "LD_LIBRARY_PATH",
    "CUDA_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
)


class Inheritance:
    def __init__(self, also: str, shims: Path) -> None:
        names = (*INHERITED, *map(str.strip, also.split(",")))
        self._variables = {"USER": "fabric"} | {
            name: os.environ[name] for name in names if name in os.environ
        }
        self._variables["PATH"] = os.pathsep.join(
            folder for folder in os.get_exec_path() if not _is_fabrics(folder)
        )
        self._shims = shims
        shims.mkdir(exist_ok=True)
        (shims / "python").write_text('#!/bin/sh\nexec python3 "$@"\n')
        (shims / "python").chmod(0o755)

    def of(self, spec: JobSpec) -> dict[str, str]:
        is_from_here = spec.shell and spec.shell.host == socket.gethostname()
        variables = self._variables | dict(spec.shell.env if spec.shell and is_from_here else ())
        if not _has_python(variables["PATH"]):
            variables["PATH"] += f"{os.pathsep}{self._shims}"
        return variables


@lru_cache(maxsize=64)
def _has_python(path: str) -> bool:
    return shutil.which("python", path=path) is not None


def _is_fabrics(folder: str) -> bool:
    """Whether it is the virtual environment that Fabric is installed in, where a job's pip would do harm."""
    return sys.prefix != sys.base_prefix and Path(folder).resolve() == Path(sys.prefix, "bin").resolve()
