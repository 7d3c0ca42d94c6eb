"""Copies a job's staged files to its results folder. Every step is safe to repeat, by any publisher."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from fabric_jobs.storage import Corrupt, Refused, Store
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.results import read_manifest
from fabric_jobs.storage.staging import digest, read_receipt
from fabric_jobs.storage.store import digest_of, verified
from fabric_schemas.manifest import MANIFEST_NAME, File, Manifest, Skipped, log_path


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


class _Copy(NamedTuple):
    source: str
    file: File


def publish(publication: Publication, staging: Store, results: Store, check: Callable[[], None]) -> Manifest:
    """Copy and verify every file, and then write the manifest. `check` raises to give up."""
    # With nothing staged, every publisher writes the same manifest.
    uses_staging = not all(run.left_nothing for run in publication.runs)
    if uses_staging and (done := _already_published(publication, results)):
        return done
    manifest, copies = _plan(publication, staging)
    present = {}
    with suppress(Refused):  # credentials that may not list can still publish
        present = dict(results.walk()) if copies else {}

    def read(store: Store, key: str) -> Iterator[bytes]:
        check()
        for chunk in store.stream(key):
            check()
            yield chunk

    def copy(item: _Copy) -> None:
        file, expected = item.file, digest(item.file)
        if present.get(file.path) == file.size_bytes and digest_of(read(results, file.path)) == expected:
            return
        chunks = verified(read(staging, item.source), expected, staging.url(item.source))
        results.write(file.path, chunks, size_bytes=file.size_bytes)
        if digest_of(read(results, file.path)) != expected:
            raise Corrupt(results.url(file.path), "checksum mismatch: it did not read back as it was written")

    transfer_each(copies, lambda item: item.file.size_bytes, copy)
    # A publisher that was paused may have planned from a staging area that its successor had cleared.
    if uses_staging and (done := _already_published(publication, results)):
        return done
    check()
    if copies:
        results.sync(item.file.path for item in copies)
    results.write(MANIFEST_NAME, manifest.encode())
    results.sync([MANIFEST_NAME])
    return manifest


def _already_published(publication: Publication, results: Store) -> Manifest | None:
    with suppress(Refused):
        manifest = read_manifest(results)
        if (manifest.job, manifest.submitted_ms) == (publication.job, publication.submitted_ms):
            return manifest
    return None


def _plan(publication: Publication, staging: Store) -> tuple[Manifest, list[_Copy]]:
    files: list[_Copy] = []
    partial: list[_Copy] = []
    logs: list[_Copy] = []
    skipped: list[Skipped] = []
    for run in publication.runs:
        for index in range(0 if run.left_nothing else publication.replicas):
            replica = Replica(publication.job, run.number, index)
            folder = "outputs" if run.completed else f"partial/run-{run.number}"
            if publication.replicas > 1:
                folder += f"/replica-{index}"
            receipt = read_receipt(staging, replica.receipt)
            if receipt is None:
                if run.promised:
                    raise NotStagedError(replica)
                if run.started:
                    skipped.append(Skipped(path=folder, reason="lost_with_node"))
                continue
            (files if run.completed else partial).extend(
                _Copy(f"{replica.outputs}/{file.path}", _at(f"{folder}/{file.path}", file))
                for file in receipt.files
            )
            skipped += (Skipped(path=f"{folder}/{item.path}", reason=item.reason) for item in receipt.skipped)
            if receipt.log:
                logs.append(_Copy(replica.log, _at(log_path(run.number, index), receipt.log)))
    manifest = Manifest(
        job=publication.job,
        team=publication.team,
        submitted_ms=publication.submitted_ms,
        run=publication.runs[-1].number,
        complete=publication.runs[-1].completed,
        files=tuple(item.file for item in files),
        partial=tuple(item.file for item in partial),
        logs=tuple(item.file for item in logs),
        skipped=tuple(skipped),
    )
    return manifest, files + partial + logs


def _at(path: str, file: File) -> File:
    return File(path=path, size_bytes=file.size_bytes, sha256=file.sha256, modified_ms=file.modified_ms)
