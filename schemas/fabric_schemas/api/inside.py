"""Entering a running job. A command or a connection is a stream, which is read and written by position."""

from base64 import b64encode
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, PlainSerializer

from fabric_schemas.api import Moment
from fabric_schemas.model import Model

INPUT_BYTES = 128 * 1024
"""The most that one request may write."""
IDLE_S = 90
"""A stream that nobody asks about for this long is hung up."""

_Bytes = Annotated[bytes, PlainSerializer(lambda data: b64encode(data).decode(), str, when_used="json")]
_Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
MOST_COMMAND_BYTES = 128 * 1024


class _Body(Model):
    # FastAPI warns of a body whose model is not yet built.
    model_config = ConfigDict(defer_build=False)


class Size(Model):
    rows: int = Field(ge=0, lt=2**16)
    columns: int = Field(ge=0, lt=2**16)


class Exec(_Body):
    command: tuple[_Word, ...] = ()
    """The default is a shell."""
    replica: int = Field(0, ge=0)
    size: Size | None = None
    """With this it gets a terminal."""
    term: str = Field("xterm", pattern=r"^[\w.+-]{1,64}$")


class Connect(_Body):
    port: int = Field(ge=1, lt=2**16)
    replica: int = Field(0, ge=0)


class StreamView(Model):
    id: str
    job: str
    run: int


class Input(_Body):
    model_config = ConfigDict(val_json_bytes="base64")

    offset: int = Field(0, ge=0)
    """How many bytes came before these. What the stream has already is passed over."""
    data: _Bytes = Field(b"", max_length=INPUT_BYTES)
    """In base64."""
    end: bool = False
    """Whether these are the last."""
    size: Size | None = None
    """The terminal's, if it has changed."""


class Taken(Model):
    offset: int
    """How many bytes the stream has had in all. Send the rest again."""
    is_over: bool = False


class Piece(Model):
    model_config = ConfigDict(val_json_bytes="base64")

    kind: Literal["stdout", "stderr"]
    data: _Bytes
    """In base64."""


class Output(Model):
    pieces: tuple[Piece, ...] = ()
    next: int = 0
    """To pass as `after`, which lets these pieces go."""
    state: Literal["open", "exited", "broken"] = "open"
    """`broken`: the run ended first, or the way to it was cut."""
    exit_code: int | None = None


class FileEntry(Model):
    name: str
    kind: Literal["file", "folder", "other"]
    is_link: bool = False
    size_bytes: int = 0
    modified: Moment


class Listing(Model):
    entries: tuple[FileEntry, ...]
    is_file: bool = False
    """Whether the path is a file's, which is then the one entry."""
    has_more: bool = False
