"""The file that a converter builds, and its account of the original."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fabric_jobs.convert.notes import Note, Place
from fabric_jobs.convert.rendering import to_yaml
from fabric_schemas.files.errors import BadFile

NO_COUNTERPART = "Fabric has no such setting"


@dataclass(frozen=True)
class Conversion:
    format: str
    """What the original was, such as `an sbatch script`."""
    content: dict[str, Any]
    not_carried: tuple[Note, ...]
    differences: tuple[Note, ...]
    """What was carried over, but does not mean quite the same here."""

    def sections(self) -> dict[str, tuple[Note, ...]]:
        both = {"Not carried over": self.not_carried, "Different here": self.differences}
        return {heading: notes for heading, notes in both.items() if notes}

    def text(self) -> str:
        """The notes go with the file, so that they reach whoever reviews it."""
        comments = [f"Converted from {self.format}."]
        for heading, notes in self.sections().items():
            comments += [f"{heading}:", *(f"- {note}" for note in notes)]
        return "".join(f"# {comment}\n" for comment in comments) + to_yaml(self.content)


class Draft:
    def __init__(self, format_name: str, whole: Place) -> None:
        self.content: dict[str, Any] = {}
        self.whole = whole
        self._format = format_name
        self._origins: dict[str, Place] = {}
        self._not_carried: list[Note] = []
        self._differences: list[Note] = []

    def put(self, key: str | tuple[str, ...], value: Any, origin: Place | None = None) -> None:
        """Set a key such as `resources.cpu`, unless there is nothing to set it to."""
        if value is None or value in ([], {}):
            return
        *parents, last = path = key.split(".") if isinstance(key, str) else key
        section = self.content
        for parent in parents:
            section = section.setdefault(parent, {})
        section[last] = value
        self._origins[".".join(path)] = origin or self.whole

    def leave_out(self, place: Place, why: str = NO_COUNTERPART) -> None:
        self._not_carried.append(Note(place.line, place.subject, why))

    def differs(self, place: Place, how: str) -> None:
        self._differences.append(Note(place.line, place.subject, how))

    def checked_by(self, read: Callable[[bytes], object]) -> Conversion:
        """Fabric's own reader has the last word, and its complaints are traced back to the original."""
        try:
            read(to_yaml(self.content).encode())
        except BadFile as error:
            raise BadFile(
                self._origin_of(each.path).problem(f"as `{each.path or 'a whole'}` here: {each.message}")
                for each in error.problems
            ) from None
        return Conversion(
            self._format, self.content, _by_line(self._not_carried), _by_line(self._differences)
        )

    def _origin_of(self, path: str) -> Place:
        related = (key for key in self._origins if path and (path.startswith(key) or key.startswith(path)))
        return self._origins.get(max(related, key=len, default=""), self.whole)

    def name_for(self, text: str, origin: Place, longest: int = 63) -> str:
        """A name that suits a team or a pool."""
        name = re.sub(r"[^a-z0-9_-]+", "-", text.lower()).strip("-_")[:longest]
        if not name:
            origin.refuse("a name needs some of the letters a to z, or digits: rename it")
        if name != text.lower():
            self.differs(
                origin, f"is called {name}, since a name is up to {longest} letters, digits, - and _"
            )
        return name


def _by_line(notes: list[Note]) -> tuple[Note, ...]:
    return tuple(sorted(dict.fromkeys(notes), key=lambda note: (note.line is None, note.line or 0)))
