"""Whether a job may name a registry, git host, bucket or path."""

import re
from collections.abc import Iterable

from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.storage import is_remote
from fabric_jobs.storage.locations import real_location
from fabric_schemas.config.jobs import Allowed
from fabric_schemas.images import ImageReference

_GIT_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class NotAllowed(Refused):
    """The operator keeps jobs from this place, whether or not it exists."""


def check_image(allowed: Allowed, team: str, image: ImageReference) -> None:
    _check(image.name, _for_team(allowed.registries, team), "registries")


def check_git(allowed: Allowed, team: str, url: str) -> None:
    hosts = _for_team(allowed.git_hosts, team)
    _check(_git_place(url), None if hosts is None else [_git_place(host) for host in hosts], "git hosts")


def check_location(allowed: Allowed, team: str, location: str, store: str) -> None:
    """Blocks, as it follows links."""
    if not is_remote(location) and not location.startswith("/"):
        raise Refused("a relative path means nothing where Fabric runs: give a whole path or a bucket's URL")
    place, store = real_location(location), real_location(store)
    if is_under(place, default_outputs(store, team)):
        return
    # The store holds every team's sources and logs.
    if is_under(place, store):
        raise NotAllowed("it is inside Fabric's own store")
    entries = _for_team(allowed.buckets if is_remote(place) else allowed.paths, team)
    if is_remote(place) and is_under(store, place):
        raise NotAllowed("it contains Fabric's own store: name a folder beside that")
    kind = "buckets" if is_remote(place) else "paths"
    _check(place, None if entries is None else [real_location(entry) for entry in entries], kind)


def default_outputs(store: str, team: str) -> str:
    return f"{store.rstrip('/')}/results/{team}"


def is_under(place: str, entry: str) -> bool:
    """By whole steps: `/data` covers `/data/x`, and not `/database`."""
    return f"{place}/".startswith(f"{entry.rstrip('/')}/")


def _for_team(entries: Iterable[str] | None, team: str) -> list[str] | None:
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


def _check(place: str, entries: list[str] | None, kind: str) -> None:
    if entries is None:
        return
    # A server may resolve these, and so leave the entry that they seem to be under.
    evasive = re.search(r"(^|/)\.\.(/|$)|%2[ef]", place, re.IGNORECASE)
    if evasive or not any(is_under(place, entry) for entry in entries):
        which = f"only these {kind}: {', '.join(entries)}" if entries else f"no {kind}"
        raise NotAllowed(f"the operator allows {which}")
