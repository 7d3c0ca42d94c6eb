"""Finding jobs, whether they are live or have ended."""

import asyncio
import heapq
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from itertools import islice

from fabric_jobs.gateway.accounts import Account, Period, account_of
from fabric_jobs.gateway.criteria import Criteria
from fabric_jobs.gateway.ended import search
from fabric_jobs.gateway.ended.filing import Filing
from fabric_jobs.gateway.ended.search import Found
from fabric_jobs.gateway.ended.volumes import Row
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.gateway.live import LiveJobs, by_submission
from fabric_jobs.gateway.prefixes import request_id
from fabric_jobs.state import State
from fabric_schemas.api.selection import PhaseFilter
from fabric_schemas.events import Entry
from fabric_schemas.events.jobs import Ended, Submitted
from fabric_schemas.files.errors import printable
from fabric_schemas.job_ids import IdParts
from fabric_schemas.records import Job, Phase, Stage

_WAITING = (Stage.CHECKING, Stage.QUEUED, Stage.NEEDS_MACHINES, Stage.HAS_ROOM)
_BACKLOG = {Stage.CHECKING: Phase.SUBMITTED, Stage.QUEUED: Phase.QUEUED}
_CANDIDATES_SHOWN = 5
# Long sums give other requests a turn this often.
_STRIDE = 500


class View:
    """Jobs end while an answer waits for the store, so each method looks at memory before its first wait."""

    def __init__(self, state: State, filing: Filing) -> None:
        self._state = state
        self._filing = filing
        self._live = LiveJobs(state)

    def observe(self, entry: Entry) -> None:
        event = entry.event
        if type(event) is Submitted:
            self._live.add(self._state.jobs[event.job])
        elif type(event) is Ended:
            self._filing.add(self._live.remove(event.job))

    def in_memory(self, job: str) -> Found | None:
        return self._state.jobs.get(job) or self._filing.ids.get(job)

    def needs_store(self, request: str) -> bool:
        """Whether finding the jobs of a request may take a read."""
        return bool(self._filing.indexes_that_may_hold(request))

    async def resolve(self, start: str) -> str | None:
        """The id of the one job or sweep that starts this way. A sweep's jobs are `<sweep>-<number>`."""
        start = start.strip().lower()
        if self.in_memory(start):
            return start
        head, dash, number = start.partition("-")
        found = await self._requests_from(head) if head else []
        if len(found) > 1 and head not in found:
            shown = ", ".join(found[:_CANDIDATES_SHOWN]) + " and more" * (len(found) > _CANDIDATES_SHOWN)
            raise Refusal(409, "ambiguous_id", f"'{printable(start)}' could be {shown}. Give more of the id.")
        return f"{found[0]}{dash}{number}" if found else None

    async def _requests_from(self, start: str) -> list[str]:
        found = {request_id(job.id) for job in self._in_memory_from(start)}
        if start not in found:
            found |= await search.indexed_requests(self._filing, start, _CANDIDATES_SHOWN + 1)
        return heapq.nsmallest(_CANDIDATES_SHOWN + 1, found)

    def _in_memory_from(self, start: str) -> list[Found]:
        return [*self._live.ids.starting_with(start), *self._filing.ids.starting_with(start)]

    async def locate(self, ids: Sequence[str]) -> dict[str, Found]:
        """Those that exist, without reading a record."""
        found = {each: job for each in ids if (job := self.in_memory(each))}
        if others := {each for each in ids if each not in found}:
            rows = await search.indexed(self._filing, set(map(request_id, others)))
            found.update((row.id, row) for row in rows if row.id in others)
        return found

    async def jobs(self, ids: Sequence[str]) -> list[Job]:
        """In the same order, without those that are unknown."""
        found = await self.locate(ids)
        return await search.records(self._filing.files, [found[each] for each in ids if each in found])

    async def each(self, ids: Iterable[str]) -> AsyncIterator[Job]:
        """The same for any number, in an order that opens each page and each volume once."""
        ordered = sorted(ids)
        by_volume: dict[str, list[Found]] = defaultdict(list)
        for start in range(0, len(ordered), _STRIDE):
            for found in (await self.locate(ordered[start : start + _STRIDE])).values():
                by_volume[found.volume if isinstance(found, Row) else ""].append(found)
        for together in by_volume.values():
            for job in await search.records(self._filing.files, together):
                yield job

    async def members(self, sweep: str) -> list[Found]:
        """Of a sweep or a pipeline, with every attempt, in the order of their submission."""
        group = IdParts.of(sweep)
        return [job for job in await self.of_request(group.request) if IdParts.of(job.id).is_within(group)]

    async def of_request(self, request: str) -> list[Found]:
        """In the order of their submission."""
        found = [job for job in self._in_memory_from(request) if request_id(job.id) == request]
        found += await search.indexed(self._filing, [request])
        return sorted(found, key=by_submission)

    async def newest(
        self,
        *,
        team: str | None,
        phase: PhaseFilter | None,
        sweep: str | None,
        before: int | None,
        limit: int,
        criteria: Criteria | None = None,
    ) -> list[Job]:
        """Jobs submitted before the sequence `before`, newest first."""
        before, in_phase = before or sys.maxsize, phase_test(phase)

        def is_wanted(job: Found) -> bool:
            return job.sequence < before and team in (None, job.team) and in_phase(job)

        if sweep:
            found = list(filter(is_wanted, reversed(await self.members(sweep))))
            if criteria:
                records = await search.records(self._filing.files, found)
                found = [job for job in records if criteria.are_met(job)]
            del found[limit:]
        else:
            candidates = self._live_candidates(team, phase, before)
            if criteria:
                candidates = filter(criteria.are_met, candidates)
            live = list(islice(filter(is_wanted, candidates), limit))
            if not (phase is None or (isinstance(phase, Phase) and phase.is_final)):
                return live
            found = await search.newest(self._filing, live, team, phase, before, limit, criteria)
        return await search.records(self._filing.files, found)

    def _live_candidates(self, team: str | None, phase: PhaseFilter | None, before: int) -> Iterable[Job]:
        """Newest first."""
        if not isinstance(phase, Phase) or phase in _BACKLOG.values():
            return self._live.newest_first(team, before)
        stages = [jobs for stage, jobs in self._state.in_stage.items() if stage not in _BACKLOG]
        in_phase = [job for jobs in stages for job in jobs.values() if job.phase is phase]
        return sorted(in_phase, key=by_submission, reverse=True)

    async def accounts(
        self, period: Period, team: str | None, now_ms: int, *, only_if_run: bool = False
    ) -> AsyncIterator[Account]:
        """Once for each job that may have lived in the period."""
        filing, parts = self._filing, self._filing.parts
        in_memory = [
            job
            for job in (*self._state.jobs.values(), *filing.unfiled)
            if team in (None, job.team) and (job.runs or not only_if_run)
        ]
        for count, job in enumerate(in_memory, 1):
            yield account_of(job, now_ms)
            if count % _STRIDE == 0:
                await asyncio.sleep(0)
        async for accounts in search.accounts(filing.files, parts, period, team):
            for account in accounts:
                if team in (None, account.team) and (account.held or not only_if_run):
                    yield account
            await asyncio.sleep(0)


def phase_test(phase: PhaseFilter | None) -> Callable[[Found], bool]:
    match phase:
        case None:
            return lambda _: True
        case "waiting":
            return lambda job: isinstance(job, Job) and job.stage in _WAITING
        case "live":
            return lambda job: not job.phase.is_final
    return lambda job: job.phase is phase
