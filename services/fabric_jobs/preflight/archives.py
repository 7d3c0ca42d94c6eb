"""A job's source, fixed as an archive in Fabric's store."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile, gettempdir, mkdtemp
from typing import IO, NamedTuple

from fabric_jobs.preflight import git
from fabric_jobs.preflight.git_checkout import check_out_whole
from fabric_jobs.preflight.git_urls import Permit, permit_nothing, server_of
from fabric_jobs.preflight.lookups import Lookups
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.storage import StorageError, Store
from fabric_jobs.storage.deletions import check_not_being_deleted
from fabric_jobs.storage.folder import remove_tree
from fabric_jobs.storage.ownership import Reader
from fabric_jobs.storage.sources import Archive, archive_name, pack_folder
from fabric_jobs.storage.store import chunks_of
from fabric_schemas.spec import FixedSource


class Archived(NamedTuple):
    source: FixedSource
    size_bytes: int
    """The least that it takes of a run's scratch."""
    omissions: tuple[str, ...] = ()
    """What its user would expect in it and will not find. Of an upload, only the client knows."""


class Archives:
    """With `keep` off, as for `fabctl check`, a source is packed but nothing is stored."""

    def __init__(self, lookups: Lookups, store: Store, team: str, *, keep: bool) -> None:
        self._lookups = lookups
        self._store = store
        self._team = team
        self._keep = keep

    async def uploaded(self, source: FixedSource) -> Archived:
        name = archive_name(self._team, source.digest)
        size_bytes = await self._lookups.in_thread(
            self._team, self._store.root, lambda: self._stored_size(name)
        )
        if size_bytes is None:
            cause = f"team {self._team} has uploaded no such archive, or it has passed its retention"
            raise Refused(f"{cause}: submit the folder again")
        return Archived(source, size_bytes)

    async def from_folder(
        self, path: str, exclude: Collection[Path], reader: Reader | None = None
    ) -> Archived:
        pack = partial(pack_folder, Path(path), exclude=exclude)
        if reader:
            pack = partial(pack, check_folder=reader.check_folder)
        return await self._lookups.in_thread(self._team, path, partial(self._keep_packed, pack))

    async def from_git(
        self, url: str, ref: str, *, permit: Permit = permit_nothing, patience_s: float = 60
    ) -> Archived:
        """`permit` is asked before any place that the repository names is contacted.

        Submodules and large files get `patience_s`, which should be well inside the time limit of a look-up.
        """
        async with self._lookups.turn(self._team, server_of(url)):
            commit = await git.resolve_ref(url, ref)
            folder = Path(mkdtemp(prefix="fabric-git-"))
            try:
                path = await asyncio.to_thread(folder.resolve)
                omissions = await check_out_whole(url, commit, path, permit, patience_s)
                # What was committed counts, even if an ignore file lists it.
                pack = partial(pack_folder, path, use_ignore_files=False)
                packed = await self._lookups.in_thread(
                    self._team, gettempdir(), partial(self._keep_packed, pack)
                )
            finally:
                await asyncio.to_thread(remove_tree, folder)
        source = FixedSource(digest=packed.source.digest, git=url, commit=commit)
        return Archived(source, packed.size_bytes, omissions + packed.omissions)

    def _keep_packed(self, pack: Callable[[IO[bytes]], Archive]) -> Archived:
        with TemporaryFile() as file:
            archive = pack(file)
            name = archive_name(self._team, archive.digest)
            if self._keep and self._stored_size(name) is None:
                file.seek(0)
                try:
                    self._store.write(name, chunks_of(file))
                except StorageError as error:
                    raise _store_is_down(error) from error
        return Archived(FixedSource(digest=archive.digest), archive.size_bytes, archive.omissions)

    def _stored_size(self, name: str) -> int | None:
        try:
            check_not_being_deleted(self._store, name)
            return self._store.size(name)
        except StorageError as error:
            raise _store_is_down(error) from error


def _store_is_down(error: StorageError) -> Unavailable:
    # Whatever is wrong with Fabric's own store, it is not the job's fault.
    return Unavailable(f"Fabric's store: {error.detail}")
