"""A job's inputs: each is one file or a whole folder, at a path or in a bucket."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fabric_jobs.storage.errors import Missing, Refused
from fabric_jobs.storage.folder import Folder, file_errors
from fabric_jobs.storage.input_paths import InputPaths, input_paths
from fabric_jobs.storage.locations import is_remote, local_path, open_store
from fabric_jobs.storage.ownership import Reader
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.source_omissions import some_of
from fabric_jobs.storage.store import Entry, Store

if TYPE_CHECKING:
    from fabric_jobs.storage.s3_keys import S3Keys

MAX_INPUT_OBJECTS = 2_000_000
"""Their list is held in memory."""


class Survey(NamedTuple):
    size_bytes: int
    notes: tuple[str, ...] = ()
    """Clauses on the objects that the job will find under another name than their key."""


def survey(location: str, reader: Reader | None = None) -> Survey:
    """Raises `Missing` if nothing is at `location`, or `Refused` for a key that no path can stand for."""
    if is_remote(location):
        if single := _single_object(location):
            return Survey(single[1].size_bytes)
        files = _paths(open_store(location), reader).files
        moved = sorted(f"{entry.key} as {path}" for path, entry in files.items() if path != entry.key)
        notes = (
            (f"keys that cannot be paths are staged under other names: {some_of(moved)}",) if moved else ()
        )
        return Survey(sum(entry.size_bytes for entry in files.values()), notes)
    with file_errors(location):
        path = local_path(location).resolve(strict=True)
        return Survey(
            sum(entry.size_bytes for entry in Folder(path).walk()) if path.is_dir() else path.stat().st_size
        )


def fetch(location: str, destination: Path, reader: Reader | None = None) -> None:
    """Make the input appear at `destination`: a download from a bucket, or a link to a path."""
    with file_errors(location):
        destination.parent.mkdir(parents=True, exist_ok=True)
        if not is_remote(location):
            source = local_path(location).resolve(strict=True)
            destination.unlink(missing_ok=True)
            destination.symlink_to(source)
        elif single := _single_object(location):
            single[0].download(single[1].key, destination)
        else:
            _fetch_folder(open_store(location), destination, reader)


def _fetch_folder(store: Store, destination: Path, reader: Reader | None) -> None:
    paths, exact = _paths(store, reader), _exact_keys(store)
    for folder in sorted({"", *paths.folders}):
        (destination / folder).mkdir(exist_ok=True)

    def download(path: str) -> None:
        key, size_bytes = paths.files[path]
        if exact and (key != path or not key.isprintable()):
            exact.download(key, destination / path)
        elif not exact and size_bytes == 0 and store.size(key) is None:
            # obstore lists a folder's marker without its slash.
            (destination / path).mkdir(exist_ok=True)
        else:
            store.download(key, destination / path)

    transfer_each(list(paths.files), lambda path: paths.files[path].size_bytes, download)


def _single_object(location: str) -> tuple[Store, Entry] | None:
    parent, _, name = location.rpartition("/")
    if not name or parent.endswith("/"):
        return None
    store = open_store(parent)
    size_bytes = store.size(name)
    # Some stores answer for a folder as if it were an empty object.
    if size_bytes is None or (size_bytes == 0 and _holds_objects(open_store(location))):
        return None
    return store, Entry(name, size_bytes)


def _holds_objects(store: Store) -> bool:
    return any((_exact_keys(store) or store).walk())


def _paths(store: Store, reader: Reader | None) -> InputPaths:
    entries = list(islice((_exact_keys(store) or store).walk(), MAX_INPUT_OBJECTS + 1))
    if not entries:
        raise Missing(store.root, "no object has this name or prefix")
    if len(entries) > MAX_INPUT_OBJECTS:
        fix = "pack them into archives, or have the job read them itself"
        raise Refused(store.root, f"has more than the limit of {MAX_INPUT_OBJECTS:,} objects: {fix}")
    if reader:
        reader.check_files(store.root, (entry.key for entry in entries))
    return input_paths(store.root, entries)


def _exact_keys(store: Store) -> "S3Keys | None":
    if not store.root.lower().startswith("s3://"):
        return None
    from fabric_jobs.storage.s3_keys import S3Keys  # botocore is slow to load

    return S3Keys(store.root)
