"""What memory holds of the ended jobs, and moving it to the store so that it stays small."""

import asyncio
from bisect import bisect_left
from hashlib import blake2b
from itertools import accumulate

import structlog
from pydantic import BaseModel
from pydantic_core import to_json

from fabric_jobs.gateway.ended import indexes, summary, volumes
from fabric_jobs.gateway.ended.bloom import BloomFilter
from fabric_jobs.gateway.ended.files import FORMAT, Files
from fabric_jobs.gateway.ended.summary import Summary
from fabric_jobs.gateway.ended.volumes import Row
from fabric_jobs.gateway.prefixes import PrefixMap
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.storage import StorageError
from fabric_schemas.records import Job
from fabric_schemas.units import MIB

VOLUMES_PER_INDEX = 25
VOLUME_BYTES = 8 * MIB
"""Of what jobs bring along. A volume is read whole, so large jobs make for volumes of fewer."""
_RETRY_S = 2

log = structlog.get_logger()


class _Format(BaseModel):
    format: int


class _Saved(_Format):
    parts: list[Summary] = []
    rows: list[Row] = []
    unfiled: list[str] = []


class Filing:
    """A job passes from `unfiled` to a volume and then into an index, each time once the store has it."""

    def __init__(self, files: Files, volume_jobs: int, checkpoint: bytes | None) -> None:
        saved = _restored(checkpoint)
        self.files = files
        self.unfiled = [volumes.load_record(record.encode()) for record in saved.unfiled]
        """In the order of their endings."""
        self.parts = tuple(saved.parts)
        """Indexes, each at most half as large as the one before it, and then the volumes that none covers."""
        self.ids: PrefixMap[Job | Row] = PrefixMap()
        """Every job that no index covers."""
        self._rows = saved.rows
        self._volume_jobs = volume_jobs
        self._sizes = [_size_bytes(job) for job in self.unfiled]
        self._unfiled_bytes = sum(self._sizes)
        self._filter: BloomFilter | None = None
        self._filtered: set[str] = set()
        """The indexes that the filter covers."""
        self._has_work = asyncio.Event()
        for row in self._rows:
            self.ids.put(row.id, row)
        for job in self.unfiled:
            self.ids.put(job.id, job)

    def checkpoint(self) -> bytes:
        unfiled = [volumes.dump_record(job).decode() for job in self.unfiled]
        return to_json({"format": FORMAT, "parts": self.parts, "rows": self._rows, "unfiled": unfiled})

    def add(self, job: Job) -> None:
        self.ids.put(job.id, job)
        self.unfiled.append(job)
        self._sizes.append(_size_bytes(job))
        self._unfiled_bytes += self._sizes[-1]
        if self._fills_a_volume():
            self._has_work.set()

    def _fills_a_volume(self) -> bool:
        return len(self.unfiled) >= self._volume_jobs or self._unfiled_bytes >= VOLUME_BYTES

    def indexes_that_may_hold(self, request: str) -> list[str]:
        """The names of those to search for the jobs of a request. For a new one, nearly always none."""
        is_ruled_out = self._filter is not None and not self._filter.may_hold(request)
        return [
            part.name
            for part in self.parts
            if part.is_index and not (is_ruled_out and part.name in self._filtered)
        ]

    async def run(self) -> None:
        while True:
            self._has_work.clear()
            try:
                await self.file_what_is_due()
            except StorageError as error:
                log.warning("history_not_filed", jobs=len(self.unfiled), error=str(error))
                await asyncio.sleep(_RETRY_S)
            else:
                await self._has_work.wait()

    async def file_what_is_due(self) -> None:
        await self._load_filter()
        while True:
            if sum(not part.is_index for part in self.parts) >= VOLUMES_PER_INDEX:
                await self._write_index()
            elif self._fills_a_volume():
                await self._write_volume()
            else:
                return

    async def _load_filter(self) -> None:
        for part in self.parts:
            if part.is_index and part.name not in self._filtered:
                await self._include(part.name)

    async def _include(self, index: str) -> None:
        self._filter = self._filter or BloomFilter()
        await asyncio.to_thread(indexes.read_filter, self.files, index, self._filter)
        self._filtered.add(index)

    async def _write_volume(self) -> None:
        # The jobs alone decide where it ends, so every replica writes the same volumes.
        count = bisect_left(list(accumulate(self._sizes[: self._volume_jobs])), VOLUME_BYTES) + 1
        jobs, previous = (
            self.unfiled[: min(count, self._volume_jobs)],
            self.parts[-1].name if self.parts else "",
        )

        def write() -> tuple[Summary, list[Row]]:
            name = volumes.name_after(previous, jobs)
            return summary.of_jobs(name, jobs), volumes.write(self.files, name, jobs)

        written, rows = await asyncio.to_thread(write)
        self._unfiled_bytes -= sum(self._sizes[: len(jobs)])
        del self.unfiled[: len(jobs)], self._sizes[: len(jobs)]
        self.parts += (written,)
        self._rows += rows
        for row in rows:
            self.ids.put(row.id, row)

    async def _write_index(self) -> None:
        """It takes in the indexes that are no larger, so there are few, and an id is seldom copied."""
        kept = [part for part in self.parts if part.is_index]
        merged = [part for part in self.parts if not part.is_index]
        while kept and kept[-1].volumes <= sum(part.volumes for part in merged):
            merged.insert(0, kept.pop())
        name = blake2b(to_json([part.name for part in merged]), digest_size=10).hexdigest()
        await indexes.write(self.files, name, merged, self._rows)
        await self._include(name)
        self._filtered -= {part.name for part in merged}
        self.parts = (*kept, summary.of_parts(name, merged))
        self._rows, self.ids = [], PrefixMap()
        for job in self.unfiled:
            self.ids.put(job.id, job)


def _size_bytes(job: Job) -> int:
    return len(to_json(job.accepted or job.request))


def _restored(checkpoint: bytes | None) -> _Saved:
    if checkpoint is None:
        return _Saved(format=FORMAT)
    if (found := _Format.model_validate_json(checkpoint).format) != FORMAT:
        raise StartError(
            f"the checkpoint has its history in format {found}, and this gateway reads format {FORMAT}: "
            "run the release that wrote it"
        )
    return _Saved.model_validate_json(checkpoint)
