"""Lists what a run left in a folder, and decides what of it may leave."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fabric_jobs.storage.folder import MAX_PATH_DEPTH
from fabric_schemas.manifest import File, Skipped, SkipReason, Subfolder

MAX_PATH_BYTES = 2048
_NOT_UTF8 = re.compile("[\ud800-\udfff]")


class Collected(NamedTuple):
    path: str
    source: Path
    status: os.stat_result
    link_to: str | None = None
    """The other file of the folder that it is a link to."""
    is_borrowed: bool = False
    """It lies elsewhere, where it may go on changing."""

    @property
    def size_bytes(self) -> int:
        return self.status.st_size

    @property
    def modified_ms(self) -> int:
        return self.status.st_mtime_ns // 1_000_000

    @property
    def is_executable(self) -> bool:
        return bool(self.status.st_mode & stat.S_IXUSR)

    def as_file(self, size_bytes: int, sha256: str, stored_as: str | None = None) -> File:
        return File(
            path=self.path,
            size_bytes=size_bytes,
            sha256=sha256,
            modified_ms=self.modified_ms,
            executable=self.is_executable or None,
            link_to=self.link_to,
            stored_as=stored_as,
        )


class Listing(NamedTuple):
    files: list[Collected]
    folders: tuple[Subfolder, ...]
    skipped: tuple[Skipped, ...]

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files if not file.link_to)


def collect(root: Path, neighbours: Sequence[Path] = (), most: int = sys.maxsize - 1) -> Listing:
    """Everything under `root`. A link within it stays a link, and one into `neighbours` counts as its target.

    No other link is followed, not even one that has taken the place of `root` or of a neighbour. The
    walk ends after `most` files and folders.
    """
    found = list(_Walk(root, neighbours, most).entries())
    return Listing(
        [each for each in found if isinstance(each, Collected)],
        tuple(each for each in found if isinstance(each, Subfolder)),
        tuple(each for each in found if isinstance(each, Skipped)),
    )


class _Walk:
    def __init__(self, root: Path, neighbours: Sequence[Path], most: int) -> None:
        self._left = most
        self._root, *self._neighbours = (each.parent.resolve() / each.name for each in (root, *neighbours))
        self._pending: list[tuple[str, Path]] = []
        self._entered: dict[Path, str] = {}
        """Each folder elsewhere is copied once, so that links can neither loop nor multiply."""

    def entries(self) -> Iterator[Collected | Subfolder | Skipped]:
        start = Path(os.path.realpath(self._root))
        if start != self._root and not self._may_follow(start):
            yield Skipped(path=".", reason="link_leaves_outputs")
        elif os.path.lexists(self._root):
            self._pending.append(("", start))
        while self._pending:
            prefix, folder = self._pending.pop()
            try:
                with os.scandir(folder) as listed:
                    children = [
                        folder / name for name in sorted(each.name for each in islice(listed, self._left + 1))
                    ]
            except OSError:
                yield Skipped(path=prefix or ".", reason="unreadable")
                continue
            if prefix and not children:
                yield Subfolder(path=prefix)
            for child in children:
                if self._left == 0:
                    yield Skipped(path=".", reason="too_many_files")
                    return
                self._left -= 1
                path = f"{prefix}/{child.name}" if prefix else child.name
                if isinstance(found := self._examine(path, child), str):
                    yield Skipped(path=_NOT_UTF8.sub("\ufffd", path), reason=found)
                elif found:
                    yield found

    def _examine(self, path: str, source: Path) -> Collected | Subfolder | SkipReason | None:
        """What is at `path`, why it is left out, or None for a folder that will be looked into."""
        if not _can_be_listed(path):
            return "unsafe_name"
        try:
            status = source.lstat()
            if is_link := stat.S_ISLNK(status.st_mode):
                source = Path(os.path.realpath(source))
                if not self._may_follow(source):
                    return "link_leaves_outputs"
                status = source.stat()
        except OSError:
            return "unreadable"
        is_own = source.is_relative_to(self._root)
        link_to = str(source.relative_to(self._root)) if is_link and is_own else None
        link_to = link_to if link_to and _can_be_listed(link_to) else None
        if stat.S_ISDIR(status.st_mode):
            return self._folder(path, source, link_to) if is_link else self._enter(path, source)
        if not stat.S_ISREG(status.st_mode):
            return "not_a_file"
        return (
            Collected(path, source, status, link_to, not is_own)
            if os.access(source, os.R_OK)
            else "unreadable"
        )

    def _folder(self, path: str, target: Path, link_to: str | None) -> Subfolder | SkipReason | None:
        if link_to == ".":
            return "not_a_file"
        if link_to := link_to or self._entered.get(target):
            return Subfolder(path=path, link_to=link_to)
        self._entered[target] = path
        return self._enter(path, target)

    def _enter(self, path: str, folder: Path) -> SkipReason | None:
        self._pending.append((path, folder))
        return None

    def _may_follow(self, target: Path) -> bool:
        return any(map(target.is_relative_to, (self._root, *self._neighbours)))


def _can_be_listed(path: str) -> bool:
    return (
        not _NOT_UTF8.search(path)
        and len(path.encode()) <= MAX_PATH_BYTES
        and path.count("/") < MAX_PATH_DEPTH
    )
