"""Where a release's files are kept, and how its state folder is made and packed."""

import fcntl
import os
import shutil
import tarfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.up import Up

RELEASES = Path(__file__).parent / "releases"
FROZEN_AT = Path("/tmp/fabric-release")
"""The log names its results by path, so the folder is made at one that says nothing of this machine."""

FREQUENT_CHECKPOINTS = {"FABRIC_SNAPSHOT_EVERY": "5000"}
"""With these the services write checkpoints of so short a log, and load them."""

_DATA = ("nats/jetstream", "store", "work/checkpoints")
"""The rest of a state folder is caches and passwords."""
_UNDER_ANOTHER_HOST_NAME = (
    "unshare",
    "--map-root-user",
    "--uts",
    "sh",
    "-c",
    'hostname release && exec "$@"',
)


@contextmanager
def _turn_at_the_path():
    """There is one such path on a machine, so its users take turns."""
    lock_file = FROZEN_AT.with_suffix(".lock")
    # Linux refuses O_CREAT on another user's file in /tmp.
    lock = os.open(lock_file, os.O_RDONLY | (0 if lock_file.exists() else os.O_CREAT), 0o444)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if FROZEN_AT.is_symlink():  # left by a test that was killed
            FROZEN_AT.unlink()
        yield
    finally:
        os.close(lock)


@contextmanager
def folder_to_freeze():
    with _turn_at_the_path():
        FROZEN_AT.mkdir()
        try:
            yield FROZEN_AT
        finally:
            shutil.rmtree(FROZEN_AT)


@contextmanager
def thawed(archive, folder):
    """Unpack into `folder`, and let the paths in its log lead there."""
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    with _turn_at_the_path():
        FROZEN_AT.symlink_to(folder)
        try:
            yield
        finally:
            FROZEN_AT.unlink()


def up_to_freeze(fabctl, folder, config, env=None):
    """That release's `fabctl up`. Leases name their host in the log, so it is shown a made-up one."""
    state = FROZEN_AT / "state"
    command = [*_UNDER_ANOTHER_HOST_NAME, "sh", fabctl, "up", "--state", state]
    return Up(folder, state, "--config", config, command=command, env=os.environ | (env or {}))


def pack(archive, files, state):
    with tarfile.open(archive, "x:gz") as packed:
        for path in sorted(files):
            packed.add(path, f"files/{path.name}", filter=_without_owner)
        for name in _DATA:
            packed.add(state / name, f"state/{name}", filter=_without_owner)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
