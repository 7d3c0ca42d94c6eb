"""Notices of deletion, which settle the race between deleting something and starting to use it.

A store cannot delete on a condition. So the deleter posts a notice and then looks for users, while a user
makes itself known and then looks for a notice: at least one of the two sees the other.
"""

import json
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress

from fabric_jobs.storage.errors import Missing, Unavailable
from fabric_jobs.storage.layout import DELETING
from fabric_jobs.storage.locations import overlap
from fabric_jobs.storage.store import Store

ACTED_ON_FOR_S = 60
HEEDED_FOR_S = 300
"""That of a deleter which died must lapse. The difference allows for clocks and for a slow request."""


class BeingDeleted(Unavailable):
    """In a moment it will be gone, or spared."""


class Notice:
    def __init__(self, store: Store, keys: Iterable[str]) -> None:
        self._store = store
        self._posted_s = time.time()
        self._key = f"{DELETING}/{int(self._posted_s)}-{secrets.token_hex(6)}"
        store.write(self._key, json.dumps(list(keys)).encode())

    @property
    def is_fresh(self) -> bool:
        """Whether a deletion may still begin."""
        return time.time() - self._posted_s < ACTED_ON_FOR_S

    def withdraw(self) -> None:
        self._store.delete(self._key)


def check_not_being_deleted(store: Store, key: str) -> None:
    """Call it once a deleter could see that `key` is needed, and before looking whether it is there."""
    for notice, _ in store.walk(DELETING):
        with suppress(Missing):
            if _is_heeded(notice) and any(overlap(key, each) for each in json.loads(store.read(notice))):
                raise BeingDeleted(store.url(key), "it is past its retention, and may be about to be deleted")


def clear_lapsed(store: Store) -> None:
    for notice, _ in list(store.walk(DELETING)):
        if not _is_heeded(notice):
            store.delete(notice)


def _is_heeded(notice: str) -> bool:
    posted_s = notice.rpartition("/")[2].partition("-")[0]
    return posted_s.isdecimal() and time.time() - int(posted_s) < HEEDED_FOR_S
