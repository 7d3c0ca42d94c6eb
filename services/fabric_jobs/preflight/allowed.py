"""Whether a job may name a registry or a git host."""

import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address

from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.storage.locations import is_under
from fabric_schemas.config.jobs import Allowed
from fabric_schemas.images import ImageReference

_GIT_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class NotAllowed(Refused):
    """The operator keeps jobs from this place, whether or not it exists."""


def check_image(allowed: Allowed, team: str, image: ImageReference) -> None:
    check_listed(image.name, for_team(allowed.registries, team), "registries")


def check_git(allowed: Allowed, team: str, url: str) -> None:
    hosts = for_team(allowed.git_hosts, team)
    check_listed(
        _git_place(url), None if hosts is None else [_git_place(host) for host in hosts], "git hosts"
    )


def check_not_this_machine(url: str) -> None:
    """Over ssh a repository is any path that preflight's own key can read."""
    host = re.sub(r":\d*$", "", _git_place(url).partition("/")[0]).strip("[].")
    if not url.startswith(("http://", "https://", "git://")) and _is_this_machine(host):
        raise NotAllowed("only an operator may name a repository on Fabric's own machine")


def _is_this_machine(host: str) -> bool:
    with suppress(OSError, UnicodeError):  # a name, which is not looked up
        address = ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
        address = getattr(address, "ipv4_mapped", None) or address
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost" or host == socket.gethostname().lower()


def for_team(entries: Iterable[str] | None, team: str) -> list[str] | None:
    return None if entries is None else [entry.replace("{team}", team) for entry in entries]


def _git_place(url: str) -> str:
    """`host/path`, whichever protocol reaches it."""
    scheme = _GIT_SCHEME.match(url)
    rest = url[scheme.end() :] if scheme else url
    if not scheme and "@" in rest:
        rest = rest.replace(":", "/", 1)
    authority, _, path = rest.partition("/")
    user, _, host = authority.rpartition("@")
    # After one of these, git may find the host in what looks like a user's name.
    if re.search(r"[#?\\]" if url.lower().startswith(("http://", "https://")) else r"[%\[]", user):
        return ""
    return f"{host.lower()}/{path}".rstrip("/").removesuffix(".git")


def check_listed(place: str, entries: list[str] | None, kind: str) -> None:
    if entries is None:
        return
    # A server may resolve these, and so leave the entry that they seem to be under.
    evasive = re.search(r"(^|/)\.\.(/|$)|%2[ef]", place, re.IGNORECASE)
    if evasive or not any(is_under(place, entry) for entry in entries):
        which = f"only these {kind}: {', '.join(entries)}" if entries else f"no {kind}"
        raise NotAllowed(f"the operator allows {which}")
