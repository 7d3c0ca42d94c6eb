"""Checkpoints on one machine. A job's runs and replicas share a folder, which is kept where it is.

<job>.<submitted>/          the folder
<job>.<submitted>.until     when it may go, once its job has ended without success
"""

import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from fabric_jobs.storage import Missing, Refused, trees
from fabric_jobs.storage.collect import collect
from fabric_jobs.storage.folder import file_errors, remove_tree
from fabric_schemas.records import Job

_UNTIL = ".until"


class Checkpoints:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(mode=0o700, exist_ok=True)

    def of(self, job: Job) -> Path:
        return self._root / f"{job.id}.{job.submitted_ms}"

    def create(self, job: Job) -> None:
        """An earlier run may have put something else in its place."""
        if not (folder := self.of(job)).is_dir():
            folder.unlink(missing_ok=True)
            folder.mkdir()

    def size_bytes(self, job: Job) -> int | None:
        """None if it holds no file."""
        found = collect(self.of(job))
        return found.size_bytes if found.files else None

    def start_from(self, earlier: str, job: Job) -> None:
        """Give a job its own copy of another's checkpoint, so that the same one can be resumed again."""
        if self.of(job).exists():
            return
        source = max(
            (each for each in self._root.glob(f"{earlier}.*") if each.name.count(".") == 1), default=None
        )
        if source is None:
            raise Missing(f"the checkpoint of job {earlier}", "this executor's work folder no longer has it")
        unfinished = Path(f"{self.of(job)}.{secrets.token_hex(4)}")
        try:
            with file_errors(source):
                self._copy(source, unfinished)
                unfinished.rename(self.of(job))
        finally:
            remove_tree(unfinished)

    @staticmethod
    def _copy(source: Path, unfinished: Path) -> None:
        found = collect(source)
        if unreadable := [
            item.path
            for item in found.skipped
            if item.reason == "unreadable" and not (source / item.path).is_symlink()
        ]:
            raise Refused(f"the checkpoint's {unreadable[0]}", "cannot be read")
        sockets = {source / item.path for item in found.skipped if item.reason == "not_a_file"}
        shutil.copytree(
            source,
            unfinished,
            symlinks=True,
            ignore=lambda folder, names: [name for name in names if Path(folder, name) in sockets],
        )
        # A link that was absolute would still lead into the earlier job's folder.
        for path, link_to in (
            *((f.path, f.link_to) for f in found.files),
            *((f.path, f.link_to) for f in found.folders),
        ):
            if link_to:
                trees.link(unfinished, path, trees.link_text(path, link_to))

    def listing(self) -> dict[Path, str]:
        """Each folder, and its job."""
        return {each: each.name.partition(".")[0] for each in self._root.iterdir() if each.suffix != _UNTIL}

    def until_ms(self, folder: Path) -> int | None:
        """None until its job has ended."""
        until = Path(f"{folder}{_UNTIL}")
        return int(until.read_text() or 0) if until.exists() else None

    def expire(self, folder: Path, now_ms: int, keep_ms: int) -> None:
        """For the folder of a job that has ended. Its time counts from the first call."""
        until = Path(f"{folder}{_UNTIL}")
        with suppress(OSError, ValueError):
            until_ms = self.until_ms(folder)
            if until_ms is None and keep_ms and any(folder.iterdir()):
                until.write_text(str(now_ms + keep_ms))
            elif until_ms is None or until_ms < now_ms:
                remove_tree(folder)
                until.unlink(missing_ok=True)
