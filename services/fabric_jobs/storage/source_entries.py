"""From selected paths to tar entries that have nothing of this machine in them, and fit the limits."""

import os
import stat
import tarfile
from collections.abc import Iterable
from pathlib import Path

from fabric_jobs.storage import source_omissions as omitted
from fabric_jobs.storage.lfs_pointers import read_pointer
from fabric_jobs.storage.source_archive import (
    MAX_SOURCE_BYTES,
    MAX_SOURCE_FILES,
    SourceError,
    check_limits,
    check_path,
    portable_mode,
    real_path,
)
from fabric_jobs.storage.source_omissions import Omissions
from fabric_jobs.storage.source_selection import Selected

_ADVICE = "list it in .fabricignore, and give data to the job under `inputs`"
_MAX_LINK_BYTES = 4096


def entries_of(root: Path, selected: Iterable[Selected], omissions: Omissions) -> list[tarfile.TarInfo]:
    entries = _Entries()
    spare = []
    for item in selected:
        entry = _entry(root, item, omissions)
        if entry is None or (entry.isdir() and (item.only_if_filled or item.only_as_committed)):
            continue
        if item.only_as_committed:
            spare.append(entry)
        else:
            entries.add(entry)
    for entry in sorted(spare, key=lambda entry: (entry.size, entry.name)):
        if entries.has_room_for(entry):
            entries.add(entry)
        else:
            omissions.add(omitted.NO_ROOM, root / entry.name)
    return list(entries.by_name.values())


class _Entries:
    def __init__(self) -> None:
        self.by_name: dict[str, tarfile.TarInfo] = {}
        self._size_bytes = 0

    def has_room_for(self, entry: tarfile.TarInfo) -> bool:
        count = len(self.by_name) + len(self._missing_folders(entry)) + 1
        return count <= MAX_SOURCE_FILES and self._size_bytes + entry.size <= MAX_SOURCE_BYTES

    def add(self, entry: tarfile.TarInfo) -> None:
        check_path(entry.name)
        self.by_name |= {name: _folder_entry(name) for name in self._missing_folders(entry)}
        self.by_name[entry.name] = entry
        self._size_bytes += entry.size
        try:
            check_limits(len(self.by_name), self._size_bytes)
        except SourceError as error:
            if self._size_bytes > MAX_SOURCE_BYTES:
                entry = max(self.by_name.values(), key=lambda entry: entry.size)
            raise SourceError(f"{error}. If the code does not need {entry.name}, {_ADVICE}") from None

    def _missing_folders(self, entry: tarfile.TarInfo) -> list[str]:
        missing, name = [], entry.name
        while (name := name.rpartition("/")[0]) and name not in self.by_name:
            missing.append(name)
        return missing


def _entry(root: Path, item: Selected, omissions: Omissions) -> tarfile.TarInfo | None:
    path, tracked = item.path, item.tracked
    status = path.lstat()
    name = path.relative_to(root).as_posix()
    if stat.S_ISDIR(status.st_mode):
        return _folder_entry(name)
    if stat.S_ISLNK(status.st_mode):
        return _link_entry(root, item, real_path(path), omissions)
    if not stat.S_ISREG(status.st_mode):
        omissions.add(omitted.SPECIAL_FILE, path)
        return None
    # Where a disk has no links, git keeps a link's target in a plain file.
    if tracked and tracked.is_link and status.st_size < _MAX_LINK_BYTES:
        target = os.fsdecode(path.read_bytes())
        if target and target.isprintable():
            return _link_entry(root, item, real_path(path.parent / target), omissions)
    # A checkout's pointers are reported by what tried to fetch them.
    if item.is_working_copy and read_pointer(path):
        omissions.add(omitted.LFS_POINTER, path)
    entry = tarfile.TarInfo(name)
    entry.size = status.st_size
    entry.mode = portable_mode(stat.S_IXUSR if tracked and tracked.is_executable else status.st_mode)
    return entry


def _folder_entry(name: str) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode = tarfile.DIRTYPE, 0o755
    return entry


def _link_entry(root: Path, item: Selected, target: Path, omissions: Omissions) -> tarfile.TarInfo | None:
    entry = tarfile.TarInfo(item.path.relative_to(root).as_posix())
    if target.is_relative_to(root):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.path.relpath(target, item.path.parent)
        return entry
    if item.tracked is None:
        raise SourceError(f"{entry.name} is a link to {target}, outside the source: copy it in, or {_ADVICE}")
    omissions.add(omitted.OUTWARD_LINK, item.path)
    return None
