"""Makes a folder again from its list, as the job left it: times, executable bits, links and empty folders."""

import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from fabric_jobs.storage.errors import Refused
from fabric_jobs.storage.folder import Folder, file_errors
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.store import Digest, Store, verified
from fabric_schemas.manifest import File, Subfolder

# Object stores take no control characters, and S3 at most 1,024 bytes with the prefix. Some turn \ into /.
_AWKWARD = re.compile(r"[\x00-\x1f\x7f\\\ufffe\uffff]")
_MAX_KEY_BYTES = 768


def escaped_key(path: str) -> str:
    return f"escaped/{sha256(path.encode()).hexdigest()}"


def key_in(store: Store, path: str) -> str | None:
    """What a file must be stored as, if not as its path."""
    is_awkward = _AWKWARD.search(path) or len(path.encode()) > _MAX_KEY_BYTES
    return escaped_key(path) if is_awkward and not isinstance(store, Folder) else None


def digest(file: File) -> Digest:
    return Digest(file.size_bytes, file.sha256)


def rebuild(
    root: Path,
    files: Sequence[File],
    folders: Sequence[Subfolder],
    read: Callable[[File], Iterable[bytes]],
) -> None:
    """Write each file from `read`, checked against its digest. Safe to repeat."""
    destination = Folder(root)
    with file_errors(root):
        root.mkdir(parents=True, exist_ok=True)
    transfer_each(
        [file for file in files if not file.link_to],
        lambda file: file.size_bytes,
        lambda file: destination.write(file.path, verified(read(file), digest(file), file.path)),
    )
    finish(root, files, folders)


def finish(root: Path, files: Sequence[File], folders: Sequence[Subfolder]) -> None:
    """Add all that is not content, once every file but the links is there."""
    entries: list[File | Subfolder] = [*files, *folders]
    # Links come last, so that nothing is made through one.
    for entry in sorted(entries, key=lambda entry: entry.link_to is not None):
        path = root / entry.path
        if entry.link_to:
            link(root, entry.path, link_text(entry.path, entry.link_to))
        elif isinstance(entry, File):
            with suppress(OSError):  # some network file systems keep neither
                _mark(path, entry)
        else:
            Folder(root).refuse_links(entry.path)
            with file_errors(path):
                path.mkdir(parents=True, exist_ok=True)


def link_text(path: str, link_to: str) -> str:
    return os.path.relpath(f"/{link_to}", f"/{path.rpartition('/')[0]}")


def _mark(path: Path, file: File) -> None:
    if file.executable:
        mode = stat.S_IMODE(path.stat().st_mode)
        path.chmod(mode | (mode & 0o444) >> 2)
    if file.modified_ms is not None:
        os.utime(path, ns=(file.modified_ms * 1_000_000,) * 2)


def link(root: Path, path: str, text: str) -> None:
    place = root / path
    if Path(os.path.realpath(place.parent)) != (root.resolve() / path).parent:
        raise Refused(str(place), "is reached through a link, which Fabric does not follow")
    with file_errors(place):
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        place.symlink_to(text)


def can_hold_links(store: Store) -> bool:
    """No bucket can, and not every file system."""
    with suppress(OSError):
        if isinstance(store, Folder):
            Path(store.root).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=store.root) as trial:
                Path(trial, "link").symlink_to("nothing")
            return True
    return False
