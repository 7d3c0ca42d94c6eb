"""A run's HOME, whose usual cache folders lead to its team's cache.

Links and not variables, so that whatever the job or its image sets, such as HF_HOME, still wins. Logins and
settings beside those folders stay with the run.
"""
# Plain `os` calls, because every page that a supervisor touches is copied from the process that forked it.
# ruff: noqa: PTH102, PTH103, PTH112, PTH211

import fcntl
import os
from contextlib import suppress

IN_USE = ".in-use"
"""Each run holds a shared lock on this file of the cache."""
CACHED = {
    "pip": "pip",
    "uv": "uv",
    "torch": "torch",
    "huggingface/hub": "models",
    "huggingface/datasets": "datasets",
}
"""From a folder under ~/.cache to its name in the team's cache."""


def hold_cache(cache: str) -> None:
    """Mark the cache as in use while this process lasts. A run goes on without a cache that is broken."""
    with suppress(OSError):
        os.makedirs(cache, exist_ok=True)
        fcntl.flock(os.open(f"{cache}/{IN_USE}", os.O_RDWR | os.O_CREAT, 0o666), fcntl.LOCK_SH)


def furnish(home: str, cache: str) -> None:
    for folder in (home, f"{home}/.cache", f"{home}/.cache/huggingface"):
        with suppress(FileExistsError):
            os.mkdir(folder)
    for usual, name in CACHED.items():
        with suppress(OSError):
            if not os.path.isdir(f"{cache}/{name}"):
                os.mkdir(f"{cache}/{name}")
            os.symlink(f"{cache}/{name}", f"{home}/.cache/{usual}")
