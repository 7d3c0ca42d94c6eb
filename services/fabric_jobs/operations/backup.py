"""A copy of the whole log and of Fabric's store, and its way back into an empty system.

archive/...     the log, in the form of `runtime.archive`
store/...       sources, checkpoints, and results that have no other location
backup.json     lists both, and is written last
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Literal

from pydantic import ValidationError

from fabric_jobs.runtime import archive, checkpoints, history
from fabric_jobs.runtime.archive import Archive, Stored, segment_of
from fabric_jobs.runtime.bus import Bus, Outgoing
from fabric_jobs.storage import Digest, Entry, Missing, Store
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.store import Hashing, verified
from fabric_schemas.model import Model

CONTENTS_NAME = "backup.json"
_WRITTEN_AT_ONCE = 500
_DELETED = "fabric.events._.deleted.operator"
_NOT_COPIED = (archive.PREFIX, checkpoints.PREFIX, "history")
"""The first is part of the log. The others are made from it, and may be ahead of its copy."""

Progress = Callable[[str], None]


class BackupError(Exception):
    """The message names the cause and the fix."""


class Contents(Model):
    format: Literal[1] = 1
    release: str
    events: int
    files: dict[str, Digest]


async def back_up(bus: Bus, target: Store, progress: Progress, *, with_store: bool = True) -> Contents:
    """Safe while Fabric runs. The log comes first, so that the store holds every source that it names."""
    if target.size(CONTENTS_NAME) is not None:
        raise BackupError(f"{target.url()} already holds a backup. Name a new folder.")
    if f"{target.url()}/".startswith(f"{bus.archive.store.url()}/"):
        raise BackupError(f"{target.url()} is inside Fabric's own store. Name a folder outside it.")
    last, count = (await bus.extent()).last, 0
    while count < last and (page := await history.read_page(bus, after=count)):
        # Verdicts name events by their sequence, so one that an operator deleted leaves an empty message.
        segment, found = segment_of(count + 1), {stored.sequence: stored for stored in page}
        places = range(segment.start, min(segment.stop, page[-1].sequence + 1))
        messages = [found.get(place) or Stored(place, _DELETED, b"") for place in places]
        await asyncio.to_thread(Archive(target).write, segment, messages)
        count = places[-1]
        progress(f"{count:,} events")
    files = await asyncio.to_thread(_copy_store, bus.archive.store, target, progress) if with_store else {}
    contents = Contents(release=version("fabric-jobs"), events=count, files=files)
    target.write(CONTENTS_NAME, contents.model_dump_json(indent=1).encode())
    target.sync([CONTENTS_NAME])
    return contents


async def restore(bus: Bus, source: Store, progress: Progress) -> Contents:
    """Fill an empty log. One that was interrupted goes on where it stopped."""
    contents, log = read_contents(source), Archive(source)
    for _ in _segments(log, contents):
        progress("checking the backup")
    done = (await bus.extent()).last
    if done and await history.fetch(bus, done) != (await log.around(min(done, contents.events))).get(done):
        raise BackupError(
            f"the log already holds {done:,} events of its own. Restore into an empty system, "
            "before any service has started."
        )
    await asyncio.to_thread(_restore_store, source, bus.archive.store, contents, progress)
    for messages in _segments(log, contents):
        missing = [stored for stored in messages if stored.sequence > done]
        for start in range(0, len(missing), _WRITTEN_AT_ONCE):
            await _append(bus, missing[start : start + _WRITTEN_AT_ONCE])
        progress(f"{messages[-1].sequence:,} of {contents.events:,} events")
    return contents


def read_contents(source: Store) -> Contents:
    try:
        return Contents.model_validate_json(source.read(CONTENTS_NAME))
    except Missing:
        raise BackupError(
            f"{source.url()} has no {CONTENTS_NAME}: it is not a backup, or one that never finished."
        ) from None
    except ValidationError:
        raise BackupError(
            f"{source.url(CONTENTS_NAME)} is damaged, or from a newer release: restore with that release."
        ) from None


def _segments(log: Archive, contents: Contents) -> Iterator[list[Stored]]:
    for first in range(1, contents.events + 1, archive.SEGMENT_EVENTS):
        segment = segment_of(first)
        messages = log.read(segment)
        if list(messages) != list(segment[: contents.events - first + 1]):
            raise BackupError(f"{log.store.url(log.key(segment))} lacks events. Use another backup.")
        yield list(messages.values())


async def _append(bus: Bus, messages: list[Stored]) -> None:
    outgoing = [Outgoing(each.subject, f"restored-{each.sequence}", each.payload) for each in messages]
    if await bus.append(outgoing) != [each.sequence for each in messages]:
        raise BackupError(
            "something else is writing to the log. Stop every service, empty it, and start again."
        )


def _copy_store(store: Store, target: Store, progress: Progress) -> dict[str, Digest]:
    files: dict[str, Digest] = {}

    def copy(entry: Entry) -> None:
        # What a job has staged goes away once it is published.
        with contextlib.suppress(Missing):
            hashing = Hashing(store.stream(entry.key))
            target.write(f"store/{entry.key}", hashing, size_bytes=entry.size_bytes)
            files[entry.key] = hashing.digest
            progress(f"{len(files):,} of {len(entries):,} files")

    entries = [entry for entry in store.walk() if entry.key.partition("/")[0] not in _NOT_COPIED]
    transfer_each(entries, lambda entry: entry.size_bytes, copy)
    target.sync(f"store/{key}" for key in files)
    return dict(sorted(files.items()))


def _restore_store(source: Store, store: Store, contents: Contents, progress: Progress) -> None:
    def copy(key: str) -> None:
        digest, kept = contents.files[key], f"store/{key}"
        store.write(
            key, verified(source.stream(kept), digest, source.url(kept)), size_bytes=digest.size_bytes
        )

    progress(f"{len(contents.files):,} files")
    transfer_each(list(contents.files), lambda key: contents.files[key].size_bytes, copy)
    store.sync(contents.files)
