"""The `#SBATCH` lines of a script."""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from fabric_jobs.convert.draft import Draft
from fabric_jobs.convert.slurm.options import Option, Word, take_options

T = TypeVar("T")

DIRECTIVE = re.compile(r"#(?:SBATCH|SLURM(?=\s+-))")
_MISTYPED = re.compile(r"[^#]*#SBATCH\s+-", re.IGNORECASE)
_OTHER_SCHEDULERS = re.compile(r"#(PBS|BSUB)\s")


class Directives:
    """Options by their long names. Of one that is repeated, the last counts."""

    def __init__(self, lines: list[str], draft: Draft) -> None:
        self._given: dict[str, Option] = {}
        self._read: set[str] = set()
        words = deque(_words(lines, draft))
        while words:
            last = None
            for last in take_options(words):
                if (earlier := self._given.get(last.name)) and earlier.value != last.value:
                    draft.leave_out(earlier.place, f"line {last.place.line} overrides it, in Slurm too")
                self._given[last.name] = last
            if words:
                word, place = words.popleft()
                if last is None or last.is_known or last.value or last.place.line != place.line:
                    place.about(word).refuse("is not an option, so sbatch refuses it too: remove or quote it")
                self._given[last.name] = replace(last, value=word)

    def get(self, name: str) -> Option | None:
        self._read.add(name)
        return self._given.get(name)

    def parsed(self, name: str, parse: Callable[[str], T]) -> T | None:
        option = self.get(name)
        return parsed(option, parse) if option else None

    def unread(self) -> list[Option]:
        return [option for name, option in self._given.items() if name not in self._read]


def parsed(option: Option, parse: Callable[[str], T]) -> T:
    try:
        return parse(option.value)
    except ValueError as error:
        option.place.refuse(str(error))


def is_comment(line: str) -> bool:
    """Or blank. Directives end at the first line that is neither."""
    return line.lstrip()[:1] in ("", "#")


def _words(lines: list[str], draft: Draft) -> Iterator[Word]:
    in_header = True
    for number, line in enumerate(lines, 1):
        place = replace(draft.whole, subject=line.strip(), line=number)
        in_header = in_header and is_comment(line)
        if in_header and (mark := DIRECTIVE.match(line)):
            try:
                words = shlex.split(line[mark.end() :], comments=True)
            except ValueError:
                place.refuse("has a quote that is not closed, or ends in a backslash")
            if words and words[0].lower() in ("hetjob", "packjob"):
                place.refuse(
                    "a heterogeneous job is not converted: put each component in a script of its own"
                )
            yield from ((word, place) for word in words)
        elif DIRECTIVE.match(line):
            draft.leave_out(place, "Slurm ignores it too, since a command stands above it")
        elif _MISTYPED.match(line):
            draft.leave_out(place, "Slurm ignores it too, since the line does not start with exactly #SBATCH")
        elif in_header and _OTHER_SCHEDULERS.match(line):
            draft.leave_out(place, "only #SBATCH lines are converted")
