"""A volume: the records and accounts of jobs that ended one after another."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from fabric_jobs.gateway.accounts import Account, account_of
from fabric_jobs.gateway.criteria import Listing
from fabric_jobs.gateway.ended.files import FORMAT, Files
from fabric_jobs.state.facts import RECORD
from fabric_jobs.storage import Missing
from fabric_schemas.records import Job, Phase, Stage


class Row(NamedTuple):
    """A job whose record is in the store. Its fields have the names of the record's."""

    id: str
    team: str
    phase: Phase
    sequence: int
    volume: str


class Volume(NamedTuple):
    rows: list[Row]
    records: dict[str, bytes]
    """By id. Few are wanted at a time, so they stay JSON until then."""


ROWS = TypeAdapter(list[Row])
_ACCOUNTS = TypeAdapter(list[Account])
_LISTINGS = TypeAdapter(list[Listing])


def dump_record(job: Job) -> bytes:
    # Defaults are written too, since a later release may have others.
    return RECORD.dump_json(job, exclude={"stage"})


def load_record(record: bytes) -> Job:
    job = RECORD.validate_json(record)
    job.stage = Stage.DONE
    return job


def name_after(previous: str, jobs: Sequence[Job]) -> str:
    """A record follows from its events, so their ids and places stand for it."""
    events = [
        (job.id, job.sequence, job.submitted_ms, job.updated_ms, job.applied, job.sequences) for job in jobs
    ]
    return blake2b(to_json([FORMAT, previous, events]), digest_size=10).hexdigest()


def write(files: Files, name: str, jobs: Sequence[Job]) -> list[Row]:
    """Blocks. The records' file has a line with every job's row, and then a line for each job."""
    rows = [Row(job.id, job.team, job.phase, job.sequence, name) for job in jobs]
    if not files.is_written(_accounts_key(name)):
        files.write(_records_key(name), [b"\n".join([to_json(rows), *map(dump_record, jobs)])])
        files.write(_listings_key(name), [to_json([Listing.of(job) for job in jobs])])
        files.write(_accounts_key(name), [to_json([account_of(job, job.since_ms) for job in jobs])])
    return rows


async def read(files: Files, name: str) -> Volume:
    return await files.read(_records_key(name), _parse)


async def read_accounts(files: Files, name: str) -> list[Account]:
    return await files.read(_accounts_key(name), _ACCOUNTS.validate_json, keep=False)


async def read_listings(files: Files, name: str) -> list[Listing]:
    try:
        return await files.read(_listings_key(name), _LISTINGS.validate_json, keep=False)
    except Missing:  # the records have it all, and only take longer
        return [Listing.of(load_record(record)) for record in (await read(files, name)).records.values()]


def _parse(content: bytes) -> Volume:
    first, *records = content.split(b"\n")
    rows = ROWS.validate_json(first)
    return Volume(rows, {row.id: record for row, record in zip(rows, records, strict=True)})


def _records_key(name: str) -> str:
    return f"history/volumes/{name}/records.gz"


def _listings_key(name: str) -> str:
    return f"history/volumes/{name}/listings.gz"


def _accounts_key(name: str) -> str:
    return f"history/volumes/{name}/accounts.gz"
