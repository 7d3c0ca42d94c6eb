"""The keywords by which `jobs`, `all_jobs` and the actions on many jobs choose."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class Criteria(TypedDict, total=False):
    """A job must meet all that are given. In a name, node or label's value, `*` and `?` are wild."""

    name: str | None
    label: str | Sequence[str] | Mapping[str, str] | None  # `KEY`, `KEY=VALUE`, or several
    user: str | None
    mine: bool
    node: str | None
    since: str | None  # of its submission, like `until`
    until: str | None


class Filters(Criteria, total=False):
    team: str | None
    phase: str | None  # or `waiting`, or `live`
    sweep: str | None


def as_query(filters: Criteria) -> dict[str, Any]:
    if unknown := filters.keys() - Filters.__optional_keys__:
        raise TypeError(f"{min(unknown)} is not a filter: use {', '.join(Filters.__annotations__)}")
    query = {name: value for name, value in filters.items() if value is not None and value is not False}
    if isinstance(labels := filters.get("label"), Mapping):
        query["label"] = [f"{key}={value}" for key, value in labels.items()]
    return query
