"""A commit as a recursive clone would give it: with its submodules and large files, or word of why not.

A part that cannot be had does not reject the job, which may well not need it.
"""

import asyncio
from collections.abc import Awaitable
from pathlib import Path
from typing import NamedTuple

from fabric_jobs.preflight.git import check_out, committed_settings, run_git
from fabric_jobs.preflight.git_lfs import fetch_content, fill_pointers
from fabric_jobs.preflight.git_urls import Permit, host_of, permitted_url
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.storage.folder import remove_tree
from fabric_jobs.storage.lfs_pointers import Pointer, read_pointer
from fabric_jobs.storage.source_archive import real_path
from fabric_jobs.storage.source_git import SUBMODULE_MODE
from fabric_jobs.storage.source_omissions import Omission, Omissions, not_fetched, shown
from fabric_jobs.storage.source_selection import select_checkout
from fabric_jobs.storage.sources import MAX_SOURCE_BYTES, MAX_SOURCE_FILES

_MAX_DEPTH = 8
_MAX_SUBMODULES = 200
_NO_ROOM = "the source would pass its limits"
_SUBMODULE_FIX = "mend that, or submit a clone with `source: {path: DIR}`"
_LFS_FIX = "mend that, or use `inputs`"


class _Repository(NamedTuple):
    url: str
    folder: Path
    depth: int = 0


async def check_out_whole(
    url: str, commit: str, folder: Path, permit: Permit, patience_s: float
) -> tuple[str, ...]:
    """Fill an empty folder, and say what it lacks. A part that has not come in `patience_s` is left out."""
    deadline_s = asyncio.get_running_loop().time() + patience_s
    await check_out(url, commit, folder)
    return await _Completion(_Repository(url, folder), permit, deadline_s).run()


class _Completion:
    def __init__(self, top: _Repository, permit: Permit, deadline_s: float) -> None:
        self._top = top
        self._permit = permit
        self._deadline_s = deadline_s
        self._omissions = Omissions(top.folder)
        self._repositories = [top]
        self._submodules_tried = 0
        self._size_bytes = 0
        self._entries = 0

    async def run(self) -> tuple[str, ...]:
        self._entries, self._size_bytes = await asyncio.to_thread(_measure, self._top.folder)
        # Code has the first claim to the room. The list grows as submodules arrive.
        files = [(repository, await self._add_submodules(repository)) for repository in self._repositories]
        for repository, names in files:
            await self._apply_filters(repository, names)
        return self._omissions.clauses()

    async def _add_submodules(self, repository: _Repository) -> list[str]:
        """Returns the names of the repository's own files."""
        listing = await run_git("-C", str(repository.folder), "ls-files", "-z", "--stage")
        files = []
        for facts, _, name in (line.partition("\t") for line in listing.split("\0")[:-1]):
            mode, commit, _ = facts.split()
            if mode != SUBMODULE_MODE:
                files.append(name)
                continue
            folder, cause = repository.folder / name, "something else has its path"
            if await asyncio.to_thread(_is_empty_folder, folder):
                if not (cause := await self._failure(self._add_submodule(repository, name, commit))):
                    continue
                await asyncio.to_thread(_empty, folder)
            omission = not_fetched("submodules that are empty", cause, _SUBMODULE_FIX)
            self._omissions.add(omission, folder, is_folder=True)
        return files

    async def _add_submodule(self, parent: _Repository, name: str, commit: str) -> None:
        self._submodules_tried += 1
        if parent.depth >= _MAX_DEPTH or self._submodules_tried > _MAX_SUBMODULES:
            raise Refused(f"at most {_MAX_SUBMODULES} are fetched, nested {_MAX_DEPTH} deep")
        folder = parent.folder / name
        url = await permitted_url(await _submodule_url(parent.folder, name), parent.url, self._permit)
        try:
            await check_out(url, commit, folder)
        except Unavailable as error:
            # The source's own host has just answered, so it is worth waiting for. Another may never.
            if host_of(url) == host_of(self._top.url):
                raise
            raise Refused(str(error)) from error
        self._take_room(*await asyncio.to_thread(_measure, folder))
        self._repositories.append(_Repository(url, folder, parent.depth + 1))

    async def _apply_filters(self, repository: _Repository, names: list[str]) -> None:
        question = "".join(f"{name}\0" for name in names)
        answer = await run_git(
            "-C", str(repository.folder), "check-attr", "-z", "--stdin", "filter", stdin=question
        )
        fields = answer.split("\0")[:-1]
        filters = {
            repository.folder / name: value for name, value in zip(fields[::3], fields[2::3], strict=True)
        }
        for path, value in filters.items():
            if value not in ("lfs", "set", "unset", "unspecified"):
                what = f"committed through the git filter {shown(value)}, which preflight may lack"
                self._omissions.add(Omission(what, "submit a clone with `source: {path: DIR}`"), path)
        pointers = await asyncio.to_thread(_pointers, list(filters))
        wanted = {path: pointer for path, pointer in pointers.items() if filters[path] == "lfs"}
        cause = await self._failure(self._fetch_large_files(repository, pointers)) if wanted else ""
        await asyncio.to_thread(fill_pointers, repository.folder, wanted)
        for path in await asyncio.to_thread(_pointers, list(pointers)):
            why = (
                (cause or "git-lfs did not fetch them")
                if path in wanted
                else "no filter=lfs in .gitattributes"
            )
            self._omissions.add(not_fetched("only Git LFS pointers", why, _LFS_FIX), path)

    async def _fetch_large_files(self, repository: _Repository, pointers: dict[Path, Pointer]) -> None:
        # git-lfs downloads for every pointer in a commit, whatever its attributes.
        self._take_room(0, sum(pointer.size_bytes for pointer in pointers.values()))
        try:
            await fetch_content(repository.url, repository.folder, self._permit)
        except Unavailable as error:
            raise Refused(str(error)) from error

    def _take_room(self, entries: int, size_bytes: int) -> None:
        if self._entries + entries > MAX_SOURCE_FILES or self._size_bytes + size_bytes > MAX_SOURCE_BYTES:
            raise Refused(_NO_ROOM)
        self._entries += entries
        self._size_bytes += size_bytes

    async def _failure(self, fetch: Awaitable[None]) -> str:
        """Why it failed, or nothing."""
        try:
            async with asyncio.timeout_at(self._deadline_s):
                await fetch
        except Refused as error:
            return str(error)
        except TimeoutError:
            return "they did not arrive in the time that a check may take"
        return ""


async def _submodule_url(checkout: Path, name: str) -> str:
    settings = await committed_settings(checkout, ".gitmodules")
    for key, value in settings.items():
        section = key.removesuffix(".path")
        if key.startswith("submodule.") and key != section and value.rstrip("/") == name:
            if settings.get(f"{section}.update") == "none":
                raise Refused(".gitmodules says `update = none`")
            if url := settings.get(f"{section}.url"):
                return url
    raise Refused(".gitmodules gives no URL")


def _measure(folder: Path) -> tuple[int, int]:
    paths = [item.path for item in select_checkout(folder, ())]
    return len(paths), sum(path.lstat().st_size for path in paths if not path.is_symlink() and path.is_file())


def _pointers(paths: list[Path]) -> dict[Path, Pointer]:
    # A crafted commit can list a file beneath one of its own links.
    return {path: found for path in paths if _is_reached_directly(path) and (found := read_pointer(path))}


def _is_reached_directly(path: Path) -> bool:
    return real_path(path) == path and path.exists()


def _is_empty_folder(path: Path) -> bool:
    return _is_reached_directly(path) and path.is_dir() and not any(path.iterdir())


def _empty(folder: Path) -> None:
    remove_tree(folder)
    folder.mkdir(exist_ok=True)
