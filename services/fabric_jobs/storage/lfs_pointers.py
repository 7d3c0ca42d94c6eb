"""The small files that Git LFS commits in place of large ones."""

import re
import stat
from pathlib import Path
from typing import NamedTuple

_SIZES_BYTES = range(120, 1024)
_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*"
)


class Pointer(NamedTuple):
    sha256: str
    size_bytes: int


def read_pointer(path: Path) -> Pointer | None:
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode) or status.st_size not in _SIZES_BYTES:
        return None
    found = _POINTER.fullmatch(path.read_bytes())
    return Pointer(found[1].decode(), int(found[2])) if found else None
