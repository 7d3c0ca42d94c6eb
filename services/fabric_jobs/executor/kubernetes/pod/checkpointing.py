"""Sends a replica's checkpoint to the store while the job runs, each time the job has finished writing it."""

import errno
import fcntl
import os
import re
import secrets
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from typing import BinaryIO

from fabric_jobs.executor.process.order import Ending, exit_code
from fabric_jobs.storage import Store, checkpoints
from fabric_jobs.storage.checkpoints import Record, Snapshot
from fabric_jobs.storage.collect import Collected, Listing, collect
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.parallel import SMALL_BYTES, transfer_each
from fabric_jobs.storage.store import Hashing, chunks_of
from fabric_schemas.manifest import File

LOOK_EVERY_S = 1.0
QUIET_S = 2.0
"""A checkpoint of several files is taken to be finished when none has changed for this long."""
HURRY_AFTER_S = 15.0
"""A job that is never that quiet has its folder saved at any moment when no file is open for writing."""
LEAVE_OUT_AFTER_S = 300.0
"""A file that stays open this long, such as a database, holds up the others no more."""
LOG_BYTES_PER_S = 1 << 20
HEARTBEAT_S = 30.0
"""How often a gang's replica says that it has nothing new. If it is lost, no part of it is then missed."""

# These grow for as long as the job runs. They are saved as far as they have got, and hold nothing up.
_LOGS = re.compile(r"tfevents|\.(log|out|err|csv|jsonl|lock)$|(^|/)(wandb|mlruns)/")


class ChangedError(Exception):
    """A file is not as the job meant to leave it, or has been touched since it was listed."""


class Checkpointer:
    def __init__(
        self, store: Store, replica: Replica, folder: Path, neighbours: Sequence[Path], *, in_gang: bool
    ) -> None:
        self._store, self._replica, self._folder, self._neighbours = store, replica, folder, neighbours
        self._in_gang = in_gang
        self._device = folder.parent.stat().st_dev
        self._record = checkpoints.read_record(store, replica) or Record(snapshots=(Snapshot(),))
        self._uploaded: dict[tuple[str, int, int], File] = {}
        """What has reached the store and is in no snapshot yet."""
        self._last_seen: object = None
        self._quiet_since = self._unsaved_since = inf
        self._open_since: dict[str, float] = {}
        self._saved_at = time.monotonic()
        self.writer_seen_at = -inf

    def look(self) -> None:
        """Save the folder if it is time to."""
        now, now_ms, found = time.monotonic(), _now_ms(), self._listing()
        known = self._known()
        changed = [
            item for item in found.files if _identity(item) not in known and not _LOGS.search(item.path)
        ]
        self._open_since = {
            item.path: self._open_since.get(item.path, now)
            for item in changed
            if self._is_being_written(item)
        }
        left_out = {path for path, since in self._open_since.items() if now - since > LEAVE_OUT_AFTER_S}
        seen = _outline(found, left_out)
        if seen != self._last_seen or len(left_out) < len(self._open_since):
            self._last_seen, self._quiet_since = seen, now
        if len(left_out) < len(self._open_since):
            self.writer_seen_at = now
        elif seen == _outline(self._record.snapshots[0], left_out):
            self._unsaved_since = inf
            # Only logs can be new. Each goes whole, so large ones go less often.
            sizes = [
                item.size_bytes
                for item in found.files
                if _identity(item) not in known and item.path not in left_out
            ]
            if sizes and now - self._saved_at >= max(HURRY_AFTER_S, sum(sizes) / LOG_BYTES_PER_S):
                self._try_to_save(found, left_out, now_ms)
            elif self._in_gang and now_ms - self._record.as_of_ms > HEARTBEAT_S * 1000:
                self._write(self._record.model_copy(update={"as_of_ms": now_ms}))
        else:
            self._unsaved_since = min(self._unsaved_since, now)
            if now - self._quiet_since >= QUIET_S or now - self._unsaved_since >= HURRY_AFTER_S:
                self._try_to_save(found, left_out, now_ms)

    def finish(self, ending: Ending, cut_short: Sequence[Path] = (), *, was_writing: bool = False) -> None:
        """Save whatever is there once the job's processes are gone, unless they died in the middle of a save.

        `was_writing` is whether a file was open at the last look before their end.
        """
        found = self._listing()
        saved = {file.path: file.size_bytes for file in self._record.snapshots[0].files}
        state = [item for item in found.files if not _LOGS.search(item.path)]
        # Nobody saw a crash coming, so there are only signs. A job that was killed needs fewer to be doubted.
        signs = was_writing, any(item.size_bytes < saved.get(item.path, 0) for item in state)
        code = exit_code(ending.get("status", 0))
        was_killed = ending["cause"] == "memory" or (ending["cause"] == "exit" and code > 128)
        has_crashed = any(signs) if was_killed else ending["cause"] == "exit" and code and all(signs)
        unfinished = {item.path for item in state if item.source in cut_short}
        # With none before it, the files that were finished are better than nothing.
        if has_crashed or (unfinished and saved):
            raise ChangedError("the job ended in the middle of writing it, so the one before it is kept")
        if found.files or saved or self._in_gang:
            self._save(found, unfinished, _now_ms(), is_final=True)

    def _listing(self) -> Listing:
        return collect(self._folder, self._neighbours)

    def _known(self) -> dict[tuple[str, int, int], File]:
        saved = self._record.snapshots[0].files
        return {(file.path, file.size_bytes, file.modified_ms or 0): file for file in saved}

    def _try_to_save(self, found: Listing, left_out: set[str], now_ms: int) -> None:
        try:
            self._save(found, left_out, now_ms, is_final=False)
        except (ChangedError, FileNotFoundError):
            return  # the next look finds the newer one
        self._unsaved_since, self._saved_at = inf, time.monotonic()

    def _save(self, found: Listing, left_out: set[str], now_ms: int, *, is_final: bool) -> None:
        before, known = self._record.snapshots, self._known()
        items = [item for item in found.files if item.path not in left_out]
        new = [item for item in items if _identity(item) not in known and not item.link_to]
        self._upload([item for item in new if _identity(item) not in self._uploaded])
        stored = known | self._uploaded
        files = {file.path: file for file in before[0].files if file.path in left_out}
        for item in sorted(items, key=lambda item: item.link_to is not None):
            if content := files.get(item.link_to) if item.link_to else stored[_identity(item)]:
                files[item.path] = item.as_file(content.size_bytes, content.sha256, content.key)
        began_ms = min((item.modified_ms for item in new if not _LOGS.search(item.path)), default=None)
        snapshot = Snapshot(
            files=tuple(files.values()),
            folders=found.folders,
            other_links=self._other_links(found),
            began_ms=began_ms or before[0].began_ms,
        )
        # A gang may have to go back one, to the last that all of its replicas reached.
        older = (before[:1] if began_ms else before[1:]) if self._in_gang else ()
        self._write(Record(snapshots=(snapshot, *older), as_of_ms=now_ms, is_final=is_final))
        self._delete_unused(before)

    def _other_links(self, found: Listing) -> dict[str, str]:
        paths = {item.path: self._folder / item.path for item in found.skipped if item.path != "."}
        links = {path: str(place.readlink()) for path, place in paths.items() if place.is_symlink()}
        return {path: text for path, text in links.items() if text.isprintable()}

    def _upload(self, items: list[Collected]) -> None:
        with ExitStack() as stack:
            # Held open from the start, so that the job may replace or delete them meanwhile.
            held = {
                item.path: stack.enter_context(self._opened(item))
                for item in items
                if item.size_bytes > SMALL_BYTES
            }

            def send(item: Collected) -> None:
                with ExitStack() as own:
                    file = held.get(item.path) or own.enter_context(self._opened(item))
                    key, chunks = (
                        f"{self._replica.checkpoint_files}/{secrets.token_hex(8)}",
                        Hashing(_whole(item, file)),
                    )
                    self._store.write(key, chunks, size_bytes=item.size_bytes)
                    self._uploaded[_identity(item)] = item.as_file(*chunks.digest, key)

            transfer_each(items, lambda item: item.size_bytes, send)

    def _write(self, record: Record) -> None:
        checkpoints.write_record(self._store, self._replica, record)
        self._record = record

    def _delete_unused(self, before: tuple[Snapshot, ...]) -> None:
        keys = {file.key for snapshot in before for file in snapshot.files} | {
            file.key for file in self._uploaded.values()
        }
        keys -= {file.key for snapshot in self._record.snapshots for file in snapshot.files}
        own = [key for key in keys if key.startswith(f"{self._replica.checkpoint_files}/")]
        self._uploaded.clear()
        if own and not checkpoints.is_superseded(self._store, self._replica):
            transfer_each(own, lambda _: 0, self._store.delete)

    @contextmanager
    def _opened(self, item: Collected) -> Iterator[BinaryIO]:
        """The job is alive, and could put a link to our own credentials in the file's place."""
        with os.fdopen(os.open(item.source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_dev, status.st_ino) != (self._device, item.status.st_ino):
                raise ChangedError(f"{item.path} changed while it was read")
            yield file

    def _is_being_written(self, item: Collected) -> bool:
        """Linux grants a read lease only on a file that no process has open for writing."""
        try:
            with self._opened(item) as file:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end us, should a writer come
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except ChangedError:
            return True
        except OSError as error:
            return error.errno == errno.EAGAIN
        return False


def _whole(item: Collected, file: BinaryIO) -> Iterator[bytes]:
    """Its content, which fails before its end if the file is not as it was listed."""
    yield from chunks_of(file)
    status = os.fstat(file.fileno())
    is_unchanged = (status.st_size, status.st_mtime_ns) == (item.size_bytes, item.status.st_mtime_ns)
    if not is_unchanged and not _LOGS.search(item.path):
        raise ChangedError(f"{item.path} changed while it was read")


def _identity(item: Collected) -> tuple[str, int, int]:
    return item.path, item.size_bytes, item.modified_ms


def _outline(tree: Listing | Snapshot, left_out: set[str]) -> object:
    """What must differ for a folder to be worth saving again."""
    files: Sequence[Collected | File] = tree.files
    counted = (each for each in files if each.path not in left_out and not _LOGS.search(each.path))
    return {(each.path, each.size_bytes, each.modified_ms, each.link_to) for each in counted}, set(
        tree.folders
    )


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
