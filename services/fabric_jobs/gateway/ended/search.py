"""Questions about ended jobs.

Filing goes on while an answer waits for the store. So each function takes all that it needs from memory
before its first wait, and after that reads only files, which never change.
"""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence

from fabric_jobs.gateway.accounts import Account, Period
from fabric_jobs.gateway.criteria import Criteria
from fabric_jobs.gateway.ended import indexes, volumes
from fabric_jobs.gateway.ended.files import Files
from fabric_jobs.gateway.ended.filing import Filing
from fabric_jobs.gateway.ended.summary import Summary
from fabric_jobs.gateway.ended.volumes import Row
from fabric_jobs.gateway.live import by_submission
from fabric_jobs.gateway.prefixes import request_id
from fabric_schemas.records import Job, Phase

Found = Job | Row
"""Either has an id, a team, a phase and a sequence."""

_READ_AHEAD = 4


async def indexed(filing: Filing, requests: Iterable[str]) -> list[Row]:
    """The jobs of these requests that an index covers."""
    places = [(index, each) for each in requests for index in filing.indexes_that_may_hold(each)]
    if not places:
        return []

    async def search(index: str, request: str) -> list[Row]:
        pages = indexes.starting_with(filing.files, index, request)
        return [row async for page in pages for row in page if request_id(row.id) == request]

    return [row for rows in await asyncio.gather(*(search(*place) for place in places)) for row in rows]


async def indexed_requests(filing: Filing, start: str, enough: int) -> set[str]:
    """The ids of requests that start this way: from each index, all or at least the first `enough`."""

    async def search(index: str) -> set[str]:
        found: set[str] = set()
        async for page in indexes.starting_with(filing.files, index, start):
            found.update(request_id(row.id) for row in page)
            if len(found) >= enough:
                break
        return found

    return set().union(*await asyncio.gather(*(search(part.name) for part in filing.parts if part.is_index)))


async def records(files: Files, found: Sequence[Found]) -> list[Job]:
    """In the same order."""
    wanted = defaultdict(list)
    for each in found:
        if isinstance(each, Row):
            wanted[each.volume].append(each.id)
    jobs: dict[str, Job] = {}
    for name, ids in wanted.items():
        volume = await volumes.read(files, name)
        jobs.update((job, volumes.load_record(volume.records[job])) for job in ids)
    return [jobs[each.id] if isinstance(each, Row) else each for each in found]


async def newest(
    filing: Filing,
    live: Sequence[Job],
    team: str | None,
    outcome: Phase | None,
    before: int,
    limit: int,
    criteria: Criteria | None,
) -> list[Found]:
    """The last submitted before a sequence, among the ended jobs and `live`."""
    found: list[Found] = list(live)
    unopened: list[tuple[int, str, bool]] = []

    def consider(jobs: Iterable[Found]) -> None:
        found.extend(
            job
            for job in jobs
            if job.sequence < before and team in (None, job.team) and outcome in (None, job.phase)
        )
        found[:] = heapq.nlargest(limit, found, key=by_submission)

    def queue(parts: Iterable[Summary]) -> None:
        for part in parts:
            is_in_time = criteria is None or part.overlaps(criteria.submitted)
            if is_in_time and part.has(team, outcome) and (sequence := part.newest_before(before)):
                heapq.heappush(unopened, (-sequence, part.name, part.is_index))

    consider(job for job in filing.unfiled if criteria is None or criteria.are_met(job))
    queue(filing.parts)
    while unopened and (len(found) < limit or -unopened[0][0] > found[-1].sequence):
        _, name, is_index = heapq.heappop(unopened)
        if is_index:
            queue((await indexes.read_contents(filing.files, name)).parts)
        elif criteria is None:
            consider((await volumes.read(filing.files, name)).rows)
        else:
            # Few jobs may meet them, so the next volumes are likely to be needed too.
            names = [name]
            while unopened and not unopened[0][2] and len(names) < _READ_AHEAD:
                names.append(heapq.heappop(unopened)[1])
            for rows in await asyncio.gather(*(_meeting(filing.files, each, criteria) for each in names)):
                consider(rows)
    return found


async def _meeting(files: Files, volume: str, criteria: Criteria) -> list[Row]:
    met = filter(criteria.are_met, await volumes.read_listings(files, volume))
    return [Row(job.id, job.team, job.phase, job.sequence, volume) for job in met]


async def accounts(
    files: Files, parts: Sequence[Summary], period: Period, team: str | None
) -> AsyncIterator[list[Account]]:
    """Those of each volume that may have a job of the team that lived in the period."""
    unopened = list(parts)
    while unopened:
        names: list[str] = []
        while unopened and len(names) < _READ_AHEAD:
            part = unopened.pop()
            if not (part.has(team) and part.overlaps(period)):
                continue
            if part.is_index:
                unopened += (await indexes.read_contents(files, part.name)).parts
            else:
                names.append(part.name)
        for found in await asyncio.gather(*(volumes.read_accounts(files, name) for name in names)):
            yield found
