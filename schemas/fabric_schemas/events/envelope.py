"""An event with its place in the log, and its form on the wire: CloudEvents 1.0 in JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar, Union

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, to_json
from typing_extensions import TypedDict

from fabric_schemas.events.event import Event, JobEvent
from fabric_schemas.events.table import EVENTS
from fabric_schemas.model import ServiceName
from fabric_schemas.units import format_time

CONTENT_TYPE = "application/cloudevents+json"
_SOURCE = "/fabric/"
_Type = TypeVar("_Type")
_Data = TypeVar("_Data")


class UnreadableEventError(ValueError):
    """The bytes are not one of Fabric's CloudEvents."""


class UnknownValueError(UnreadableEventError):
    """An event of a known type makes a choice that this release does not have."""


@dataclass(slots=True)
class Entry:
    event: Event
    service: ServiceName
    time_ms: int
    id: str
    sequence: int = 0
    """Its position in the log, from 1. Zero until it is written."""
    epoch: int = 0
    """Of the writer's lease. The gateway has none."""
    traceparent: str | None = None
    actor: str | None = None
    """The person or system that asked for it."""
    rules: int = 0
    """The newest version of the rules that its writer knows. 0.1.0 does not say."""

    def to_cloudevent(self) -> dict[str, Any]:
        return self._around(self.event.model_dump(mode="json"))

    def encode(self) -> bytes:
        return to_json(self._around(self.event))

    def _around(self, data: object) -> dict[str, Any]:
        envelope = {
            "specversion": "1.0",
            "id": self.id,
            "source": _SOURCE + self.service,
            "type": self.event.event_type,
            "subject": self.event.job if isinstance(self.event, JobEvent) else None,
            "time": format_time(self.time_ms),
            "datacontenttype": "application/json",
            "traceparent": self.traceparent,
            "epoch": self.epoch or None,
            "actor": self.actor,
            "rules": self.rules or None,
            "data": data,
        }
        return {name: value for name, value in envelope.items() if value is not None}


@lru_cache(maxsize=16)
def _time_ms(text: str) -> int:
    """The events of one decision share their time."""
    return round(datetime.fromisoformat(text).timestamp() * 1000)


class _CloudEvent(TypedDict, Generic[_Type, _Data]):
    type: _Type
    data: _Data
    source: str
    time: str
    id: str
    epoch: NotRequired[int]
    traceparent: NotRequired[str | None]
    actor: NotRequired[str | None]
    rules: NotRequired[int]


@cache
def _reader() -> Callable[[bytes | str], _CloudEvent[str, Event]]:
    """One validator for every type, which goes from bytes to an event with no dictionary between."""
    kinds = [_CloudEvent[Literal[name], kind] for name, kind in EVENTS.items()]  # type: ignore[valid-type]
    any_kind: Any = Annotated[Union[*kinds], Field(discriminator="type")]
    return TypeAdapter(any_kind).validator.validate_json


def decode(payload: bytes | str, sequence: int) -> Entry | None:
    """Read an entry of the log. An event of a type that this release does not know gives None."""
    try:
        envelope = _reader()(payload)
        return Entry(
            envelope["data"],
            envelope["source"].removeprefix(_SOURCE),  # type: ignore[arg-type]
            _time_ms(envelope["time"]),
            envelope["id"],
            sequence,
            envelope.get("epoch", 0),
            envelope.get("traceparent"),
            envelope.get("actor"),
            envelope.get("rules", 0),
        )
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "union_tag_invalid" and not first["loc"]:
            return None
        if first["type"] in ("literal_error", "enum", "union_tag_invalid"):
            raise UnknownValueError(f"{_in_words(first)}, not {first['input']!r:.100}") from None
        raise UnreadableEventError(_in_words(first)) from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise UnreadableEventError(f"not a CloudEvent in JSON: {error}") from None


def _in_words(error: ErrorDetails) -> str:
    if error["type"] == "union_tag_not_found":
        return "the CloudEvent has no 'type'"
    if not (path := ".".join(map(str, error["loc"][1:]))):
        return f"not a CloudEvent in JSON: {error['msg']}"
    return f"the CloudEvent has no '{path}'" if error["type"] == "missing" else f"{path}: {error['msg']}"
