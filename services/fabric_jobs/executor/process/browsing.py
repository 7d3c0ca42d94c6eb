"""A running replica's files, by paths such as `outputs/plots/loss.png`."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from fabric_jobs.executor.process.frames import RefusedError

MOST_ENTRIES = 10_000


def listing(folders: Mapping[str, str], path: str) -> dict[str, object]:
    """What is in a folder, or the one entry of a file. The empty path has the folders themselves."""
    if not path.strip("/."):
        found = [(name, Path(place).resolve()) for name, place in folders.items()]
    else:
        with _refusing(path):
            if (place := _locate(folders, path)).is_dir():
                with os.scandir(place) as names:
                    found = [(each.name, Path(each.path)) for each in islice(names, MOST_ENTRIES + 1)]
            else:
                return {"is_file": True, "entries": [_entry(folders, Path(path).name, place)]}
    entries = []
    for name, place in sorted(found[:MOST_ENTRIES]):
        with suppress(OSError):  # the job has removed it since
            entries.append(_entry(folders, name, place))
    return {"entries": entries, "has_more": len(found) > MOST_ENTRIES}


def open_file(folders: Mapping[str, str], path: str) -> int:
    with _refusing(path):
        descriptor = os.open(_locate(folders, path), os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        raise RefusedError("no_such_file", f"{path} is not a plain file.")
    return descriptor


def _entry(folders: Mapping[str, str], name: str, place: Path) -> dict[str, object]:
    status = place.lstat()
    if is_link := stat.S_ISLNK(status.st_mode):
        with suppress(OSError):
            status = place.stat() if _is_inside(folders, place) else status
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}.get(stat.S_IFMT(status.st_mode), "other")
    shown = os.fsencode(name).decode(errors="replace")
    return {
        "name": shown,
        "kind": kind if shown == name else "other",
        "is_link": is_link,
        "size_bytes": status.st_size if kind == "file" else 0,
        "modified": status.st_mtime_ns // 1_000_000,
    }


def _locate(folders: Mapping[str, str], path: str) -> Path:
    first, *rest = Path(path.lstrip("/")).parts or [""]
    if first not in folders:
        raise RefusedError("no_such_file", f"A path that you may read starts with {' or '.join(folders)}.")
    if not _is_inside(folders, place := Path(folders[first], *rest)):
        raise RefusedError("no_such_file", f"{path} leads out of the folders that you may read.")
    return Path(os.path.realpath(place))


def _is_inside(folders: Mapping[str, str], place: Path) -> bool:
    real = Path(os.path.realpath(place))
    return any(real.is_relative_to(os.path.realpath(folder)) for folder in folders.values())


@contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise RefusedError("no_such_file", f"{path}: {getattr(error, 'strerror', error)}.") from None
