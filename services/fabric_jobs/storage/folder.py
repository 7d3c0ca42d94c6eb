"""A store on a file system.

obstore has one too, but it follows links and never calls fsync, and `succeeded` promises both.
"""
# Paths are strings here: for a small file, pathlib costs more than the system calls do.
# ruff: noqa: PTH102, PTH103, PTH105, PTH108, PTH112, PTH114, PTH123

import errno
import io
import os
import secrets
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fabric_jobs.storage.errors import Missing, Refused, Unavailable
from fabric_jobs.storage.store import Digest, Entry, Store, chunks_of, digest_of

_PERMANENT = {
    errno.EACCES,
    errno.EEXIST,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}
MAX_PATH_DEPTH = 900
"""Of a file in a source or among outputs. Python, and so many tools, cannot make much deeper folders."""
_UNFINISHED = ".fabric-unfinished-"


@contextmanager
def file_errors(location: str | Path) -> Iterator[None]:
    """Sort the operating system's errors into the store's."""
    try:
        yield
    except FileNotFoundError as error:
        raise Missing(str(location), "no such file or folder") from error
    except OSError as error:
        kind = Refused if error.errno in _PERMANENT else Unavailable
        detail = "a file is in the way" if error.errno == errno.EEXIST else error.strerror or str(error)
        raise kind(str(location), detail.lower()) from error


def remove_tree(path: Path) -> None:
    """Remove a folder, however deep, even one in which a job has taken away its own permissions."""
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    # These two go to any depth, and follow no link that they find on the way.
    for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
        if os.path.lexists(path) and not (command[0] == "chmod" and path.is_symlink()):
            subprocess.run([*command, path.absolute()], stderr=subprocess.DEVNULL, check=False)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _without_waiting(path: str, flags: int) -> int:
    """Opening a pipe would wait for its writer."""
    return os.open(path, flags | os.O_NONBLOCK)


def _make_folder_of(path: str) -> str:
    folder = path.rpartition("/")[0]
    try:
        os.mkdir(folder)
    except FileNotFoundError:
        os.makedirs(folder, exist_ok=True)
    except FileExistsError:
        if not os.path.isdir(folder):
            raise
    return folder


class Folder(Store):
    def __init__(self, path: str | Path) -> None:
        super().__init__(str(path))

    def write(self, key: str, data: bytes | Iterable[bytes], *, size_bytes: int = 0) -> None:
        target = self._path(key)
        self.refuse_links(key.rpartition("/")[0])
        with file_errors(target):
            unfinished = f"{_make_folder_of(target)}/{_UNFINISHED}{secrets.token_hex(6)}"
            try:
                with open(unfinished, "xb", buffering=io.DEFAULT_BUFFER_SIZE) as file:
                    if sum(map(file.write, [data] if isinstance(data, bytes) else data)):
                        file.flush()
                        os.fsync(file.fileno())
                os.replace(unfinished, target)
            except BaseException:
                with suppress(OSError):
                    os.unlink(unfinished)
                raise

    def adopt(self, key: str, source: Path) -> Digest:
        """Like `upload`, for a file that will never change again: on one disk, nothing is copied."""
        target = self._path(key)
        self.refuse_links(key.rpartition("/")[0])
        with file_errors(target):
            _make_folder_of(target)
            if source.stat().st_nlink == 1:  # under another name, it could still be changed
                with suppress(OSError):
                    os.link(source, target)
                    _sync(target)
                    return digest_of(self.stream(key))
            return self.upload(key, source)

    def sync(self, keys: Iterable[str]) -> None:
        folders = set()
        for key in keys:
            while key:
                folders.add(key := key.rpartition("/")[0])
        for folder in map(self.url, folders):
            with file_errors(folder):
                _sync(folder)
        with suppress(Refused), file_errors(self.root):
            _sync(f"{self.root}/..")  # which holds this folder's own name, and may not be ours to read

    def stream(self, key: str, offset: int = 0) -> Iterator[bytes]:
        path = self._path(key)
        with file_errors(path):
            self.refuse_links(key)
            with open(path, "rb", buffering=0, opener=_without_waiting) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise Refused(path, "is not a plain file")
                file.seek(offset)
                yield from chunks_of(file)

    def refuse_links(self, key: str) -> None:
        """At every step of a key that exists. A job can leave one where a service will read or write."""
        step = key
        while step:
            if os.path.islink(self.url(step)):
                raise Refused(self.url(key), "is reached through a link, which Fabric does not follow")
            step = step.rpartition("/")[0]

    def size(self, key: str) -> int | None:
        path = self._path(key)
        with suppress(Missing), file_errors(path):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                return status.st_size
        return None

    def walk(self, prefix: str = "") -> Iterator[Entry]:
        folders = [prefix]
        while folders:
            folder = folders.pop()
            path = self._path(folder) if folder else self.root
            with suppress(Missing), file_errors(path), os.scandir(path) as entries:
                for entry in entries:
                    key = f"{folder}/{entry.name}" if folder else entry.name
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(key)
                    elif entry.is_file(follow_symlinks=False) and not entry.name.startswith(_UNFINISHED):
                        with suppress(FileNotFoundError):
                            yield Entry(key, entry.stat().st_size)

    def delete(self, key: str) -> None:
        with suppress(Missing), file_errors(self.url(key)):
            os.unlink(self._path(key))

    def delete_tree(self, prefix: str) -> None:
        remove_tree(Path(self._path(prefix)))

    def check_writable(self) -> None:
        # A check records nothing, so it tries the nearest folder that exists and creates none.
        with file_errors(path := Path(self.root)):
            nearest = next(folder for folder in (path, *path.parents) if folder.exists())
            if not nearest.is_dir():
                raise Refused(self.root, f"{nearest} is a file, not a folder")
        try:
            Store.check_writable(Folder(nearest))
        except Refused as error:
            raise Refused(self.root, f"cannot create a file in {nearest}: {error.detail}") from error

    def _path(self, key: str) -> str:
        return self.url(self._checked(key))
