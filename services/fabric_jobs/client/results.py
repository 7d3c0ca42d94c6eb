"""Fetching a job's results through the gateway, each file checked against the manifest."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote

from fabric_jobs.client.calls import Call
from fabric_jobs.client.transport import Blocking
from fabric_jobs.storage import Refused, trees
from fabric_jobs.storage.folder import Folder
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.store import digest_of, verified
from fabric_schemas.files.errors import closest
from fabric_schemas.manifest import MANIFEST_NAME, File, Manifest


def download(
    client: Blocking,
    manifest: Manifest,
    folder: Path,
    *,
    overwrite: bool = False,
    progress: Callable[[int], None] = lambda size_bytes: None,
) -> None:
    """Copy the results into `folder`, the manifest last. A second call fetches only what is missing.

    Raises `Corrupt` if a file is not what was published, and `Refused` if another file is in the way.
    """
    destination = Folder(folder)

    def make_way(path: str) -> None:
        if not overwrite:
            raise Refused(destination.url(path), "is there already, with other content")

    def received(file: File) -> Iterator[bytes]:
        for chunk in _chunks(client, manifest, file):
            progress(len(chunk))
            yield chunk

    def fetch(file: File) -> None:
        if file.link_to:
            return progress(file.size_bytes)
        if destination.size(file.path) is not None:
            if digest_of(destination.stream(file.path)) == trees.digest(file):
                return progress(file.size_bytes)
            make_way(file.path)
        return destination.write(file.path, verified(received(file), trees.digest(file), file.path))

    listing = manifest.encode()
    if destination.size(MANIFEST_NAME) is not None and destination.read(MANIFEST_NAME) != listing:
        make_way(MANIFEST_NAME)
    folders = manifest.folders or ()
    for path, link_to in (
        *((f.path, f.link_to) for f in manifest.everything),
        *((f.path, f.link_to) for f in folders),
    ):
        if link_to and _is_in_the_way(folder / path, trees.link_text(path, link_to)):
            make_way(path)
    transfer_each(manifest.everything, lambda file: file.size_bytes, fetch)
    trees.finish(folder, manifest.everything, folders)
    destination.write(MANIFEST_NAME, listing)


def read(client: Blocking, manifest: Manifest, path: str) -> bytes:
    """`path` is within `outputs/`, or as the manifest has it. Raises FileNotFoundError or `Corrupt`."""
    files = {file.path: file for file in manifest.everything}
    if (file := files.get(f"outputs/{path}") or files.get(path)) is None:
        meant = closest(path, [each.removeprefix("outputs/") for each in files])
        fix = f"Did you mean '{meant}'?" if meant else "Its manifest lists its files."
        raise FileNotFoundError(f"The results of {manifest.job} have no file '{path}'. {fix}")
    return b"".join(verified(_chunks(client, manifest, file), trees.digest(file), file.path))


def _chunks(client: Blocking, manifest: Manifest, file: File) -> Iterator[bytes]:
    name = quote(file.path) if "\n" not in file.path else trees.escaped_key(file.path)
    return client.stream(Call("GET", f"/v1/jobs/{manifest.job}/files/{name}", bytes))


def _is_in_the_way(place: Path, link_text: str) -> bool:
    return os.path.lexists(place) and not (place.is_symlink() and str(place.readlink()) == link_text)
