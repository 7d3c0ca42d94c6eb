"""What is wrong with a file, and where."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel

KeyPath = tuple[str | int, ...]

MAX_PROBLEMS = 50


class FileProblem(BaseModel, frozen=True):
    """One fault. `path` is the key at fault, such as `resources.gpu.count`."""

    code: str
    message: str
    path: str = ""
    filename: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.filename, self.line) if part)
        return ": ".join(part for part in (place, self.path, self.message) if part)


class BadFile(ValueError):  # noqa: N818
    """A file or request cannot be used. The text has one line for each problem."""

    def __init__(self, problems: Iterable[FileProblem]) -> None:
        self.problems = tuple(sorted(problems, key=lambda problem: problem.line or 0))[:MAX_PROBLEMS]
        super().__init__("\n".join(map(str, self.problems)))


def dotted(path: KeyPath) -> str:
    """`("pools", 0, "name")` as `pools[0].name`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def printable(text: str, longest: int = 60) -> str:
    """A user's text made fit to repeat: short, on one line, and with no terminal codes."""
    if not (shown := text[:longest]).isprintable():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)
    return shown + "..." if len(text) > longest else shown


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` most likely misspells."""
    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word[:100].casefold(), by_folded, n=1, cutoff=0.7)
    return by_folded[matches[0]] if matches else None
