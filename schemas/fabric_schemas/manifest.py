"""The list of a job's results. It is written last, so whatever it names is there and was verified."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from fabric_schemas.model import Model

MANIFEST_NAME = "manifest.json"

MAX_OUTPUT_FILES = 1_000_000
"""Of one run, folders included. A manifest is held in memory whole."""
MAX_MANIFEST_BYTES = 2**29

SkipReason = Literal[
    "link_leaves_outputs", "not_a_file", "unsafe_name", "unreadable", "lost_with_node", "too_many_files"
]
_WHY_SKIPPED: dict[SkipReason, str] = {
    "link_leaves_outputs": "a link that leads out of the run's folders",
    "not_a_file": "a pipe, socket, device or loop of links",
    "unsafe_name": "its name is not UTF-8, or its path is too long or too deep",
    "unreadable": "a broken link, or not readable",
    "lost_with_node": "lost with its node",
    "too_many_files": f"all past a run's first {MAX_OUTPUT_FILES:,} files; pack them, as with tar",
}


def _stays_inside(path: str) -> str:
    if "\0" in path or any(part in ("", ".", "..") for part in path.split("/")):
        raise ValueError("must be a relative path with no '.' or '..' in it")
    return path


InnerPath = Annotated[str, AfterValidator(_stays_inside)]


class File(Model):
    """One file, by its path from the folder that the list describes."""

    path: InnerPath
    size_bytes: int = Field(ge=0)
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    modified_ms: int | None = None
    executable: bool | None = None
    link_to: InnerPath | None = Field(None, description="The job left it as a link to this other file.")
    stored_as: InnerPath | None = Field(None, description="Its key, if the store cannot take its name.")

    @property
    def key(self) -> str:
        return self.stored_as or self.path

    def under(self, folder: str) -> Self:
        """As a list of the folder above would have it, before it is stored."""
        link_to = self.link_to and f"{folder}/{self.link_to}"
        return self.model_copy(
            update={"path": f"{folder}/{self.path}", "link_to": link_to, "stored_as": None}
        )


class Subfolder(Model):
    """A folder that no file's path shows: an empty one, or a link to another."""

    path: InnerPath
    link_to: InnerPath | None = None

    def under(self, folder: str) -> Self:
        link_to = self.link_to and f"{folder}/{self.link_to}"
        return self.model_copy(update={"path": f"{folder}/{self.path}", "link_to": link_to})


class Skipped(Model):
    """Something among the outputs that was not copied."""

    path: str
    reason: SkipReason

    @property
    def message(self) -> str:
        return f"{self.path} ({_WHY_SKIPPED[self.reason]})"


# A job can write these lists, and an error for each of a million items would take gigabytes.
Files = Annotated[tuple[File, ...], Field(fail_fast=True)]
Subfolders = Annotated[tuple[Subfolder, ...], Field(fail_fast=True)]


class Receipt(Model):
    """What one replica handed to Fabric's own store, written after the files themselves."""

    files: Files = ()
    folders: Subfolders = ()
    skipped: Annotated[tuple[Skipped, ...], Field(fail_fast=True)] = ()
    log: File | None = None


class Manifest(Model):
    """Everything in a job's results folder."""

    version: Literal[1] = 1
    job: str
    team: str
    submitted_ms: int
    run: int = Field(description="The job's last run.")
    complete: bool = Field(description="Whether that run finished its work. If not, `files` is empty.")
    files: Files = Field((), description="The outputs of the run that finished.")
    partial: Files = Field((), description="What runs that did not finish left behind.")
    logs: Files = ()
    folders: Subfolders | None = None
    skipped: Annotated[tuple[Skipped, ...], Field(fail_fast=True)] = ()

    @property
    def everything(self) -> tuple[File, ...]:
        return self.files + self.partial + self.logs

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_none=True).encode()


def log_path(run: int, replica: int) -> str:
    """Where a replica's log is, in the results folder."""
    return f"logs/run-{run}/replica-{replica}.log"
