"""Choosing many jobs at once, and what became of an action on them."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, StringConstraints

from fabric_schemas.model import Model
from fabric_schemas.records import Phase

PhaseFilter = Phase | Literal["waiting", "live"]
BulkAction = Literal["cancel", "hold", "release"]

# An empty one is refused: it is a script's unset variable, and would otherwise choose every job.
Term = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]
_Terms = Annotated[tuple[Term, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]


class JobFilter(BaseModel, frozen=True, extra="forbid", use_attribute_docstrings=True):
    """A job must meet all that is given. In a pattern `*` and `?` are wild, and letter case is ignored."""

    team: Term | None = None
    phase: PhaseFilter | None = None
    sweep: Term | None = None
    name: Term | None = None
    """A pattern."""
    label: _Terms = Field((), max_length=16)
    """Each is `KEY`, or `KEY=PATTERN`."""
    user: Term | None = None
    """Who submitted it."""
    mine: bool = False
    """The caller submitted it."""
    node: Term | None = None
    """A pattern for a node of any of its runs."""
    since: Term | None = None
    """It was submitted then or later."""
    until: Term | None = None
    """It was submitted before then."""


class BulkRequest(JobFilter, frozen=True):
    ids: _Terms = Field((), max_length=10_000)
    """Of jobs or sweeps. With filters too, those of them that meet the filters."""
    dry_run: bool = False
    """Only say what would change."""


class Unchanged(Model):
    id: str
    code: Literal["ended", "not_waiting", "already"]
    message: str


class BulkResult(Model):
    changed: tuple[str, ...]
    unchanged: tuple[Unchanged, ...]
    """Filters choose among live jobs only, so an ended one is here only if `ids` named it."""
    forbidden: int = 0
    """How many more met the filters, in teams whose jobs the caller may not change."""
