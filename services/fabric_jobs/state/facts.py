"""A fact is an event that took effect, with all that the rules made of it."""

from msgspec import Struct
from pydantic import TypeAdapter

from fabric_schemas.events.jobs import Outcome
from fabric_schemas.records import Job

RECORD = TypeAdapter(Job)


class NotUnderstood(Exception):  # noqa: N818
    """The log holds something essential that this release does not know. To skip it would be to be wrong."""


class Fact(Struct, omit_defaults=True, gc=False):
    """Every service reads every one, and msgspec does that in a fifth of pydantic's time."""

    sequence: int
    """Of its event, in the log."""
    kind: str
    event: str = ""
    """As its writer sent it, so that a field which the arbiter does not know still reaches its readers."""
    team: str | None = None
    job: str | None = None
    phase: str | None = None
    """The job's, afterwards."""
    continues: bool = False
    """Whether the job's last interval goes on."""
    outcome: Outcome | None = None
    not_before_ms: int = 0
    is_in_doubt: bool = False
    kept: tuple[str, ...] = ()
    kept_until_ms: int = 0
    """These five are the job's fate, after a run's exit."""
    hourly_price_micro: int = 0
    resumes: str | None = None
    record: str | None = None
    """The whole job, as it gets its first run or ends without one, for those that keep no queue."""
