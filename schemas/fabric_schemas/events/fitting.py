"""Cuts the words of an event that would not fit in a message. What it decides stays whole."""

from typing import Any, TypeVar

from pydantic import BaseModel

from fabric_schemas.events.event import Event

_WORDS = ("reason", "problems", "notes", "skipped")
"""The fields that only explain. They can quote a job, or a server that it names."""
_ALLOWANCES = ((4096, 64), (512, 16), (100, 4))
"""Characters of a text and items of a list, from the most generous."""

_Event = TypeVar("_Event", bound=Event)


def shortened(event: _Event, most_bytes: int) -> _Event:
    """With as much of its words as fits. It may still be too large, for another reason."""
    fields = [name for name in _WORDS if name in type(event).model_fields]
    for characters, items in _ALLOWANCES:
        event = event.model_copy(
            update={name: _cut(getattr(event, name), characters, items) for name in fields}
        )
        if len(event.model_dump_json().encode()) <= most_bytes:
            break
    return event


def _cut(value: Any, characters: int, items: int) -> Any:
    match value:
        case str():
            # A path that is not UTF-8 comes with surrogates, which JSON cannot carry.
            text = value.encode(errors="replace").decode()
            return text if len(text) <= characters else f"{text[: characters - 3]}..."
        case tuple() if type(value) is tuple:
            return tuple(_cut(each, characters, items) for each in value[:items])
        case BaseModel():
            return value.model_copy(update={name: _cut(each, characters, items) for name, each in value})
    return value
