"""A job's source as an archive named by its content.

This module blocks, and needs only what the client installs.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import IO

from fabric_jobs.storage.source_archive import (
    MAX_SOURCE_BYTES,
    MAX_SOURCE_FILES,
    Archive,
    SourceError,
    inspect_archive,
    unpack,
    write_archive,
)
from fabric_jobs.storage.source_entries import entries_of
from fabric_jobs.storage.source_omissions import Omissions
from fabric_jobs.storage.source_selection import select_checkout, select_folder

__all__ = [
    "MAX_SOURCE_BYTES",
    "MAX_SOURCE_FILES",
    "Archive",
    "SourceError",
    "archive_name",
    "inspect_archive",
    "pack_folder",
    "unpack",
]


def archive_name(team: str, digest: str) -> str:
    """Where an archive is kept in the system's store. Knowing a digest gives no other team's source."""
    return f"sources/{team}/{digest.removeprefix('sha256:')}.tar.gz"


def pack_folder(
    folder: Path,
    out: IO[bytes],
    exclude: Collection[Path] = (),
    *,
    use_ignore_files: bool = True,
    check_folder: Callable[[Path], None] = lambda _: None,
) -> Archive:
    """Write a folder to `out` as a gzipped tar, without what is ignored or in `exclude`.

    With `use_ignore_files` off, the folder is a fresh checkout, in which everything was committed.
    `check_folder` sees each subfolder before any file is read, and may refuse it.
    """
    try:
        folder = folder.resolve()
        if not folder.is_dir():
            raise SourceError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
        omissions = Omissions(folder)
        excluded = {path.resolve() for path in exclude}
        selected = (
            select_folder(folder, excluded, omissions)
            if use_ignore_files
            else select_checkout(folder, excluded)
        )
        # Listing comes first, so that a folder past the limits is refused before it is packed.
        entries = entries_of(folder, selected, omissions)
        for entry in entries:
            if entry.isdir():
                check_folder(folder / entry.name)
        archive = write_archive(folder, entries, out)
    except OSError as error:
        cause = error.strerror or "it changed while it was being read"
        raise SourceError(f"cannot pack {error.filename or folder}: {cause}") from error
    return replace(archive, omissions=omissions.clauses())
