"""Whose results a place holds, by their manifests. Calls block."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json

from fabric_jobs.storage.errors import Refused
from fabric_jobs.storage.locations import is_remote, is_under, open_store, real_location
from fabric_schemas.files.errors import printable
from fabric_schemas.manifest import MANIFEST_NAME

_JOB_ID = re.compile(r"[0-9a-z]{14}(-[0-9]+)?")
_HEAD_BYTES = 512


class ForeignResults(Refused):
    """They are another team's."""


class Reader:
    """A team, for which a service would read with rights of its own."""

    def __init__(self, team: str, shared: Iterable[str]) -> None:
        self._team, self._shared = team, tuple(shared)

    def check_place(self, location: str) -> None:
        """Refuse a place among a job's results, which are always in a folder named by its id."""
        steps = real_location(location).split("/")
        for end in range(3 if is_remote(location) else 1, len(steps)):
            self.check_folder("/".join(steps[: end + 1]))

    def check_files(self, location: str, keys: Iterable[str]) -> None:
        """Refuse a folder that holds results, going by the files under it."""
        for key in keys:
            if key.endswith(f"/{MANIFEST_NAME}"):
                self.check_folder(f"{location.rstrip('/')}/{key.rpartition('/')[0]}")

    def check_subfolders(self, path: str) -> None:
        """The same for a folder that will only be linked to, and may be too large to walk."""
        for subfolder in _subfolders(path):
            self.check_folder(subfolder)

    def check_folder(self, folder: str | Path) -> None:
        if not _JOB_ID.fullmatch(str(folder).rpartition("/")[2]):
            return
        owner = _owner_of(folder) or self._team
        place = real_location(str(folder))
        if owner != self._team and not any(is_under(place, real_location(each)) for each in self._shared):
            fix = "the operator can open their place to all in `allowed.shared_results`"
            raise ForeignResults(str(folder), f"it has results of team {owner} in it: {fix}")


def _owner_of(folder: str | Path) -> str | None:
    """From the start of its manifest alone, since any job could have written a huge one."""
    with suppress(Refused, ValueError):
        head = next(open_store(folder).stream(MANIFEST_NAME), b"")[:_HEAD_BYTES]
        match from_json(head, allow_partial=True):
            case {"version": _, "job": _, "team": str(team)}:
                return printable(team, 63)
    return None


def _subfolders(path: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(path) as entries:
        yield from (entry.path for entry in entries)
