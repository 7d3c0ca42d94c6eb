"""What each event adds to the view in Redis.

The view only ever gains facts, each a pure function of the log and harmless to write twice. So any replica,
or a replay, may write any stretch of it.

    ids                    the id of every job and sweep, to find one by its start
    jobs/<team>/<outcome>  job ids by submission, with * for any team or outcome
    sweep/<id>             the same for one sweep
    events/<job>           where its events that took effect are in the log
    ended                  the record of each job that has ended
    accounts/<team>/<day>  the accounts of ended jobs that lived on that day
    accounts               which of those exist
    effective              a bit for each place in the log, set if its event took effect
"""

import zlib
from collections.abc import Iterator

from pydantic import TypeAdapter
from pydantic_core import to_json

from fabric_jobs.gateway.accounts import Period, account_of
from fabric_jobs.state import State
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.records import Job, Stage

FORMAT = 1
"""Raise it when the keys or records change. The new view is then built beside the old."""
ANY = "*"

Fact = tuple[str, str, str | int, str | bytes | int]
"""A command, its key and its two arguments."""

_RECORD = TypeAdapter(Job)


def facts_of(state: State, entry: Entry) -> Iterator[Fact]:
    """For an entry that has just taken effect on `state`."""
    yield "SETBIT", "effective", entry.sequence, 1
    event = entry.event
    if not isinstance(event, JobEvent):
        return
    yield "ZADD", f"events/{event.job}", entry.sequence, entry.sequence
    job = state.jobs.get(event.job)
    if job is None:
        return
    if isinstance(event, Submitted):
        yield "ZADD", "ids", 0, job.group or job.id
        yield from _listed(job, ANY)
        if job.group:
            yield "ZADD", f"sweep/{job.group}", job.sequence, job.id
    elif job.stage is Stage.DONE:
        yield from _ended(job)


def read_record(stored: bytes) -> Job:
    return _RECORD.validate_json(zlib.decompress(stored))


def _listed(job: Job, outcome: str) -> Iterator[Fact]:
    for team in (ANY, job.team):
        yield "ZADD", f"jobs/{team}/{outcome}", job.sequence, job.id


def _ended(job: Job) -> Iterator[Fact]:
    yield "HSET", "ended", job.id, zlib.compress(_RECORD.dump_json(job, exclude_defaults=True), 1)
    yield from _listed(job, job.phase.value)
    account = to_json(account_of(job, job.since_ms)).decode()
    for day in Period(job.submitted_ms, job.since_ms).days:
        yield "HSET", f"accounts/{job.team}/{day}", job.id, account
        yield "ZADD", "accounts", day, f"{job.team}/{day}"
