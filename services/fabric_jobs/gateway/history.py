"""Reading events back. Only those that took effect are shown, so a reader needs no fold of its own."""

import asyncio
from typing import Any, NamedTuple

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.runtime import history
from fabric_jobs.runtime.reader import read_entry
from fabric_schemas.api.access import Caller
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.events.jobs import Submitted
from fabric_schemas.events.updates import Extended, Updated
from fabric_schemas.records import Job

# A quiet team's page comes back short, and `behind`, before its client has given up.
_MOST_LOOKED_AT = 50_000


class Stretch(NamedTuple):
    entries: list[Entry]
    through: int
    """The sequence up to which the log was looked at."""
    has_more: bool


async def of_job(gateway: Gateway, job: Job, after: int = 0, limit: int = 10_000) -> Stretch:
    sequences = [each for each in (job.sequence, *job.sequences) if each > after]
    has_more, sequences = len(sequences) > limit, sequences[:limit]
    found = await asyncio.gather(*(history.fetch(gateway.bus, each) for each in sequences))
    entries = [entry for stored in found if stored and (entry := read_entry(stored))]
    return Stretch(entries, max(sequences, default=after), has_more)


async def request_of(gateway: Gateway, job: Job) -> dict[str, Any]:
    """The job as it was submitted, with its updates."""
    stretch = await (of_job(gateway, job) if job.updates else of_job(gateway, job, limit=1))
    events = [entry.event for entry in stretch.entries]
    if not events or not isinstance(events[0], Submitted):
        raise Refusal(410, "gone", f"Neither the log nor its archive has the request of {job.id} any more.")
    request = dict(events[0].request)
    for event in events:
        if isinstance(event, Updated):
            request = {key: value for key, value in (request | event.changes).items() if value is not None}
        elif isinstance(event, Extended):
            request["timeout"] = f"{event.timeout_ms}ms"
    return request


async def of_all(gateway: Gateway, caller: Caller, team: str | None, after: int, limit: int) -> Stretch:
    """The events of a team or, with None, all that the caller may read. Only operators see the fleet's."""
    known = gateway.state.sequence
    teams = (team,) if team else None if caller.is_operator else caller.reads
    entries = gateway.recent.after(after, limit)
    if entries is None:
        return await _stored(gateway, teams, after, known, limit)
    has_more = len(entries) == limit
    through = entries[-1].sequence if has_more else max(known, after)
    return Stretch(entries if teams is None else await _for_teams(gateway, entries, teams), through, has_more)


async def _stored(
    gateway: Gateway, teams: tuple[str, ...] | None, after: int, known: int, limit: int
) -> Stretch:
    entries: list[Entry] = []
    looked_at = 0
    async for team, entry in gateway.service.read_facts(after):
        if entry.sequence > known:
            break
        if teams is None or team in teams:
            entries.append(entry)
        looked_at += 1
        if len(entries) == limit or looked_at == _MOST_LOOKED_AT:
            return Stretch(entries, entry.sequence, has_more=True)
    return Stretch(entries, known, has_more=False)


async def _for_teams(gateway: Gateway, entries: list[Entry], teams: tuple[str, ...]) -> list[Entry]:
    about = [entry.event.job if isinstance(entry.event, JobEvent) else None for entry in entries]
    jobs = await gateway.view.locate([job for job in set(about) if job])
    shown = {job.id for job in jobs.values() if job.team in teams}
    return [entry for entry, job in zip(entries, about, strict=True) if job in shown]
