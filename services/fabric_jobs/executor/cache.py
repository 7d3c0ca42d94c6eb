"""Keeps a team's cache within its size and its idle age, by removing what has gone unused the longest."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from fabric_jobs.executor.process.home import CACHED, IN_USE
from fabric_jobs.executor.process.usage import files_under
from fabric_jobs.storage.folder import remove_tree

TRIM_EVERY_S = 30
"""While a run of the team lasts."""
TRIMMING_SHARE = 0.02
"""Of the time: a cache with a million files is measured less often."""
HEADROOM_IN_USE = 2
"""A run may be reading anything, so a cache that is in use is left alone up to this many times its size."""
OF_ANOTHER_USER = ".user-"
"""Before a user's id: a cache within the cache, for pods that could not write to the usual user's files."""

# Each model and data set stands alone. Any other folder may have an index, and so goes whole.
_COLLECTIONS = ("models", "datasets")
_DISCARDED = ".discarded-"


class Item(NamedTuple):
    used_s: float
    size_bytes: int
    path: Path


def trim(cache: Path, limit_bytes: int) -> None:
    if not cache.is_dir():
        return
    items = sorted(map(_measured, _items(cache)))
    total_bytes = sum(item.size_bytes for item in items)
    with _locked(cache) as is_unused:
        if not is_unused and total_bytes <= HEADROOM_IN_USE * limit_bytes:
            return
        # One that could never fit goes first, or it would take all the others with it.
        for item in sorted(items, key=lambda item: item.size_bytes <= limit_bytes):
            if total_bytes <= limit_bytes:
                break
            total_bytes -= item.size_bytes
            _discard(cache, item.path)
    _remove_discarded(cache)


def idle_items(cache: Path, idle_ms: int) -> list[Item]:
    """Those that have gone unused for that long. There are none while a run uses the cache."""
    with _locked(cache) as is_unused:
        if not is_unused:
            return []
    return sorted(
        item for item in map(_measured, _items(cache)) if 0 < item.used_s < time.time() - idle_ms / 1000
    )


def discard_unless_in_use(cache: Path, items: list[Item]) -> list[Item]:
    """Gives those that went."""
    with _locked(cache) as is_unused:
        gone = [item for item in items if is_unused and _discard(cache, item.path)]
    _remove_discarded(cache)
    return gone


@contextmanager
def _locked(cache: Path) -> Iterator[bool]:
    """Keep new runs waiting, if no run uses the cache, and say whether that is so."""
    with (cache / IN_USE).open("a") as lock:
        is_unused = False
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_unused = True
        yield is_unused


def _remove_discarded(cache: Path) -> None:
    for discarded in cache.glob(f"{_DISCARDED}*"):
        remove_tree(discarded)


def _items(cache: Path) -> Iterator[Path]:
    for path in cache.iterdir():
        if path.name in _COLLECTIONS and path.is_dir() and not path.is_symlink():
            yield from path.iterdir()
        elif not path.name.startswith((IN_USE, _DISCARDED, OF_ANOTHER_USER)):
            yield path


def _measured(item: Path) -> Item:
    used_s, size_bytes = 0.0, 0
    # Listing a folder counts as reading it, so only files tell of use.
    with suppress(OSError):
        if not item.is_dir():
            files: Iterable[os.stat_result] = [item.lstat()]
        else:
            files = () if item.is_symlink() else files_under(str(item))
        for status in files:
            used_s = max(used_s, status.st_atime, status.st_mtime)
            size_bytes += status.st_size
    return Item(used_s, size_bytes, item)


def _discard(cache: Path, item: Path) -> bool:
    """It vanishes at once and whole. Runs have links to the cache's own folders, so those stay, empty."""
    with suppress(OSError):
        if item.is_symlink() or not item.is_dir():
            item.unlink()
        elif any(item.iterdir()):
            item.rename(cache / f"{_DISCARDED}{secrets.token_hex(6)}")
            if item.parent == cache and item.name in CACHED.values():
                item.mkdir()
        return True
    return False
