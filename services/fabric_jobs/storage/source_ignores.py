"""The patterns of .gitignore and .fabricignore files, matched as git matches them."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from fabric_jobs.storage.source_archive import SourceError

# pathspec lets a pattern match all that lies under a match, and git does not. With this last step on both
# the pattern and the path, only the path itself can match.
_END = "/\0"
_TRAILING_SPACES = re.compile(r"(?<!\\) +$")


class Rule(NamedTuple):
    spec: GitIgnoreSpec
    ignores: bool
    folders_only: bool
    empties_folder: bool
    """It ends in `/**`."""
    from_fabricignore: bool


class IgnoreRules(NamedTuple):
    """The rules in force in one folder, each group with the folder that its file is in."""

    groups: tuple[tuple[str, tuple[Rule, ...]], ...] = ()

    def entering(self, folder: Path) -> "IgnoreRules":
        rules = (*_read(folder / ".gitignore"), *_read(folder / ".fabricignore"))
        return IgnoreRules((*self.groups, (folder.as_posix().rstrip("/"), rules))) if rules else self

    def deciding(self, path: Path, is_folder: bool, *, fabricignore_only: bool = False) -> Rule | None:
        """The last rule that matches the path itself, whatever is said of the folders above it."""
        for base, rules in reversed(self.groups):
            relative = path.as_posix()[len(base) + 1 :] + _END
            for rule in reversed(rules):
                applies = (is_folder or not rule.folders_only) and (
                    rule.from_fabricignore or not fabricignore_only
                )
                if applies and rule.spec.match_file(relative):
                    return rule
        return None

    def ignores(self, path: Path, is_folder: bool, *, fabricignore_only: bool = False) -> bool:
        rule = self.deciding(path, is_folder, fabricignore_only=fabricignore_only)
        return rule is not None and rule.ignores

    def empties(self, folder: Path) -> bool:
        """Whether a pattern such as `data/**` lists whatever is in the folder."""
        rule = self.deciding(folder / "\n", False)
        return rule is not None and rule.ignores and rule.empties_folder


def _read(file: Path) -> list[Rule]:
    if not file.is_file():
        return []
    data = file.read_bytes()
    # PowerShell's `>` writes UTF-16.
    encoding = json.detect_encoding(data)
    from_fabricignore = file.name == ".fabricignore"
    rules = []
    for line in data.decode(encoding, "replace").splitlines():
        if line.strip(" /!") and not line.startswith("#"):
            try:
                rules.append(_rule(line, from_fabricignore))
            except (ValueError, re.error) as error:
                # Git passes over a bad pattern in its own file.
                if from_fabricignore:
                    raise SourceError(f"{file} has a bad pattern, {line!r}: mend it or remove it") from error
    return rules


def _rule(line: str, from_fabricignore: bool) -> Rule:
    written = _TRAILING_SPACES.sub("", line).removeprefix("!")
    pattern = written.removesuffix("/")
    empties_folder = pattern.endswith("/**")
    pattern = f"/{pattern.removeprefix('/')}" if "/" in pattern else f"**/{pattern}"
    if pattern.endswith("/**"):
        pattern += "/*"
    return Rule(
        spec=GitIgnoreSpec.from_lines([pattern + _END]),
        ignores=not line.startswith("!"),
        folders_only=written.endswith("/"),
        empties_folder=empties_folder,
        from_fabricignore=from_fabricignore,
    )
