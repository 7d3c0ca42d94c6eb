"""The gateway's questions to the executor about streams into a run. No other service may ask them."""

from typing import Any, Generic, TypeVar

from pydantic import Field

from fabric_schemas.api.inside import Input
from fabric_schemas.model import Model

OPEN, READ, WRITE, CLOSE = STREAM_QUESTIONS = "open_stream", "read_stream", "write_stream", "close_stream"

OPENING_S = 40
"""How long the executor tries to get in."""
TEAM_BYTES_PER_S = 32 * 2**20
"""In each direction. The streams share their connections to NATS with the log."""

_Result = TypeVar("_Result")


class OpenQuestion(Model):
    job: str
    run: int
    replica: int = Field(ge=0)
    owner: str
    request: dict[str, Any]
    """For the run's supervisor."""


class StreamQuestion(Model):
    job: str
    stream: str
    owner: str


class ReadQuestion(StreamQuestion):
    after: int = 0
    wait_s: float = 0


class WriteQuestion(StreamQuestion):
    input: Input
    wait_s: float = 0


class StreamAnswer(Model, Generic[_Result]):
    result: _Result | None = None
    refusal: tuple[str, str] | None = None
    """A code, and a sentence for the caller."""
