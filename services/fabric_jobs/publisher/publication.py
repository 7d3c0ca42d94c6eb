"""Copies a job's staged files to its results folder. Every step is safe to repeat, by any publisher."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fabric_jobs.storage import Corrupt, Refused, Store, trees
from fabric_jobs.storage.folder import Folder
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.results import read_manifest
from fabric_jobs.storage.staging import read_receipt
from fabric_jobs.storage.store import digest_of, verified
from fabric_schemas.manifest import (
    MANIFEST_NAME,
    MAX_OUTPUT_FILES,
    File,
    Manifest,
    Receipt,
    Skipped,
    Subfolder,
    log_path,
)


class NotStagedError(Exception):
    """A replica's files are still on their way from its node."""

    def __init__(self, replica: Replica) -> None:
        super().__init__(replica)
        self.replica = replica


class FinishedRun(NamedTuple):
    number: int
    started: bool
    completed: bool
    promised: bool
    """Whether its files are sure to arrive. If not, whatever has been staged is all there will be."""
    left_nothing: bool = False


@dataclass(frozen=True)
class Publication:
    job: str
    team: str
    submitted_ms: int
    replicas: int
    runs: tuple[FinishedRun, ...]


Calling = Callable[[Store], None]
"""Is told which store is about to be waited for. It raises to give up."""


class _Copy(NamedTuple):
    source: str
    file: File


def publish(publication: Publication, staging: Store, results: Store, calling: Calling) -> Manifest:
    """Copy and verify every file, and then write the manifest."""
    # With nothing staged, every publisher writes the same manifest.
    uses_staging = not all(run.left_nothing for run in publication.runs)
    calling(results)
    if uses_staging and (done := _already_published(publication, results)):
        return done
    manifest, copies = _plan(publication, staging, results, calling)
    calling(results)
    files, folders = manifest.everything, manifest.folders or ()
    if (
        any(each.link_to for each in files) or any(each.link_to for each in folders)
    ) and trees.can_hold_links(results):
        copies = [item for item in copies if not item.file.link_to]
    else:
        # A link to a file becomes a copy, and only the manifest has those to folders.
        files = tuple(file.model_copy(update={"link_to": None}) if file.link_to else file for file in files)
        folders = tuple(folder for folder in folders if not folder.link_to)
    present = {}
    with suppress(Refused):  # credentials that may not list can still publish
        present = dict(results.walk()) if copies else {}

    def read(store: Store, key: str) -> Iterator[bytes]:
        calling(store)
        for chunk in store.stream(key):
            calling(results)
            yield chunk
            calling(store)
        calling(results)

    def copy(item: _Copy) -> None:
        file, expected = item.file, trees.digest(item.file)
        if present.get(file.key) == file.size_bytes and digest_of(read(results, file.key)) == expected:
            return
        chunks = verified(read(staging, item.source), expected, staging.url(item.source))
        results.write(file.key, chunks, size_bytes=file.size_bytes)
        if digest_of(read(results, file.key)) != expected:
            raise Corrupt(results.url(file.key), "checksum mismatch: it did not read back as it was written")

    transfer_each(copies, lambda item: item.file.size_bytes, copy)
    # A publisher that was paused may have planned from a staging area that its successor had cleared.
    if uses_staging and (done := _already_published(publication, results)):
        return done
    calling(results)
    if isinstance(results, Folder):
        trees.finish(Path(results.root), files, folders)
    if copies:
        results.sync(item.file.key for item in copies)
    results.write(MANIFEST_NAME, manifest.encode())
    results.sync([MANIFEST_NAME])
    return manifest


def _already_published(publication: Publication, results: Store) -> Manifest | None:
    with suppress(Refused):
        manifest = read_manifest(results)
        if (manifest.job, manifest.submitted_ms) == (publication.job, publication.submitted_ms):
            return manifest
    return None


def _plan(
    publication: Publication, staging: Store, results: Store, calling: Calling
) -> tuple[Manifest, list[_Copy]]:
    def published(file: File) -> File:
        return file.model_copy(update={"stored_as": trees.key_in(results, file.path)})

    files: list[_Copy] = []
    partial: list[_Copy] = []
    logs: list[_Copy] = []
    folders: list[Subfolder] = []
    skipped: list[Skipped] = []
    for run in publication.runs:
        listed = 0
        for index in range(0 if run.left_nothing else publication.replicas):
            replica = Replica(publication.job, run.number, index)
            folder = _folder_of(run.number, run.completed)
            if publication.replicas > 1:
                folder += f"/replica-{index}"
            calling(staging)
            receipt = read_receipt(staging, replica.receipt)
            if receipt is None:
                if run.promised:
                    raise NotStagedError(replica)
                if run.started:
                    skipped.append(Skipped(path=folder, reason="lost_with_node"))
                continue
            receipt = _within(receipt, max(0, MAX_OUTPUT_FILES - listed))
            listed += len(receipt.files) + len(receipt.folders) + len(receipt.skipped)
            (files if run.completed else partial).extend(
                _Copy(f"{replica.outputs}/{file.key}", published(file.under(folder)))
                for file in receipt.files
            )
            folders += (each.under(folder) for each in receipt.folders)
            skipped += (Skipped(path=f"{folder}/{item.path}", reason=item.reason) for item in receipt.skipped)
            if receipt.log:
                logs.append(
                    _Copy(replica.log, receipt.log.model_copy(update={"path": log_path(run.number, index)}))
                )
    manifest = Manifest(
        job=publication.job,
        team=publication.team,
        submitted_ms=publication.submitted_ms,
        run=publication.runs[-1].number,
        complete=publication.runs[-1].completed,
        files=tuple(item.file for item in files),
        partial=tuple(item.file for item in partial),
        logs=tuple(item.file for item in logs),
        folders=tuple(folders) or None,
        skipped=tuple(skipped),
    )
    return manifest, files + partial + logs


def _within(receipt: Receipt, room: int) -> Receipt:
    """Each replica keeps to the limit by itself, and a gang must keep to it as a whole."""
    if len(receipt.files) + len(receipt.folders) <= room:
        return receipt
    rest = Skipped(path=".", reason="too_many_files")
    return Receipt(files=receipt.files[:room], skipped=(rest,), log=receipt.log)


def _folder_of(run: int, completed: bool) -> str:
    return "outputs" if completed else f"partial/run-{run}"


def omissions(manifest: Manifest) -> list[Skipped]:
    """What the last run left and the results lack."""
    folder = _folder_of(manifest.run, manifest.complete)
    return [item for item in manifest.skipped if f"{item.path}/".startswith(f"{folder}/")]
