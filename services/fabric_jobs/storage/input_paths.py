"""Where each object of a bucket's folder lands on a disk. A key can be any text, and a path cannot."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from fabric_jobs.storage.errors import Refused
from fabric_jobs.storage.store import Entry

_MAX_NAME_BYTES = 255


class InputPaths(NamedTuple):
    """Paths are relative, and none leads out or is given twice."""

    folders: set[str]
    files: dict[str, Entry]


def input_paths(location: str, entries: Iterable[Entry]) -> InputPaths:
    """Empty and `.` steps are dropped, and `..` becomes `%2E%2E`. A file whose path is taken gets `~1`."""
    tidied = [(_tidy(entry.key), entry) for entry in entries]
    folders: set[str] = set()
    for path, entry in tidied:
        _check(location, entry.key, path)
        folder = path if _is_marker(entry) else path.rpartition("/")[0]
        while folder and folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    # Some tools mark a folder with an empty object of the same name.
    wanted = [
        (path, entry)
        for path, entry in tidied
        if not _is_marker(entry) and (entry.size_bytes or entry.key not in folders)
    ]
    files: dict[str, Entry] = {}
    displaced = []
    # A key that is a path as it stands has the first claim to it.
    for path, entry in sorted(wanted, key=lambda pair: (pair[0] != pair[1].key, pair[1].key)):
        if not path or path in folders or path in files:
            displaced.append((path, entry))
        else:
            files[path] = entry
    numbers = {path: count(1) for path, _ in displaced}
    for path, entry in displaced:
        candidates = (f"{path}~{number}" for number in numbers[path])
        free = next(name for name in candidates if name not in folders and name not in files)
        _check(location, entry.key, free)
        files[free] = entry
    return InputPaths(folders, files)


def _tidy(key: str) -> str:
    return "/".join("%2E%2E" if step == ".." else step for step in key.split("/") if step not in ("", "."))


def _is_marker(entry: Entry) -> bool:
    return entry.size_bytes == 0 and entry.key.rpartition("/")[2] == ""


def _check(location: str, key: str, path: str) -> None:
    if "\0" in path:
        problem = "holds a NUL character, which no file's name can"
    elif any(len(step.encode()) > _MAX_NAME_BYTES for step in path.split("/")):
        problem = f"needs a file name of more than {_MAX_NAME_BYTES} bytes"
    else:
        return
    raise Refused(location, f"the key {key!r} {problem}: rename the object, or name a folder without it")
