"""When each source archive was last used.

A use is an empty file named by its minute. One listing gives every time, a backup keeps them, and no writer
can put an earlier time over a later one.
"""

import time
from collections import defaultdict

from fabric_jobs.storage.deletions import BeingDeleted, check_not_being_deleted
from fabric_jobs.storage.layout import SOURCE_USES
from fabric_jobs.storage.store import Store
from fabric_schemas.units import MINUTE_MS

_PATIENCE_S = 10
_POLL_S = 0.1


def note_use(store: Store, archive: str, now_ms: int) -> None:
    store.write(use_key(archive, now_ms - now_ms % MINUTE_MS), b"")


def claim(store: Store, archive: str, now_ms: int) -> bool:
    """Whether the archive is there. If it is, or is written now, it stays for a whole retention period."""
    note_use(store, archive, now_ms)
    deadline_s = time.monotonic() + _PATIENCE_S
    while True:
        try:
            check_not_being_deleted(store, archive)
        except BeingDeleted:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(_POLL_S)
        else:
            return store.size(archive) is not None


def read_uses(store: Store, archive: str | None = None) -> dict[str, list[int]]:
    """The times of one archive's uses or of every archive's, by archive."""
    uses = defaultdict(list)
    for key, _ in store.walk(uses_prefix(archive) if archive else SOURCE_USES):
        name, _, used_ms = key.removeprefix(f"{SOURCE_USES}/").rpartition("/")
        if used_ms.isdecimal():
            uses[name].append(int(used_ms))
    return dict(uses)


def uses_prefix(archive: str) -> str:
    return f"{SOURCE_USES}/{archive}"


def use_key(archive: str, used_ms: int) -> str:
    return f"{uses_prefix(archive)}/{used_ms}"
