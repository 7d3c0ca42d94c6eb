"""The format of a source archive: writing one, checking one and unpacking one.

The digest is the SHA-256 of the uncompressed tar, whose entries are sorted and carry no time or owner.
The same files therefore give the same digest on any machine.
"""

import gzip
import hashlib
import os
import stat
import sys
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from typing import IO, cast

from fabric_jobs.storage.folder import MAX_PATH_DEPTH
from fabric_schemas.files.errors import printable
from fabric_schemas.units import KIB, MIB, format_bytes

MAX_SOURCE_BYTES = 256 * MIB
MAX_SOURCE_FILES = 50_000
MAX_PATH_BYTES = 4095
"""Linux opens no longer path."""

# Room for each entry's header and padding, which bounds a stream made of nothing but headers.
_MAX_TAR_BYTES = MAX_SOURCE_BYTES + MAX_SOURCE_FILES * 3 * KIB
_MAX_HEADER_BYTES = 128 * KIB
_MAX_ATTRIBUTES = 256
_MAX_NAMES_BYTES = 64 * MIB


class SourceError(Exception):
    """The source cannot be used as it is. The text says why, and what to change."""


@dataclass(frozen=True)
class Archive:
    digest: str
    size_bytes: int
    """The size of its files, unpacked."""
    files: int
    omissions: tuple[str, ...] = field(default=(), compare=False)
    """What a user would expect in it and will not find, each with its fix. Only its packer knows."""


def write_archive(folder: Path, entries: Iterable[tarfile.TarInfo], out: IO[bytes]) -> Archive:
    """Write entries to `out` as a gzipped tar, with the content that they have under `folder`."""
    ordered = sorted(entries, key=lambda entry: entry.name.split("/"))
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=out, mtime=0) as zipped:
        hashed = _Hashed(zipped)
        with tarfile.open(fileobj=cast("IO[bytes]", hashed), mode="w|", encoding="utf-8") as tar:
            for entry in ordered:
                if entry.isreg():
                    with (folder / entry.name).open("rb") as content:
                        tar.addfile(entry, content)
                else:
                    tar.addfile(entry)
    return _summary(hashed, ordered)


def inspect_archive(file: IO[bytes]) -> Archive:
    """Read an archive through, checking it as `unpack` does, and say what it holds."""
    with _reading(file) as (tar, hashed):
        entries = list(_safe_entries(tar, hashed))
    return _summary(hashed, entries)


def unpack(file: IO[bytes], folder: Path, digest: str) -> None:
    """Unpack into an empty folder. Nothing is written outside it; on SourceError, discard it."""
    folder.mkdir(parents=True, exist_ok=True)
    links = []
    with _reading(file) as (tar, hashed):
        for entry in _safe_entries(tar, hashed):
            path = folder / entry.name
            if entry.isdir():
                path.mkdir(parents=True, exist_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if entry.issym():
                links.append((path, entry.linkname))
                continue
            with path.open("xb") as out:
                copyfileobj(cast("IO[bytes]", tar.extractfile(entry)), out)
            path.chmod(portable_mode(entry.mode))
    if hashed.digest != digest:
        raise SourceError(f"the source archive is damaged: its digest is {hashed.digest}, not {digest}")
    # Links are made last, so that no file is written through one.
    for path, target in links:
        path.symlink_to(target)
    for path, target in links:
        if not real_path(path).is_relative_to(folder.resolve()):
            raise SourceError(f"the link {path.relative_to(folder)} -> {target} leads out of the source")


class _Hashed:
    """A stream that hashes what passes through it."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self._hash = hashlib.sha256()
        self.header_ends = _MAX_HEADER_BYTES
        """The next entry's must, by here: tarfile reads a long name into memory before anyone can look."""

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"

    def write(self, data: bytes) -> int:
        self._hash.update(data)
        return self._stream.write(data)

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        if self._stream.tell() > _MAX_TAR_BYTES:
            raise SourceError(f"the source is larger than the limit of {format_bytes(MAX_SOURCE_BYTES)}")
        if self._stream.tell() > self.header_ends:
            limit = format_bytes(_MAX_HEADER_BYTES)
            raise SourceError(f"the source archive has an entry whose path and attributes take over {limit}")
        self._hash.update(data)
        return data


@contextmanager
def _reading(file: IO[bytes]) -> Iterator[tuple[tarfile.TarFile, _Hashed]]:
    try:
        with gzip.GzipFile(mode="rb", fileobj=file) as zipped:
            hashed = _Hashed(zipped)
            with tarfile.open(fileobj=cast("IO[bytes]", hashed), mode="r|", encoding="utf-8") as tar:
                yield tar, hashed
            while hashed.read(MIB):
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise SourceError(f"the source archive is not a whole gzipped tar file: {error}") from error


def _safe_entries(tar: tarfile.TarFile, hashed: _Hashed) -> Iterator[tarfile.TarInfo]:
    tree, size_bytes = _Tree(), 0
    for count, entry in enumerate(tar, 1):
        if len(entry.pax_headers) > _MAX_ATTRIBUTES:
            raise SourceError(f"an entry of the source archive has more than {_MAX_ATTRIBUTES} attributes")
        # tarfile keeps every entry, and these could be of any size.
        entry.pax_headers, entry.uname, entry.gname = {}, "", ""
        check_path(entry.name)
        if entry.issparse() or not (entry.isreg() or entry.isdir() or entry.issym()):
            raise SourceError(f"{entry.name!r} in the source archive is not a plain file, folder or link")
        tree.add(entry)
        size_bytes += entry.size
        check_limits(count, size_bytes)
        hashed.header_ends = entry.offset_data + entry.size * entry.isreg() + _MAX_HEADER_BYTES
        yield entry
    hashed.header_ends = _MAX_TAR_BYTES


class _Tree:
    """The paths so far, in time and memory that grow only with their length."""

    def __init__(self) -> None:
        self._leaves: set[str] = set()
        self._folders = {""}
        self._names_bytes = 0

    def add(self, entry: tarfile.TarInfo) -> None:
        steps = [step for step in entry.name.split("/") if step not in ("", ".")]
        path = "/".join(steps)
        if entry.name.startswith("/") or ".." in steps or not self._add_parents(path):
            raise SourceError(f"the source archive holds a path that leads out of it: {entry.name!r}")
        if entry.issym():
            check_path(entry.linkname)
            if os.path.normpath(PurePosixPath(*steps[:-1], entry.linkname)).split("/")[0] in ("", ".."):
                raise SourceError(f"the link {entry.name!r} -> {entry.linkname!r} leads out of the source")
        if path in self._leaves or (path in self._folders and not entry.isdir()):
            raise SourceError(f"the source archive holds {entry.name!r} twice")
        (self._folders if entry.isdir() else self._leaves).add(path)
        self._count(entry.name + entry.linkname)

    def _add_parents(self, path: str) -> bool:
        """False if one is a file or a link."""
        while (path := path.rpartition("/")[0]) not in self._folders:
            if path in self._leaves:
                return False
            self._folders.add(path)
            self._count(path)
        return True

    def _count(self, name: str) -> None:
        self._names_bytes += sys.getsizeof(name)
        if self._names_bytes > _MAX_NAMES_BYTES:
            raise SourceError(f"the source's paths take more than {format_bytes(_MAX_NAMES_BYTES)} together")


def check_path(path: str) -> None:
    if len(os.fsencode(path)) > MAX_PATH_BYTES or path.count("/") >= MAX_PATH_DEPTH:
        limits = f"{MAX_PATH_BYTES:,} bytes and {MAX_PATH_DEPTH} levels"
        raise SourceError(f"the path {printable(path)} is over the limits of {limits}: shorten it")
    if "\0" in path:
        raise SourceError(f"the path {printable(path)} holds a NUL character")


def check_limits(count: int, size_bytes: int) -> None:
    if count > MAX_SOURCE_FILES:
        raise SourceError(f"the source has more than the limit of {MAX_SOURCE_FILES:,} files")
    if size_bytes > MAX_SOURCE_BYTES:
        raise SourceError(f"the source is larger than the limit of {format_bytes(MAX_SOURCE_BYTES)}")


def real_path(path: Path) -> Path:
    # Unlike Path.resolve, this does not raise on a loop of links.
    return Path(os.path.realpath(path))


def portable_mode(mode: int) -> int:
    return 0o755 if mode & stat.S_IXUSR else 0o644


def _summary(hashed: _Hashed, entries: list[tarfile.TarInfo]) -> Archive:
    files = [entry for entry in entries if not entry.isdir()]
    return Archive(hashed.digest, sum(entry.size for entry in files), len(files))
