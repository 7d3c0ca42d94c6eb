"""Replaces a checkout's Git LFS pointers with their content."""

import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from fabric_jobs.preflight.git import GitRefused, committed_settings, run_git
from fabric_jobs.preflight.git_urls import Permit, permitted_url
from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.storage.lfs_pointers import Pointer

# A server answers with links to the content, often on another host. git-lfs is told to rewrite every link
# to this scheme, which it cannot follow, unless the link's host has been permitted.
_BARRED = "barred::"
_BARRED_LINK = re.compile(rf'"{_BARRED}(https?://[^"\s]+)"')
_MAX_HOSTS = 4


async def fetch_content(url: str, checkout: Path, permit: Permit) -> None:
    """Download what the commit's pointers stand for. Some may have arrived even if this raises."""
    if not shutil.which("git-lfs"):
        raise Refused("git-lfs is not installed where preflight runs")
    named = await committed_settings(checkout, ".lfsconfig")
    settings = [f"remote.origin.url={url}"]
    if server := named.get("lfs.url") or named.get("remote.origin.lfsurl"):
        # An allow list names the repository, and not the service beneath it.
        repository, service, _ = server.partition("/info/lfs")
        url = await permitted_url(repository, url, permit)
        settings.append(f"lfs.url={url}{service}")
    await _fetch(checkout, settings, _origin(url), permit)


def fill_pointers(checkout: Path, pointers: dict[Path, Pointer]) -> None:
    """Put in place whatever has arrived."""
    for path, (sha256, size_bytes) in pointers.items():
        content = checkout / ".git/lfs/objects" / sha256[:2] / sha256[2:4] / sha256
        if content.is_file() and content.stat().st_size == size_bytes:
            shutil.copyfile(content, path)


async def _fetch(checkout: Path, settings: list[str], origin: str | None, permit: Permit) -> None:
    # In a work tree of its own, git-lfs reads this empty .lfsconfig and not the repository's.
    aside = checkout / ".git/lfs-work"
    aside.mkdir()
    (aside / ".lfsconfig").touch()
    settings = [
        *settings,
        "lfs.storage=lfs",
        "lfs.transfer.maxretries=1",
        "lfs.transfer.enablehrefrewrite=true",
        *(f"url.{_BARRED}{scheme}.insteadOf={scheme}" for scheme in ("http:", "https:")),
    ]
    place = ("-C", str(aside), f"--git-dir={checkout / '.git'}", f"--work-tree={aside}")
    for _ in range(_MAX_HOSTS):
        if origin:
            settings.append(f"url.{origin}.insteadOf={origin}")
        try:
            options = (word for setting in settings for word in ("-c", setting))
            await run_git(*place, *options, "lfs", "fetch", "origin", "HEAD")
            return
        except GitRefused as error:
            link = _BARRED_LINK.search(error.stderr)
            if link is None:
                raise
        parts = urlsplit(link[1])
        origin = _origin(link[1])
        try:
            await permit(f"{origin}{parts.path.lstrip('/').partition('.git/')[0]}")
        except Refused as error:
            raise Refused(f"their content is on {parts.hostname}, and {error}") from error
    raise Refused(f"their content is spread over more than {_MAX_HOSTS} hosts")


def _origin(url: str) -> str | None:
    found = re.match(r"https?://[^/?#]+", url)
    return f"{found[0]}/" if found else None
