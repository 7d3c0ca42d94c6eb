"""What every event has in common."""

from typing import Any, ClassVar

from fabric_schemas.model import Model, ServiceName


class Event(Model):
    """The `data` of a CloudEvent. A subclass sets `kind` and `writers`, and is listed in `table.py`."""

    kind: ClassVar[str]
    """Such as `job.accepted`, which travels as the type `fabric.job.accepted.v1`."""
    writers: ClassVar[tuple[ServiceName, ...]]
    """The fold ignores the event from any other service."""
    event_type: ClassVar[str]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "kind" in vars(cls):
            cls.event_type = f"fabric.{cls.kind}.v1"


class JobEvent(Event):
    job: str


class RunEvent(JobEvent):
    run: int
    """Counted from 1. An event about any run but the job's current one changes nothing."""
