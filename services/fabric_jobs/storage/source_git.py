"""Questions to git about a work tree, which may be anyone's: nothing that its config names is run."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

SUBMODULE_MODE = "160000"
_EXECUTABLE_MODE = "100755"
_LINK_MODE = "120000"
_TIMEOUT_S = 60
# The commands used here compare no content and write no index, so they run no filter or hook.
_OPTIONS = (
    "--no-pager",
    "--no-optional-locks",
    "-c",
    "core.fsmonitor=",
    "-c",
    f"core.hooksPath={os.devnull}",
)
# A partial clone would fetch what it lacks, with a command that its config chooses.
_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none", "LC_ALL": "C"}


class GitError(Exception):
    """Git gave no answer. The text says why."""


class Tracked(NamedTuple):
    is_submodule: bool = False
    is_sparse: bool = False
    is_executable: bool = False
    """Set only where the disk cannot say so, as is `is_link`."""
    is_link: bool = False


class WorkTree(NamedTuple):
    git_dir: Path
    top: Path

    @classmethod
    def at(cls, folder: Path) -> "WorkTree | None":
        return cls(folder / ".git", folder) if (folder / ".git").exists() else None

    def tracked(self, folder: Path) -> dict[Path, Tracked]:
        """What the index lists under `folder`."""
        listing = self._ask(folder, "ls-files", "-z", "-t", "--stage")
        disk_has_modes, disk_has_links = self._is_on("core.fileMode"), self._is_on("core.symlinks")
        tracked = {}
        for line in listing:
            facts, _, name = line.partition("\t")
            tag, mode, *_ = facts.split()
            # Git does not check the names in an index that it reads.
            if {"", ".."}.isdisjoint(name.rstrip("/").split("/")):
                tracked[folder / name] = Tracked(
                    is_submodule=mode == SUBMODULE_MODE,
                    is_sparse=tag == "S",
                    is_executable=mode == _EXECUTABLE_MODE and not disk_has_modes,
                    is_link=mode == _LINK_MODE and not disk_has_links,
                )
        return tracked

    def ignored(self, paths: Sequence[Path]) -> Iterator[tuple[Path, str]]:
        """Those that a pattern ignores, tracked or not, each with the pattern."""
        # Without `./`, a name that starts with a colon would be read as an instruction.
        names = {f"./{path.relative_to(self.top).as_posix()}": path for path in paths}
        question = "".join(f"{name}\0" for name in names)
        fields = self._ask(self.top, "check-ignore", "-z", "-v", "--no-index", "--stdin", stdin=question)
        for pattern, name in zip(fields[2::4], fields[3::4], strict=True):
            if not pattern.startswith("!"):
                yield names[name], pattern

    def _is_on(self, setting: str) -> bool:
        return self._ask(self.top, "config", "-z", "--type=bool", "--get", setting) != ["false"]

    def _ask(self, folder: Path, *arguments: str, stdin: str = "") -> list[str]:
        # Named outright, the work tree cannot be moved by `core.worktree`, and may have another owner.
        place = (f"--git-dir={self.git_dir}", f"--work-tree={self.top}")
        # Inside a hook, GIT_INDEX_FILE and its like describe another repository.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
        }
        try:
            done = subprocess.run(
                ["git", *_OPTIONS, *place, *arguments],
                cwd=folder,
                env=inherited | _ENVIRONMENT,
                input=os.fsencode(stdin),
                capture_output=True,
                timeout=_TIMEOUT_S,
                check=False,
            )
        except FileNotFoundError:
            raise GitError("it is not installed") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"no answer in {_TIMEOUT_S}s") from None
        # 1 means that nothing matched.
        if done.returncode not in (0, 1):
            cause = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
            raise GitError(cause or f"it exited with {done.returncode}")
        return os.fsdecode(done.stdout).split("\0")[:-1]
