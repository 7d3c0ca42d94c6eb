"""Decides which paths of a folder belong to a job's source."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from fabric_jobs.storage import source_omissions as omitted
from fabric_jobs.storage.source_archive import SourceError
from fabric_jobs.storage.source_git import GitError, Tracked, WorkTree
from fabric_jobs.storage.source_ignores import IgnoreRules
from fabric_jobs.storage.source_omissions import Omissions

# Ignored paths that no job misses.
_NOISE = re.compile(
    r"\.(\w+_cache|cache|coverage.*|direnv|eggs|fabric|hypothesis|idea|ipynb_checkpoints|nox|tox|venv|vscode)"
    r"|.*\.(egg-info|log|py[co]|sw[op])|.*~|htmlcov|node_modules|Thumbs\.db|venv"
)


class Selected(NamedTuple):
    path: Path
    tracked: Tracked | None
    only_as_committed: bool
    """It would be left out if git did not track it, so it gives way when the source is too large."""
    only_if_filled: bool = False
    """A folder that is packed only for the sake of what it holds."""
    is_working_copy: bool = True


def select_checkout(root: Path, exclude: Collection[Path]) -> Iterator[Selected]:
    """Everything in a fresh checkout."""
    folders = [(root, False)]
    while folders:
        folder, in_clutter = folders.pop()
        for path in sorted(folder.iterdir()):
            if path.name != ".git" and path not in exclude:
                clutter = in_clutter or _is_clutter(path)
                if _is_folder(path):
                    folders.append((path, clutter))
                yield Selected(path, Tracked(), clutter, is_working_copy=False)


def select_folder(root: Path, exclude: Collection[Path], omissions: Omissions) -> Iterator[Selected]:
    """What git tracks or would add, less what .fabricignore lists. A folder comes before what it holds."""
    return _Selection(root, exclude, omissions).walk()


@dataclass(frozen=True)
class _Scope:
    """How the paths in one folder are judged."""

    rules: IgnoreRules
    git: WorkTree | None = None
    git_decides: bool = False
    """Otherwise the ignore files do, and git adds only the excludes that are kept outside them."""
    in_submodule: bool = False
    tracked_only: bool = False
    only_as_committed: bool = False


class _Selection:
    def __init__(self, root: Path, exclude: Collection[Path], omissions: Omissions) -> None:
        self._root = root
        self._exclude = exclude
        self._omissions = omissions
        self._tracked: dict[Path, Tracked] = {}
        self._tracked_folders: set[Path] = set()
        self._sparse_by_folder: dict[Path, set[Path]] = defaultdict(set)

    def walk(self) -> Iterator[Selected]:
        # A level at a time, so that git is asked once for each and never reads a folder that is left out.
        level = {self._root: self._root_scope()}
        while level:
            children = {folder: sorted(folder.iterdir()) for folder in level}
            patterns = self._ignored_by_git(level, children)
            below: dict[Path, _Scope] = {}
            for folder, scope in level.items():
                self._note_absent(folder, scope, children[folder])
                yield from self._select_in(folder, scope, children[folder], patterns, below)
            level = below

    def _select_in(
        self,
        folder: Path,
        scope: _Scope,
        paths: list[Path],
        patterns: dict[Path, str],
        below: dict[Path, _Scope],
    ) -> Iterator[Selected]:
        has_ignored_files = has_content = False
        for path in paths:
            is_folder = _is_folder(path)
            if self._is_removed(path, is_folder, scope):
                continue
            ignored = _is_ignored(path, is_folder, scope, patterns.get(path))
            unwanted = ignored or _is_clutter(path)
            if unwanted and not self._is_tracked(path, is_folder):
                if _is_clutter(path) or _NOISE.fullmatch(path.name):
                    continue
                if is_folder or folder == self._root:
                    self._omissions.add(omitted.IGNORED, path, is_folder=is_folder)
                else:
                    has_ignored_files = True
                continue
            has_content = has_content or not path.name.startswith(".")
            as_committed = unwanted or scope.only_as_committed or _is_listed_above(path, is_folder, scope)
            if is_folder:
                inner = replace(scope, tracked_only=unwanted, only_as_committed=as_committed)
                below[path] = self._entering(path, inner, named=path in patterns and not unwanted)
            emptied = is_folder and scope.rules.empties(path)
            yield Selected(path, self._tracked.get(path), as_committed, emptied)
        # As with `data/*` and a .gitkeep.
        if has_ignored_files and not has_content:
            self._omissions.add(omitted.IGNORED, folder, is_folder=True)

    def _is_removed(self, path: Path, is_folder: bool, scope: _Scope) -> bool:
        """Whether it stays out even if git tracks it."""
        if path.name == ".git":
            return True
        rule = scope.rules.deciding(path, is_folder, fabricignore_only=scope.git is not None)
        if rule and rule.ignores and rule.from_fabricignore:
            return True
        if path in self._exclude and self._is_tracked(path, is_folder):
            self._omissions.add(omitted.EXCLUDED, path, is_folder=is_folder)
        return path in self._exclude

    def _is_tracked(self, path: Path, is_folder: bool) -> bool:
        if not is_folder:
            return path in self._tracked
        return path in self._tracked_folders or self._is_submodule(path)

    def _is_submodule(self, path: Path) -> bool:
        return self._tracked.get(path, Tracked()).is_submodule

    def _root_scope(self) -> _Scope:
        root = self._root
        git = next(filter(None, map(WorkTree.at, (root, *root.parents))), None)
        above = [folder for folder in root.parents if git and folder.is_relative_to(git.top)]
        rules, ignored = IgnoreRules(), False
        for folder in reversed(above):
            ignored = ignored or rules.ignores(folder, True)
            rules = rules.entering(folder)
        ignored = ignored or rules.ignores(root, True) or rules.empties(root)
        git = git if git and self._read_index(git, root) else None
        # A folder that was asked for by name is packed even if its repository ignores it.
        rules = (IgnoreRules() if ignored else rules).entering(root)
        if git and above and (ignored or self._ask_ignored(git, [root])):
            return _Scope(rules, git._replace(top=root))
        return _Scope(rules, git, git_decides=git is not None)

    def _entering(self, folder: Path, scope: _Scope, *, named: bool) -> _Scope:
        """`named` is for a folder that git ignores and .fabricignore asks for."""
        scope = replace(scope, rules=scope.rules.entering(folder))
        if nested := WorkTree.at(folder):
            if not self._read_index(nested, folder):
                return replace(scope, git=None, git_decides=False)
            linked = self._is_submodule(folder)
            return replace(scope, git=nested, git_decides=linked, in_submodule=linked, tracked_only=False)
        if named and scope.git:
            return replace(scope, git=scope.git._replace(top=folder), git_decides=False)
        return scope

    def _read_index(self, git: WorkTree, folder: Path) -> bool:
        try:
            tracked = git.tracked(folder)
        except GitError as error:
            self._omissions.add(omitted.git_not_asked(str(error)), folder, is_folder=True)
            return False
        self._tracked |= tracked
        self._tracked_folders.update(*(parent.parents for parent in {path.parent for path in tracked}))
        self._tracked_folders.update(path.parent for path in tracked)
        for path in (path for path, facts in tracked.items() if facts.is_sparse):
            while path != folder and path not in self._sparse_by_folder[path.parent]:
                self._sparse_by_folder[path.parent].add(path)
                path = path.parent
        return True

    def _ignored_by_git(self, level: dict[Path, _Scope], children: dict[Path, list[Path]]) -> dict[Path, str]:
        asked: dict[WorkTree, list[Path]] = defaultdict(list)
        for folder, scope in level.items():
            if scope.git and not scope.tracked_only:
                asked[scope.git] += children[folder]
        return {
            path: pattern
            for git, paths in asked.items()
            for path, pattern in self._ask_ignored(git, paths).items()
        }

    def _ask_ignored(self, git: WorkTree, paths: list[Path]) -> dict[Path, str]:
        try:
            return dict(git.ignored(paths))
        except GitError as error:
            # Going on would upload what its owner has excluded.
            raise SourceError(
                f"git cannot say what it ignores in {git.top} ({error}): make `git status` work there"
            ) from error

    def _note_absent(self, folder: Path, scope: _Scope, children: list[Path]) -> None:
        if self._is_submodule(folder) and not children:
            self._omissions.add(omitted.EMPTY_SUBMODULE, folder, is_folder=True)
        for path in self._sparse_by_folder.get(folder, set()).difference(children):
            is_folder = self._is_tracked(path, True)
            if not scope.rules.ignores(path, is_folder, fabricignore_only=True):
                self._omissions.add(omitted.SPARSE, path, is_folder=is_folder)


def _is_ignored(path: Path, is_folder: bool, scope: _Scope, git_pattern: str | None) -> bool:
    if scope.tracked_only:
        return True
    rule = scope.rules.deciding(path, is_folder, fabricignore_only=scope.git_decides)
    if rule and (rule.ignores or rule.from_fabricignore):
        return rule.ignores
    if git_pattern is None:
        return False
    # An exclude of everything would leave nothing of a folder that was asked for by name.
    return scope.git_decides or bool(git_pattern.strip("/*"))


def _is_listed_above(path: Path, is_folder: bool, scope: _Scope) -> bool:
    """Whether an ignore file above a submodule lists what the submodule does not ignore."""
    return scope.in_submodule and scope.rules.ignores(path, is_folder)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_clutter(path: Path) -> bool:
    # A virtual environment works only where it was made.
    return path.name in ("__pycache__", ".DS_Store") or (_is_folder(path) and _holds(path, "pyvenv.cfg"))


def _holds(folder: Path, name: str) -> bool:
    # Unlike Path.exists, this does not raise on an ignored folder that may not be read.
    return os.access(folder / name, os.F_OK)
