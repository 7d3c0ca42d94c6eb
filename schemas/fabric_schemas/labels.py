"""Labels: what a job's owner calls it by, beside its name. Nothing is scheduled by them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from fabric_schemas.files.fields import Word, matching
from fabric_schemas.model import shared

MAX_LABELS = 16

Labels = tuple[tuple[str, str], ...]
"""As a record keeps them, in the order of their keys."""

LabelKey = Annotated[Word, matching(r"\w[\w./-]{0,62}", "a label (up to 63 letters, digits and _-./)")]


def labels_in(request: dict[str, Any]) -> Labels:
    """The fold must not fail, whatever a request holds."""
    if not isinstance(given := request.get("labels"), dict):
        return ()
    return shared(tuple(sorted((key, str(value)) for key, value in given.items())))


def _as_mapping(value: Any) -> Any:
    """Compose's list of `key=value` reads as a mapping."""
    if not (isinstance(value, list) and all(isinstance(item, str) and "=" in item for item in value)):
        return value
    pairs = dict(item.split("=", 1) for item in value)
    if len(pairs) < len(value):
        raise ValueError("a label is given twice: keep one")
    return pairs


def _folded(labels: dict[str, str]) -> dict[str, str]:
    """So that `Project` and `project` add up in one row."""
    folded = {key.lower(): value for key, value in labels.items()}
    if len(folded) < len(labels):
        raise ValueError("two labels differ only in letter case: keep one")
    return folded


LabelMap = Annotated[
    dict[LabelKey, Word], Field(max_length=MAX_LABELS), BeforeValidator(_as_mapping), AfterValidator(_folded)
]
