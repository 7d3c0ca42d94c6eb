"""A job's checkpoint in FABRIC_STORE, where it outlives its node, and for a time the job.

A replica's record lists its last snapshots, and is written after their files. A file's key is used once, so
an upload that breaks off spoils nothing, and a later run can refer to an earlier one's files.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import FailFast

from fabric_jobs.storage import trees
from fabric_jobs.storage.errors import Missing
from fabric_jobs.storage.layout import (
    Replica,
    checkpoint_prefix,
    job_prefix,
    kept_checkpoint,
    superseded_runs,
)
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.staging import read_receipt
from fabric_jobs.storage.store import Store, verified
from fabric_schemas.manifest import MAX_MANIFEST_BYTES, File, Files, Subfolders
from fabric_schemas.model import Model


class Snapshot(Model):
    """A checkpoint folder at a moment when no file was being written. Each `stored_as` is a whole key."""

    files: Files = ()
    folders: Subfolders = ()
    other_links: dict[str, str] = {}
    """The text of each link that leads elsewhere, such as to a volume, or nowhere."""
    began_ms: int = 0
    """When the job began to write what is new in it."""

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files if not file.link_to)


class Record(Model):
    snapshots: Annotated[tuple[Snapshot, ...], FailFast()]
    """The newest first."""
    as_of_ms: int = 0
    """When the folder was last seen to be as the newest says."""
    is_final: bool = False
    """Its run has ended, so the replica was not lost."""


class Kept(Model):
    snapshot: Snapshot
    until_ms: int


def read_record(store: Store, replica: Replica) -> Record | None:
    with suppress(Missing):
        return Record.model_validate_json(store.read_within(replica.checkpoint_record, MAX_MANIFEST_BYTES))
    # A pod of 0.1.0 saves its checkpoint once, at its end.
    if receipt := read_receipt(store, replica.checkpoint_receipt):
        files = (_stored_as(file, f"{replica.checkpoint}/{file.path}") for file in receipt.files)
        return Record(snapshots=(Snapshot(files=tuple(files)),), is_final=True)
    return None


def write_record(store: Store, replica: Replica, record: Record) -> None:
    store.write(replica.checkpoint_record, record.model_dump_json(exclude_defaults=True).encode())


def supersede(store: Store, job: str, runs: int) -> None:
    """Call it before `latest`. A node that counts as lost may be alive, and must delete no more files."""
    store.write(superseded_runs(job), b"%d" % runs)


def is_superseded(store: Store, replica: Replica) -> bool:
    with suppress(Missing):
        return int(store.read(superseded_runs(replica.job))) >= replica.run
    return False


def latest(store: Store, job: str, runs: int, replicas: int) -> Snapshot | None:
    """What the replicas of the last of these runs had saved, as if they had shared the folder."""
    in_part = None
    for run in range(runs, 0, -1):
        keys = [Replica(job, run, index) for index in range(replicas)]
        records = {key: record for key in keys if (record := read_record(store, key))}
        if not records:
            continue
        newest = _merged({key: record.snapshots[0] for key, record in records.items()})
        if len(records) < replicas:
            in_part = in_part or (newest if newest.files else None)
            continue
        # What the others saved after a replica was last heard of may lack that one's part.
        cut_ms = min((record.as_of_ms for record in records.values() if not record.is_final), default=None)
        whole = _merged({key: _as_of(record, cut_ms) for key, record in records.items()})
        return whole if whole.files else newest
    return in_part


def restore(store: Store, snapshot: Snapshot, destination: Path) -> None:
    trees.rebuild(destination, snapshot.files, snapshot.folders, lambda file: store.stream(file.key))
    for path, text in snapshot.other_links.items():
        trees.link(destination, path, text)


def keep(
    store: Store, job: str, runs: int, replicas: int, until_ms: int, resumed: str | None = None
) -> Kept | None:
    """Settle the checkpoint of a job that has ended, and drop its older ones. Safe to repeat."""
    prefix, kept = checkpoint_prefix(job), read_kept(store, job)
    if kept is None:
        if latest(store, job, runs, replicas) is None:
            return None
        supersede(store, job, runs)
        if not (snapshot := latest(store, job, runs, replicas)) or not snapshot.files:
            return None
        # A pod wrote the records, and must not have a service copy what is another job's.
        own = tuple(f"{each}/" for each in (prefix, job_prefix(job), checkpoint_prefix(resumed or job)))
        files = _gathered(store, [file for file in snapshot.files if file.key.startswith(own)], prefix)
        kept = Kept(snapshot=snapshot.model_copy(update={"files": files}), until_ms=until_ms)
        store.write(kept_checkpoint(job), kept.model_dump_json(exclude_defaults=True).encode())
    wanted = {kept_checkpoint(job), superseded_runs(job), *(file.key for file in kept.snapshot.files)}
    unwanted = [key for key, _ in store.walk(prefix) if key not in wanted]
    transfer_each(unwanted, lambda _: 0, store.delete)
    return kept


def read_kept(store: Store, job: str) -> Kept | None:
    with suppress(Missing):
        return Kept.model_validate_json(store.read_within(kept_checkpoint(job), MAX_MANIFEST_BYTES))
    return None


def _as_of(record: Record, cut_ms: int | None) -> Snapshot:
    begun = (each for each in record.snapshots if cut_ms is None or each.began_ms <= cut_ms)
    return next(begun, record.snapshots[-1])


def _merged(snapshots: dict[Replica, Snapshot]) -> Snapshot:
    """The newest copy of each file, unless all were given it and one has deleted it since."""
    paths = [{file.path for file in snapshot.files} for snapshot in snapshots.values()]
    files: dict[str, File] = {}
    for key, snapshot in snapshots.items():
        for file in snapshot.files:
            is_own = file.key.startswith((f"{key.checkpoint_files}/", f"{key.checkpoint}/"))
            is_newest = file.path not in files or (file.modified_ms or 0) > (
                files[file.path].modified_ms or 0
            )
            if is_newest and (is_own or all(file.path in each for each in paths)):
                files[file.path] = file
    folders = {each.path: each for snapshot in reversed(snapshots.values()) for each in snapshot.folders}
    links = {path: text for each in reversed(snapshots.values()) for path, text in each.other_links.items()}
    filled = {str(parent) for path in files for parent in Path(path).parents}
    return Snapshot(
        files=tuple(files.values()),
        other_links={path: text for path, text in links.items() if path not in files},
        folders=tuple(each for path, each in folders.items() if path not in filled),
    )


def _gathered(store: Store, files: Sequence[File], prefix: str) -> tuple[File, ...]:
    """The files, with those under another prefix, which will be cleared sooner, copied to this one."""
    strays = {file.key: file for file in files if not file.key.startswith(f"{prefix}/")}

    def copy(file: File) -> None:
        chunks = verified(store.stream(file.key), trees.digest(file), store.url(file.key))
        store.write(f"{prefix}/{file.sha256}", chunks, size_bytes=file.size_bytes)

    transfer_each(list(strays.values()), lambda file: file.size_bytes, copy)
    return tuple(
        _stored_as(file, f"{prefix}/{file.sha256}") if file.key in strays else file for file in files
    )


def _stored_as(file: File, key: str) -> File:
    return file.model_copy(update={"stored_as": key})
