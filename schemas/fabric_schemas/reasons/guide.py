"""What each reason means, whose move it is, and what ends it. The words are in `guide.toml`."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Literal

from fabric_schemas.files.errors import closest, printable
from fabric_schemas.model import Model

_WHOSE_MOVE = {
    "submitter": "It is the submitter's move.",
    "operator": "It is an operator's move.",
    "nobody": "Nobody has to act.",
}


class ReasonGuide(Model):
    code: str
    topic: str
    move: Literal["submitter", "operator", "nobody"]
    """Who must act. With `nobody`, Fabric goes on by itself."""
    meaning: str
    remedy: str
    """What ends the wait, or what to do after the ending."""

    @property
    def sentences(self) -> tuple[str, ...]:
        return self.meaning, _WHOSE_MOVE[self.move], self.remedy


@cache
def guide() -> dict[str, ReasonGuide]:
    """By code, in the order of a job's life."""
    topics = tomllib.loads(files("fabric_schemas.reasons").joinpath("guide.toml").read_text("utf-8"))
    return {
        code: ReasonGuide(code=code, topic=topic, **words)
        for topic, rows in topics.items()
        for code, words in rows.items()
    }


def entry_for(code: str) -> ReasonGuide:
    """Raises ValueError, with a hint, if there is none."""
    if entry := guide().get(code.strip().lower().replace("-", "_")):
        return entry
    meant = closest(code, guide())
    fix = f"Did you mean '{meant}'?" if meant else "`fabctl explain` lists them."
    raise ValueError(f"No reason has the code '{printable(code)}'. {fix}")
