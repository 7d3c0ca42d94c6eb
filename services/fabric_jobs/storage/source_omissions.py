"""What a source lacks although its user would expect it, in a few short clauses."""

from pathlib import Path
from typing import NamedTuple

_MAX_KINDS = 8
_MAX_NAMES = 4
_MAX_NAME_LENGTH = 60
_MAX_CAUSE_LENGTH = 200


class Omission(NamedTuple):
    what: str
    fix: str


IGNORED = Omission("left out as git ignores them", "pack one with !NAME in .fabricignore, or use `inputs`")
EMPTY_SUBMODULE = Omission("submodules that are empty", "run `git submodule update --init --recursive`")
SPARSE = Omission("left out of the sparse checkout", "bring them in with `git sparse-checkout add`")
LFS_POINTER = Omission("only Git LFS pointers", "run `git lfs pull`, or use `inputs`")
SPECIAL_FILE = Omission("sockets, pipes or devices left out", "have the job make them")
OUTWARD_LINK = Omission(
    "links left out as they lead out of the source", "copy their targets in, or use `inputs`"
)
EXCLUDED = Omission("committed, but left out as results are written there", "point `outputs` elsewhere")
NO_ROOM = Omission("committed, but left out to fit the limits on a source", "use `inputs`")


def git_not_asked(cause: str) -> Omission:
    what = f"packed by ignore files alone, as git could not be asked ({shown(cause, _MAX_CAUSE_LENGTH)})"
    return Omission(what, "make `git status` work there")


def not_fetched(what: str, cause: str, fix: str) -> Omission:
    return Omission(f"{what} ({shown(cause.rstrip('.'), _MAX_CAUSE_LENGTH)})", fix)


def shown(text: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    """Text from outside, made safe for one line of a terminal and for JSON."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-max_length // 2 :]}"
    return "".join(letter if letter.isprintable() else "\ufffd" for letter in text)


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(map(shown, names[:_MAX_NAMES])) + more


class Omissions:
    """Gathers paths under `root` by what is wrong with them."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[Omission, set[str]] = {}

    def add(self, omission: Omission, path: Path, *, is_folder: bool = False) -> None:
        name = path.relative_to(self._root).as_posix() + "/" * is_folder
        self._names.setdefault(omission, set()).add(name)

    def clauses(self) -> tuple[str, ...]:
        # What is merely ignored is the least surprising, so it comes last.
        kinds = sorted(self._names, key=lambda omission: (omission == IGNORED, omission))
        clauses = [f"{kind.what}: {self._listed(kind)}; {kind.fix}" for kind in kinds[:_MAX_KINDS]]
        if rest := kinds[_MAX_KINDS:]:
            clauses.append(f"also missing or incomplete: {self._listed(*rest)}; mend the rest to see why")
        return tuple(clauses)

    def _listed(self, *kinds: Omission) -> str:
        names = {name for kind in kinds for name in self._names[kind]}
        return some_of(sorted(names, key=lambda name: (name.rstrip("/").count("/"), name[-1] != "/", name)))
