"""Which paths and buckets a job may name. Services open them with rights that a tenant does not have."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from fabric_jobs.preflight.allowed import NotAllowed, check_listed, for_team
from fabric_jobs.preflight.drafting import default_outputs, team_outputs
from fabric_jobs.preflight.outcomes import Refused
from fabric_jobs.storage import is_remote
from fabric_jobs.storage.collect import collect
from fabric_jobs.storage.layout import RESULTS
from fabric_jobs.storage.locations import is_under, overlap, real_location
from fabric_jobs.storage.ownership import Reader
from fabric_schemas.config import Config

_INDIRECTIONS = ("commondir", "objects/info/alternates")


@dataclass(frozen=True)
class Places:
    config: Config
    team: str
    by_tenant: bool
    store: str
    private: tuple[Path, ...] = ()
    """The service's own folders and secrets."""

    @property
    def reader(self) -> Reader | None:
        """An operator may read every team's results anyway."""
        return Reader(self.team, self.config.allowed.shared_results) if self.by_tenant else None

    def check(self, location: str, *, writes: bool = False) -> None:
        """Blocks, as it follows links. It touches the place itself only once that is known to be allowed."""
        if not is_remote(location) and not location.startswith("/"):
            raise Refused(
                "a relative path means nothing where Fabric runs: give a whole path or a bucket's URL"
            )
        place, store = real_location(location), real_location(self.store)
        if self.by_tenant and is_remote(place) and {".", ".."} & set(_unaliased(place).split("/")):
            raise NotAllowed("some stores would read a part of it as `..`: rename it")
        is_shared = not writes and is_under(place, f"{store}/{RESULTS}") and self._is_shared(place)
        if not (is_shared or is_under(place, default_outputs(store, self.team))):
            self._check_outside_store(place, store)
            if self.by_tenant:
                self._check_for_tenant(place, writes=writes)
            else:
                self._check_listed(place)
        if reader := self.reader:
            reader.check_place(place)

    def check_repository(self, path: str) -> None:
        """For one that has passed `check`. Files in a repository can send git to any other."""
        folders = (
            [Path(path + suffix) for suffix in ("", "/.git", ".git", ".git/.git")] if self.by_tenant else []
        )
        if any(each.name == ".git" and each.is_file() for each in folders) or any(map(_leads_away, folders)):
            raise NotAllowed(
                "it borrows from another repository, by a `.git` file, a link or alternates: clone it"
            )

    def _is_shared(self, place: str) -> bool:
        return any(is_under(place, real_location(each)) for each in self.config.allowed.shared_results)

    def _check_outside_store(self, place: str, store: str) -> None:
        # The store holds every team's sources and logs.
        if is_under(_unaliased(place), _unaliased(store)):
            raise NotAllowed("it is inside Fabric's own store")
        # An operator's source folder is packed without the store.
        if (self.by_tenant or is_remote(place)) and is_under(_unaliased(store), _unaliased(place)):
            raise NotAllowed("it contains Fabric's own store: name a folder beside that")

    def _check_for_tenant(self, place: str, *, writes: bool) -> None:
        own = real_location(team_outputs(self.config, self.team, self.store))
        if is_remote(place) or self.config.allowed.paths is not None:
            self._check_listed(place)
        elif not is_under(place, own):
            raise NotAllowed(
                "only an operator may name a path on Fabric's machines: use a bucket, submit a folder with "
                "`fabctl`, or ask for the path to be listed in `allowed.paths`"
            )
        if any(overlap(place, real_location(str(each))) for each in self.private) and not is_under(
            place, own
        ):
            raise NotAllowed("it has files of Fabric's own services in it")
        if self._is_shared(place) and not writes:
            return
        for team, theirs in self._others_outputs():
            # A folder that teams have in common, or that holds this team's, is left to the manifests.
            is_apart = not (is_under(own, theirs) and is_under(place, own))
            if is_apart and overlap(_unaliased(place), _unaliased(theirs)):
                raise NotAllowed(f"team {team} keeps its results there")

    def _others_outputs(self) -> Iterator[tuple[str, str]]:
        for team in self.config.teams:
            theirs = team_outputs(self.config, team, self.store)
            if team != self.team and theirs != default_outputs(self.store, team):
                yield team, real_location(theirs)

    def _check_listed(self, place: str) -> None:
        allowed = self.config.allowed
        kind, entries = ("buckets", allowed.buckets) if is_remote(place) else ("paths", allowed.paths)
        if (listed := for_team(entries, self.team)) is not None:
            check_listed(place, [real_location(entry) for entry in listed], kind)


def _leads_away(folder: Path) -> bool:
    if folder.name.endswith(".git") and folder.is_symlink():
        return True
    if not os.path.lexists(folder / "HEAD"):
        return False
    return any(os.path.lexists(folder / name) for name in _INDIRECTIONS) or any(
        each.reason == "link_leaves_outputs" for each in collect(folder).skipped
    )


def _unaliased(place: str) -> str:
    """One spelling for all that may lead to one bucket. It merges too many, so use it only to refuse."""
    if not is_remote(place):
        return place
    scheme, _, rest = place.partition("://")
    bucket, slash, key = unquote(rest).replace("\\", "/").partition("/")
    if scheme.lower() in ("s3", "gs"):
        return f"{scheme.lower()}://{bucket.rpartition('@')[2].lower()}{slash}{key}"
    return f"az://{bucket.partition('@')[0].lower()}{slash}{key}"
