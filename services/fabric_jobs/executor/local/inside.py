"""The way into a local run: its supervisor's socket, and the files in its folder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from fabric_jobs.executor.backend import Assignment, Passage
from fabric_jobs.executor.local.files import RunFiles
from fabric_jobs.executor.local.protocol import DOOR
from fabric_jobs.executor.local.workspace import RunName, Workspace, short_path
from fabric_jobs.executor.process.frames import KNOCK
from fabric_jobs.executor.process.sampling import MOST_SAMPLE_BYTES, USE_FILE
from fabric_jobs.storage.folder import Folder


class LocalInside:
    def __init__(self, workspace: Workspace, files: RunFiles) -> None:
        self._workspace, self._files = workspace, files

    @asynccontextmanager
    async def passage(self, assignment: Assignment, replica: int) -> AsyncIterator[Passage]:
        if (attempt := self._attempt(assignment)) is None:
            raise FileNotFoundError
        reader, writer = await asyncio.open_unix_connection(str(short_path(attempt) / DOOR))

        async def write(content: bytes) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            writer.write(content)
            await writer.drain()

        try:
            await write(KNOCK.pack(replica))
            yield Passage(reader.readexactly, write)
        finally:
            writer.transport.abort()

    async def samples(self, assignment: Assignment, replica: int) -> bytes:
        return await self._files.on_disk(assignment.job.team, partial(self.last_samples, assignment, replica))

    def last_samples(self, assignment: Assignment, replica: int) -> bytes:
        attempt = self._attempt(assignment)
        return Folder(attempt).read_within(f"{replica}/{USE_FILE}", MOST_SAMPLE_BYTES) if attempt else b""

    def _attempt(self, assignment: Assignment) -> Path | None:
        return self._workspace.started(RunName.of(assignment.job, assignment.run))
