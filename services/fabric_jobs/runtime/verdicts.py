"""The arbiter's verdicts, as they stand in the log: in batches, each of which names the one before it.

An arbiter that was deposed may not know it yet. Of two batches that claim one place the first in the log
counts, so every reader follows the same chain, and no clock is needed for that.
"""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import msgspec

from fabric_jobs.runtime.archive import Stored
from fabric_jobs.runtime.bus import LogUnavailable
from fabric_jobs.state.facts import Fact, NotUnderstood
from fabric_schemas.model import ServiceName
from fabric_schemas.units import format_time

_TYPES = b'"fabric.verdicts.'
_MOST_FACTS = 64
_AROUND_A_FACT = 64
_GROWTH_IN_JSON = 8
"""A character of a fact's text takes at most six bytes of its batch."""


class Batch(msgspec.Struct, omit_defaults=True):
    number: int
    term: str
    """Names one arbiter, from its takeover on."""
    follows: str
    """The term of the batch before."""
    anchor: int
    """The sequence of an earlier batch that is known to count, for a reader who starts in the middle."""
    through: int
    """An event up to here that has no fact had no effect."""
    facts: list[Fact] = []
    refused: list[str] = []
    """The ids of refused events about the fleet, whose copies are refused too."""
    piece: str | None = None
    """In base64, a part of a fact that no message could hold. The next batch without one ends it."""


class _Envelope(msgspec.Struct):
    specversion: str
    id: str
    source: str
    type: Literal["fabric.verdicts.v1"]
    time: str
    data: Batch


def encode(batch: Batch, host: ServiceName, time_ms: int) -> bytes:
    envelope = _Envelope(
        specversion="1.0",
        id=f"{batch.term}-{batch.number}",
        source=f"/fabric/{host}",
        type="fabric.verdicts.v1",
        time=format_time(time_ms),
        data=batch,
    )
    return msgspec.json.encode(envelope)


def decode(stored: Stored) -> Batch | None:
    """None for what no arbiter wrote."""
    try:
        return msgspec.json.decode(stored.payload, type=_Envelope).data
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if _TYPES in stored.payload[:256]:
            raise NotUnderstood(f"the verdicts at {stored.sequence}: {error}") from None
        return None


def _joined(pieces: list[str], last: Stored) -> Fact:
    try:
        return msgspec.json.decode(b"".join(map(base64.b64decode, pieces)), type=Fact)
    except msgspec.DecodeError as error:
        raise NotUnderstood(f"the verdicts at {last.sequence}: {error}") from None


class Verdicts(NamedTuple):
    """On the events after those of the last batch."""

    through: int
    facts: list[Fact]
    refused: list[str]


@dataclass(slots=True)
class Chain:
    """A reader's place among the batches. A checkpoint holds it."""

    number: int = 0
    term: str = ""
    host: str | None = None
    position: int = 0
    """The sequence of the last batch that counts."""
    anchor: int = 0
    """The same, of those that are no piece."""
    pieces: list[str] = field(default_factory=list)
    ahead: list[int] = field(default_factory=list)
    """The sequences of batches that stand behind an event which has no verdict yet."""

    @classmethod
    def at(cls, stored: Stored, batch: Batch) -> Self:
        """Just after a batch that is known to count."""
        return cls(batch.number, batch.term, position=stored.sequence, anchor=stored.sequence)

    def accept(self, stored: Stored) -> Verdicts | None:
        """Take the next message on the verdicts' subjects. None if it does not count."""
        batch = decode(stored)
        if batch is None:
            return None
        if batch.anchor > self.position and batch.number <= self.number + 1:
            # No batch is missing before it, so its writer read them at other sequences.
            raise LogUnavailable(
                f"the verdicts at {stored.sequence} were written from a copy of the log that is numbered "
                "differently: NATS's servers disagree. See High availability in docs/operating.md"
            )
        if batch.anchor > self.position:
            raise LogUnavailable(f"the verdicts at {batch.anchor} are in neither the stream nor the archive")
        if batch.number != self.number + 1 or batch.follows != self.term:
            return None
        if batch.term != self.term:
            self.pieces = []
        self.number, self.term, self.position = batch.number, batch.term, stored.sequence
        self.host = stored.subject.rpartition(".")[2]
        if batch.piece is not None:
            self.pieces.append(batch.piece)
            return Verdicts(batch.through, [], [])
        self.anchor = stored.sequence
        if self.pieces:
            batch.facts.insert(0, _joined(self.pieces, stored))
            self.pieces = []
        return Verdicts(batch.through, batch.facts, batch.refused)

    def pass_over(self, position: int, through: int) -> int:
        """Note a message on those subjects, and give how far the log is judged: batches need no verdict."""
        self.ahead.append(position)
        while self.ahead and self.ahead[0] <= through + 1:
            through = max(through, self.ahead.pop(0))
        return through


def batches(verdicts: Verdicts, after: int, first: Batch, max_payload: int) -> Iterator[Batch]:
    """Cut verdicts on the events after a sequence into batches, numbered on from an empty `first`."""
    for offset, (through, facts, piece) in enumerate(_cut(verdicts, after, max_payload // _GROWTH_IN_JSON)):
        refused = verdicts.refused if through == verdicts.through and piece is None else []
        follows = first.term if offset else first.follows
        yield msgspec.structs.replace(
            first,
            number=first.number + offset,
            follows=follows,
            through=through,
            facts=facts,
            refused=refused,
            piece=piece,
        )


def _cut(verdicts: Verdicts, after: int, most: int) -> Iterator[tuple[int, list[Fact], str | None]]:
    facts: list[Fact] = []
    size = 0
    for fact in verdicts.facts:
        own = len(fact.event) + len(fact.record or "") + len(fact.resumes or "") + _AROUND_A_FACT
        if facts and (len(facts) == _MOST_FACTS or size + own > most):
            yield after, facts, None
            facts, size = [], 0
        if own > most:
            whole = msgspec.json.encode(fact)
            for start in range(0, len(whole), most):
                yield after, [], base64.b64encode(whole[start : start + most]).decode()
            yield fact.sequence, [], None
        else:
            facts.append(fact)
            size += own
        after = fact.sequence
    if facts or after < verdicts.through or not verdicts.facts:
        yield verdicts.through, facts, None
