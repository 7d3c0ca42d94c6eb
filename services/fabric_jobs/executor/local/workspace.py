"""The work folder, and the claims in it that let a run start only once.

    runs/<run>.<attempt>/<replica>/     work, inputs, outputs, scratch, home and the log
    checkpoints/                        see `checkpoints`
    caches/<team>/
    claims/<run>                        a link to the attempt that started the run

Any executor may prepare an attempt, each in a folder of its own. Creating a link is atomic and fails if it
exists, so only one is ever started. A claim outlives its run, in case a paused executor wakes much later.
"""

import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from fabric_jobs.executor.local.checkpoints import Checkpoints
from fabric_schemas.records import Job, Run

CLAIM_LIFETIME_S = 7 * 24 * 3600
_WITHDRAWN = "withdrawn"
_SHORTCUTS = Path("/tmp")


class RunName(NamedTuple):
    job: str
    run: int
    placed_ms: int
    """Tells it from a run of the same name in a log that has since been replaced."""

    def __str__(self) -> str:
        return f"{self.job}.{self.run}.{self.placed_ms}"

    @classmethod
    def of(cls, job: Job, run: Run) -> Self:
        return cls(job.id, run.number, run.placed_ms)


class ReplicaFolders(NamedTuple):
    root: Path
    work: Path
    inputs: Path
    outputs: Path
    scratch: Path
    home: Path
    own: Path
    log: Path

    @classmethod
    def of(cls, attempt: Path, replica: int) -> Self:
        root = attempt / str(replica)
        return cls(root, *(root / name for name in cls._fields[1:]))

    def create(self) -> None:
        for folder in (self.root, self.work, self.inputs, self.outputs, self.scratch):
            folder.mkdir()

    def hold_no_results(self) -> bool:
        try:
            return self.log.stat().st_size == 0 and not any(self.outputs.iterdir())
        except OSError:
            return False


def make_shortcut(attempt: Path) -> Path:
    """A short path to the attempt. Programs make sockets under TMPDIR, whose paths end at 107 bytes."""
    try:
        _shortcut(attempt).symlink_to(attempt)
    except OSError:
        return attempt
    return _shortcut(attempt)


def short_path(attempt: Path) -> Path:
    """Its shortcut, if it has one."""
    with suppress(OSError):
        if _shortcut(attempt).readlink() == attempt:
            return _shortcut(attempt)
    return attempt


def remove_shortcut(attempt: Path) -> None:
    with suppress(OSError):
        if (shortcut := short_path(attempt)) != attempt:
            shortcut.unlink()


def _shortcut(attempt: Path) -> Path:
    return _SHORTCUTS / f"fabric-{attempt.suffix[1:]}"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._runs, self._claims, self.caches = root / "runs", root / "claims", root / "caches"
        for folder in (self._runs, self._claims, self.caches):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.checkpoints = Checkpoints(root / "checkpoints")

    def new_attempt(self, name: RunName) -> Path:
        attempt = self._runs / f"{name}.{secrets.token_hex(4)}"
        attempt.mkdir()
        return attempt

    def attempts(self) -> dict[Path, RunName]:
        found = {}
        for attempt in self._runs.iterdir():
            with suppress(ValueError):
                job, run, placed_ms, _ = attempt.name.split(".")
                found[attempt] = RunName(job, int(run), int(placed_ms))
        return found

    def neighbours(self, job: Job, folders: ReplicaFolders) -> list[Path]:
        """Where a link among a replica's outputs may lead."""
        own = [folders.work, folders.inputs, folders.scratch, folders.home]
        return [*own, self.checkpoints.of(job), self.caches / job.team]

    def claim(self, name: RunName) -> Path:
        return self._claims / str(name)

    def started(self, name: RunName) -> Path | None:
        """The attempt that started the run, if one did."""
        with suppress(FileNotFoundError):
            if (target := self.claim(name).readlink().name) != _WITHDRAWN:
                return self._runs / target
        return None

    def withdraw(self, name: RunName) -> Path | None:
        """See to it that the run never starts. If it is too late, give the attempt that started it."""
        with suppress(FileExistsError, FileNotFoundError):
            self.claim(name).symlink_to(_WITHDRAWN)
        return self.started(name)

    def expire_claims(self) -> None:
        """Age counts from when the run's folder was last seen, however long the run lasted."""
        for claim in self._claims.iterdir():
            with suppress(OSError):
                if claim.exists():
                    os.utime(claim, follow_symlinks=False)
                elif time.time() - claim.lstat().st_mtime > CLAIM_LIFETIME_S:
                    claim.unlink()
