"""Lets a job on this machine find its programs as the caller does."""

import os
import site
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from fabric_jobs.client.discovery import Address

# These go into the log, so they are only ever paths.
_VARIABLES = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "CUDA_HOME", "PYENV_VERSION")


def with_shell(job: Mapping[str, Any], address: Address) -> Mapping[str, Any]:
    """The job, with this process's search paths if Fabric may be on this machine."""
    host = socket.gethostname()
    may_be_here = httpx.URL(address.url).host in ("127.0.0.1", "::1", "localhost", host.lower())
    if not may_be_here or not isinstance(job, Mapping) or "shell" in job:
        return job
    env = {name: os.environ[name] for name in _VARIABLES if os.environ.get(name)}
    # A run has a HOME of its own, which would hide what `pip install --user` has installed.
    if Path(site.getuserbase(), "lib").is_dir():
        env["PYTHONUSERBASE"] = site.getuserbase()
    return {**job, "shell": {"host": host, "env": env}}
