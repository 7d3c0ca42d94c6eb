"""An earlier job's outputs as a later job's input: all that its manifest lists, or an error."""

from collections.abc import Iterable
from pathlib import Path

from fabric_jobs.storage import inputs, trees
from fabric_jobs.storage.errors import Missing
from fabric_jobs.storage.folder import Folder, file_errors
from fabric_jobs.storage.locations import open_store
from fabric_jobs.storage.ownership import Reader
from fabric_jobs.storage.results import read_manifest
from fabric_jobs.storage.store import verified
from fabric_schemas.manifest import File, Manifest, Subfolder

_GONE = "it was published, and has since been removed or changed"


def fetch_input(
    location: str,
    destination: Path,
    after: Iterable[str],
    reader: Reader | None = None,
    *,
    may_have_failed: bool = False,
) -> None:
    """Make any input appear at `destination`. `after` are the jobs whose outputs it may be."""
    if reader:
        reader.check_place(location)
    destination.parent.mkdir(parents=True, exist_ok=True)
    for job in after:
        root, found, part = location.partition(f"/{job}/outputs/")
        if found:
            return _fetch(f"{root}/{job}", f"outputs/{part}".rstrip("/"), destination, may_have_failed)
    return inputs.fetch(location, destination, reader)


def _fetch(location: str, part: str, destination: Path, may_have_failed: bool) -> None:
    results = open_store(location)
    try:
        listed = read_manifest(results)
    except Missing as error:
        if may_have_failed:  # a job that never ran has no manifest
            destination.mkdir(exist_ok=True)
            return
        raise Missing(location, _GONE) from error
    part = _through_links(listed, part)
    single = next((file for file in listed.files if file.path == part), None)
    files, folders = ([single], []) if single else _under(listed, part, "", ())
    if not (files or folders or part == "outputs" or Subfolder(path=part) in (listed.folders or ())):
        raise Missing(results.url(part), "that job's outputs have no such file or folder")

    if isinstance(results, Folder):
        for file in files:
            if _size(Path(results.url(file.key))) != file.size_bytes:
                raise Missing(results.url(file.key), _GONE)
        if files or folders:
            inputs.fetch(results.url(part), destination)
            return
    if single:
        chunks = verified(results.stream(single.key), trees.digest(single), results.url(single.key))
        Folder(destination.parent).write(destination.name, chunks)
        trees.finish(destination.parent, [_as(single, destination.name, None)], ())
    else:
        trees.rebuild(destination, files, folders, lambda file: results.stream(file.key))


def _through_links(listed: Manifest, part: str) -> str:
    links = {folder.path: folder.link_to for folder in listed.folders or ()}
    path = ""
    for step in part.split("/"):
        path = f"{path}/{step}" if path else step
        path = links.get(path) or path
    return path


def _under(
    listed: Manifest, part: str, prefix: str, within: tuple[str, ...]
) -> tuple[list[File], list[Subfolder]]:
    """What `part` holds, as it would be at `prefix`. A link that leads out of it becomes a copy."""

    def moved(path: str | None) -> str | None:
        return prefix + path.removeprefix(f"{part}/") if path and path.startswith(f"{part}/") else None

    files = [_as(file, path, moved(file.link_to)) for file in listed.files if (path := moved(file.path))]
    folders = []
    for folder in listed.folders or ():
        if not (path := moved(folder.path)):
            continue
        target = folder.link_to
        folders.append(Subfolder(path=path, link_to=moved(target)))
        if target and not moved(target) and target not in (*within, part):
            more_files, more_folders = _under(listed, target, f"{path}/", (*within, part))
            files, folders = files + more_files, folders + more_folders
    return files, folders


def _as(file: File, path: str, link_to: str | None) -> File:
    return file.model_copy(update={"path": path, "link_to": link_to, "stored_as": file.key})


def _size(path: Path) -> int | None:
    with file_errors(path):
        return path.stat().st_size if path.exists() else None
