"""What every store can do. Calls block, are safe across threads, and hold only a few chunks in memory."""

import hashlib
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fabric_jobs.storage.errors import Corrupt, Refused

CHUNK_BYTES = 1 << 20


class Entry(NamedTuple):
    key: str
    size_bytes: int


class Digest(NamedTuple):
    size_bytes: int
    sha256: str


class Hashing:
    """Passes chunks through and keeps their digest."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = chunks
        self._sha256 = hashlib.sha256()
        self._size_bytes = 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self._sha256.update(chunk)
            self._size_bytes += len(chunk)
            yield chunk

    @property
    def digest(self) -> Digest:
        return Digest(self._size_bytes, self._sha256.hexdigest())


def digest_of(chunks: Iterable[bytes]) -> Digest:
    hashing = Hashing(chunks)
    for _ in hashing:
        pass
    return hashing.digest


def verified(chunks: Iterable[bytes], expected: Digest, location: str) -> Iterator[bytes]:
    """Pass chunks through, and fail before the end if they are wrong, so that no write commits them."""
    hashing = Hashing(chunks)
    yield from hashing
    if (found := hashing.digest) != expected:
        raise Corrupt(
            location,
            f"checksum mismatch: read {found.size_bytes} bytes with SHA-256 {found.sha256[:12]}, "
            f"expected {expected.size_bytes} bytes with {expected.sha256[:12]}",
        )


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(CHUNK_BYTES):
        yield chunk


class Store(ABC):
    """A tree of files under one root. Keys are relative and use `/`."""

    def __init__(self, root: str) -> None:
        self.root = root

    @abstractmethod
    def write(self, key: str, data: bytes | Iterable[bytes], *, size_bytes: int = 0) -> None:
        """Store all of `data` or none of it. `size_bytes` lets a very large file use larger parts."""

    @abstractmethod
    def stream(self, key: str, offset: int = 0) -> Iterator[bytes]:
        """The file's bytes from `offset`, which must not be past its end."""

    @abstractmethod
    def size(self, key: str) -> int | None:
        """The file's size, or None if there is no such file."""

    @abstractmethod
    def walk(self, prefix: str = "") -> Iterator[Entry]:
        """Every file under the folder `prefix`, in no stated order."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a file if it is there."""

    @abstractmethod
    def delete_tree(self, prefix: str) -> None:
        """Remove the folder `prefix` if it is there."""

    def sync(self, keys: Iterable[str]) -> None:  # noqa: B027
        """Make these files' names survive a power cut. An object store has done so already."""

    def url(self, key: str = "") -> str:
        return f"{self.root.removesuffix('/')}/{key}" if key else self.root

    def read(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    def read_within(self, key: str, most_bytes: int) -> bytes:
        """For a file that a job could have written."""
        content = bytearray()
        for chunk in self.stream(key):
            content += chunk
            if len(content) > most_bytes:
                raise Refused(self.url(key), f"is larger than the limit of {most_bytes:,} bytes")
        return bytes(content)

    def upload(self, key: str, source: Path) -> Digest:
        with source.open("rb") as file:
            hashing = Hashing(chunks_of(file))
            self.write(key, hashing, size_bytes=os.fstat(file.fileno()).st_size)
        return hashing.digest

    def download(self, key: str, destination: Path) -> Digest:
        destination.parent.mkdir(parents=True, exist_ok=True)
        hashing = Hashing(self.stream(key))
        with destination.open("wb") as file:
            file.writelines(hashing)
        return hashing.digest

    def check_writable(self) -> None:
        """Prove that a file can be written here, by writing one."""
        key = f".fabric-write-check-{secrets.token_hex(6)}"
        self.write(key, b"")
        self.delete(key)

    def _checked(self, key: str) -> str:
        if "\0" in key or any(part in ("", ".", "..") for part in key.split("/")):
            raise Refused(self.root, f"{key!r} is not a path inside this location")
        return key
