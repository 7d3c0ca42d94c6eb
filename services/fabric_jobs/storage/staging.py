"""Moves what a replica leaves behind into FABRIC_STORE, where it outlives the node."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fabric_jobs.storage.collect import Collected, collect
from fabric_jobs.storage.errors import Missing
from fabric_jobs.storage.folder import Folder, file_errors
from fabric_jobs.storage.layout import Replica
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.store import Store
from fabric_jobs.storage.trees import key_in
from fabric_schemas.manifest import MAX_MANIFEST_BYTES, MAX_OUTPUT_FILES, File, Receipt, Skipped


def stage(
    store: Store, replica: Replica, *, outputs: Path, log: Path | None = None, neighbours: Sequence[Path] = ()
) -> Receipt:
    """Upload a finished replica's files, and then the receipt that vouches for them. Safe to repeat.

    `neighbours` are the run's other folders, into which a link among the outputs may lead.
    """
    staged_log = None
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if log is not None and stat.S_ISREG((status := log.lstat()).st_mode) and os.access(log, os.R_OK):
            staged_log = _upload(store, replica.prefix, Collected("log", log, status))
    found, files = collect(outputs, neighbours, MAX_OUTPUT_FILES), list[File]()
    transfer_each(
        found.files,
        lambda item: item.size_bytes,
        lambda item: files.append(_upload(store, replica.outputs, item)),
    )
    files.sort(key=lambda file: file.path)
    # The first receipt stands: a paused executor may have read a folder that its successor had cleared.
    if earlier := read_receipt(store, replica.receipt):
        return earlier
    receipt = Receipt(files=tuple(files), folders=found.folders, skipped=found.skipped, log=staged_log)
    store.write(replica.receipt, receipt.model_dump_json(exclude_none=True).encode())
    store.sync([replica.receipt, *(f"{replica.outputs}/{file.key}" for file in files)])
    return receipt


def stage_nothing(store: Store, replica: Replica) -> None:
    """For a replica whose files cannot be read, so that its job is published as incomplete."""
    receipt = Receipt(skipped=(Skipped(path=".", reason="unreadable"),))
    store.write(replica.receipt, receipt.model_dump_json(exclude_none=True).encode())


def read_receipt(store: Store, key: str) -> Receipt | None:
    with suppress(Missing):
        return Receipt.model_validate_json(store.read_within(key, MAX_MANIFEST_BYTES))
    return None


def _upload(store: Store, prefix: str, item: Collected) -> File:
    stored_as = key_in(store, item.path)
    send = store.adopt if isinstance(store, Folder) and not item.is_borrowed else store.upload
    with file_errors(item.source):
        return item.as_file(*send(f"{prefix}/{stored_as or item.path}", item.source), stored_as)
