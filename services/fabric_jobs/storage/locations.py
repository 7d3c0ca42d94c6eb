"""From a location, as a user writes it, to a store."""

import os
from pathlib import Path

from fabric_jobs.storage.errors import Refused
from fabric_jobs.storage.folder import Folder
from fabric_jobs.storage.store import Store

SCHEMES = ("s3", "gs", "az", "abfs", "abfss")


def is_remote(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def local_path(location: str) -> Path:
    return Path(location.removeprefix("file://")).absolute()


def real_location(location: str) -> str:
    return location.rstrip("/") if is_remote(location) else os.path.realpath(location.removeprefix("file://"))


def host_of(location: str) -> str:
    """What hangs as one: a bucket, or the top of a path, which stands for its file system."""
    return "/".join(location.removeprefix("file://").split("/")[:3])


def is_under(place: str, folder: str) -> bool:
    """By whole steps: `/data` covers `/data/x`, and not `/database`."""
    return f"{place}/".startswith(f"{folder.rstrip('/')}/")


def key_within(store: str, location: str) -> str | None:
    """The location's key, if it is inside the store. Blocks, as it follows links."""
    root, place = f"{real_location(store).rstrip('/')}/", real_location(location)
    return place.removeprefix(root) if place.startswith(root) else None


def overlap(one: str, other: str) -> bool:
    """Whether two keys are the same, or one is a folder that holds the other."""
    return is_under(one, other) or is_under(other, one)


def open_store(location: str | Path) -> Store:
    """The store rooted at a path or URL. Nothing is contacted or created until it is used."""
    location = str(location)
    if not is_remote(location):
        return Folder(local_path(location))
    if location.partition("://")[0].lower() not in SCHEMES:
        raise Refused(location, "is not a kind of location Fabric knows; use a path, s3://, gs:// or az://")
    from fabric_jobs.storage.bucket import Bucket  # a client that packs a source folder has no obstore

    return Bucket(location)
