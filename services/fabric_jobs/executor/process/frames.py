"""What passes through a supervisor's door: frames of a kind, a length and that many bytes.

A supervisor may outlive an upgrade of the executor, so kinds and a request's fields are only ever added.
"""

import struct
from typing import Literal, TypedDict

HEADER = struct.Struct("!cI")
KNOCK = struct.Struct("!I")
"""A visitor's first bytes: the replica. With them may come two descriptors, to be used for all the rest."""

PIECE_BYTES = 64 * 1024

# Inwards. The request comes first, and an end of file hangs up.
REQUEST, INPUT, END_OF_INPUT, RESIZE = b"R", b"0", b".", b"W"
# Outwards. The first is OPENED or REFUSED, and the last EXITED. TAKEN counts input that has been passed on.
OPENED, REFUSED, STDOUT, STDERR, TAKEN, EXITED = b"K", b"E", b"1", b"2", b"A", b"X"


class Request(TypedDict, total=False):
    action: Literal["exec", "connect", "list", "read"]
    command: list[str]  # none is a shell
    size: list[int]  # rows and columns, if it is to have a terminal
    term: str
    port: int
    path: str
    folders: list[str]  # those that the visitor may look into


class RefusedError(Exception):
    """With a code, and a sentence for the visitor."""


def frame(kind: bytes, content: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(content)) + content
