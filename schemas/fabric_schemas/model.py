"""The base of everything that travels in the log."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

ServiceName = Literal[
    "gateway", "preflight", "admission", "placement", "provisioner", "executor", "publisher"
]


class Model(BaseModel):
    """Immutable, and blind to fields that it does not know, so that services upgrade one at a time."""

    model_config = ConfigDict(
        frozen=True,
        extra="ignore",
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )


@dataclass(frozen=True)
class Since:
    """Marks a field, as `Annotated[T, Since(2)]`, that is refused until these rules are in force."""

    rules: int


def empty_mapping(max_length: int | None = None) -> Any:
    """A mapping's default. pydantic would make a deep copy of a plain one for every job."""
    return Field(default_factory=dict, max_length=max_length, json_schema_extra={"default": {}})


_Value = TypeVar("_Value")


def shared(value: _Value) -> _Value:
    """An equal value that is in use already, so that a long queue of like jobs keeps one copy."""
    try:
        first: _Value = _first_seen(value)  # type: ignore[assignment]
    except TypeError:  # it holds a list or a mapping
        return value
    return first


@lru_cache(maxsize=4096)
def _first_seen(value: object) -> object:
    return value
