"""The places that a repository names for its submodules and large files."""

import os
import re
from collections.abc import Awaitable, Callable
from urllib.parse import unquote

from fabric_jobs.preflight.outcomes import Refused

Permit = Callable[[str], Awaitable[None]]
"""Given a remote URL, or a whole path that starts with `/`, it raises `Refused` unless a job may name it."""

_URL = re.compile(r"((?:https?|git|ssh)://(?:[^/@\s]+@)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])(?::\d+)?)(/.*|)")
_SCP_LIKE = re.compile(r"((?:\w[\w.-]*@)?\w[\w.-]*:)(?!:|//)(.*)")


async def permit_nothing(place: str) -> None:
    raise Refused("nothing beyond the repository itself is allowed")


async def permitted_url(named: str, by: str, permit: Permit) -> str:
    """The place that the repository at `by` means by `named`, once it is known to be allowed."""
    url = _joined(by, named) if named.startswith(("./", "../")) else named
    if not url.isprintable():
        raise Refused("its URL holds a control character")
    if not _remote(url):
        if not by.startswith(("/", "file://")):
            raise Refused("a remote repository may name only https, http, ssh and git URLs")
        url = local_path(url)
        if not url.startswith("/") or not url.isprintable():
            raise Refused("its URL is not a whole path, nor https, http, ssh or git")
    await permit(url)
    return url


def host_of(url: str) -> str:
    """Its scheme, user and host. A path has none."""
    remote = _remote(url)
    return remote[1] if remote else ""


def server_of(url: str) -> str:
    """Its host alone, whoever logs in and by whichever protocol."""
    return host_of(url).rpartition("/")[2].rpartition("@")[2].removesuffix(":").lower()


def _remote(url: str) -> re.Match[str] | None:
    return _URL.fullmatch(url) or _SCP_LIKE.fullmatch(url)


def local_path(url: str) -> str:
    """As git reads it."""
    return os.path.normpath(unquote(url.removeprefix("file://")) if url.startswith("file://") else url)


def _joined(base: str, relative: str) -> str:
    """As git joins them: the repository counts as a folder."""
    remote = _remote(base)
    if not remote:
        return f"{local_path(base)}/{relative}"
    host, path = remote.groups()
    joined = os.path.normpath(f"./{path}/{relative}")
    if joined.split("/")[0] == "..":
        raise Refused("its relative URL leads out of the host")
    return f"{host}/{joined}" if path.startswith("/") or not host.endswith(":") else host + joined
