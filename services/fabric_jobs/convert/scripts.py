"""A shell script that was written for another system, and what of it depends on that system."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from fabric_jobs.convert.job_draft import JobDraft
from fabric_jobs.convert.notes import Place

FIRST_LINE = r"\s*\|\s*head\s+(?:-n\s*|-)1\b"
"""The end of a pipe that picks the first node out of a list."""
_LONGEST_SCRIPT = 65_536
COMMAND_START = r"(?:^|[;&|(`]|\b(?:then|do|else|time|exec)[ \t])[ \t]*"


class Script:
    """Searches see the original less what has been replaced, so that each note names a line of it."""

    def __init__(self, text: str, origin: Place, first_line: int) -> None:
        if len(text) > _LONGEST_SCRIPT:
            origin.refuse(f"a command has at most {_LONGEST_SCRIPT:,} characters: have it call a script")
        self.original = text
        self._origin, self._first_line = origin, first_line
        self._edits: list[tuple[int, int, str]] = []

    def find(self, pattern: str) -> Iterator[tuple[re.Match[str], Place]]:
        """Matches outside comment lines."""
        text = self.original
        for match in re.finditer(pattern, text, re.MULTILINE):
            line_start = text.rfind("\n", 0, match.start()) + 1
            is_replaced = any(start < match.end() <= end for start, end, _ in self._edits)
            if not (is_replaced or text[line_start : match.end()].lstrip().startswith("#")):
                line = self._first_line + text.count("\n", 0, line_start)
                yield match, replace(self._origin, subject=match[0], line=line)

    def splice(self, start: int, end: int, new: str) -> None:
        self._edits = [edit for edit in self._edits if not start <= edit[0] < end] + [(start, end, new)]

    def substitute(self, draft: JobDraft, pattern: str, new: str) -> None:
        for match, place in self.find(pattern):
            self.splice(*match.span(), new)
            draft.differs(place, f"became {new}")

    def edited(self) -> str:
        text = self.original
        for start, end, new in sorted(self._edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def variables(self, prefix: str) -> dict[str, Place]:
        """Where it first reads each variable whose name starts so, unless it sets that one itself."""
        own = {match[1] for match, _ in self.find(rf"\b({prefix}\w+)=")}
        found: dict[str, Place] = {}
        for match, place in self.find(rf"""(?:\$\{{?|["'])({prefix}[A-Z0-9_]+)"""):
            if match[1] not in own:
                found.setdefault(match[1], place.about(f"${match[1]}"))
        return found

    def supply(self, draft: JobDraft, prefix: str, known: Mapping[str, str]) -> None:
        """Give it the other system's variables that it reads."""
        for name, place in self.variables(prefix).items():
            if name in known:
                draft.variable(name, known[name], place)
            else:
                draft.leave_out(place, "nothing sets this variable here")
