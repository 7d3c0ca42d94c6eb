"""A reason is a code and its numbers. It is put into words last."""

from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, PlainSerializer, PlainValidator, ValidationError, WithJsonSchema

from fabric_schemas.model import Model, ServiceName, shared

REASONS: dict[str, type["Reason"]] = {}
"""By code. Its rows are listed in this package's `__init__.py`."""


class Reason(Model):
    """Why a job waits, or why a run or a job ended.

    A subclass sets `code` and `layer`, declares its numbers as fields and words them in `message`.
    """

    code: ClassVar[str]
    layer: ClassVar[ServiceName]
    """The service whose question is answered with no."""
    nodes_can_cause: ClassVar[bool] = False
    """Of a run's failure. A timeout or a want of memory would happen anywhere."""

    @property
    def is_private(self) -> bool:
        """Whether it can quote a job's paths, command or output, which only its team may read."""
        return self.layer in ("preflight", "executor", "publisher") or self.code == "requeued"

    @property
    def message(self) -> str:
        """A clause without a capital or a full stop, such as `team vision holds 4 of its 4 GPUs`."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        numbers = self.model_dump(mode="json")
        return {"code": self.code, "layer": self.layer, "message": self.message, **numbers}


class UnknownReason(Reason):
    """A reason from a newer release, kept as it was written."""

    model_config = ConfigDict(extra="allow")

    @property
    def message(self) -> str:
        return str((self.model_extra or {})["message"])


def read_reason(value: object) -> Reason:
    if isinstance(value, Reason):
        return value
    if not isinstance(value, dict) or not all(isinstance(value.get(key), str) for key in _ALWAYS):
        raise ValueError("a reason has a code, a layer and a message")
    try:
        return shared(REASONS[value["code"]].model_validate(value))
    except (KeyError, ValidationError):
        return UnknownReason.model_validate(value)


_ALWAYS = ("code", "layer", "message")
AnyReason = Annotated[
    Reason,
    PlainValidator(read_reason),
    PlainSerializer(Reason.to_json),
    WithJsonSchema(
        {
            "type": "object",
            "description": "A typed reason. Its other fields are the numbers of its code.",
            "properties": {key: {"type": "string"} for key in _ALWAYS},
            "required": list(_ALWAYS),
        }
    ),
]
