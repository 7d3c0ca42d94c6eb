"""What is slow to build is built once, under the tools folder."""

import fcntl
import functools
import hashlib
import inspect
import shutil
import time

from fabric_jobs.local.programs import tools_folder


def cache_folder():
    folder = tools_folder() / "kubelet"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(build):
    """Turn `build(folder, *inputs)` into a function of the inputs that gives the folder.

    It is built again when the inputs or the text of `build` change, but not when what it calls does.
    """

    @functools.wraps(build)
    def built(*inputs):
        recipe = hashlib.sha256(f"{inspect.getsource(build)}{inputs!r}".encode()).hexdigest()[:12]
        name = build.__name__.strip("_")
        folder = cache_folder() / f"{name}-{recipe}"
        # Several checkouts may share one tools folder.
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not folder.exists():
                began, unfinished = time.monotonic(), folder.with_suffix(".unfinished")
                print(f"Building {folder.name}", flush=True)
                shutil.rmtree(unfinished, ignore_errors=True)
                unfinished.mkdir()
                build(unfinished, *inputs)
                unfinished.rename(folder)
                print(f"Built {folder.name} in {time.monotonic() - began:.0f}s", flush=True)
        return folder

    return built
