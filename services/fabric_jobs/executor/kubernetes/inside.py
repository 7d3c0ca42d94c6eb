"""The way into a pod: `pods/exec` leads to the launcher's socket. It opens no port."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

from fabric_jobs.executor.backend import Assignment, Passage
from fabric_jobs.executor.kubernetes.names import RunId
from fabric_jobs.executor.kubernetes.pod import commands
from fabric_jobs.executor.kubernetes.pod.layout import APPLICATION
from fabric_jobs.executor.process.sampling import MOST_SAMPLE_BYTES
from fabric_jobs.kube import KubeClient, Object, key_of
from fabric_jobs.storage import open_store
from fabric_jobs.storage.layout import Replica

if TYPE_CHECKING:
    from fabric_jobs.kube.exec import Session


class PodInside:
    def __init__(self, client: KubeClient, store: str, find: Callable[[RunId, int], Object | None]) -> None:
        self._client, self._store, self._find = client, open_store(store), find

    @asynccontextmanager
    async def passage(self, assignment: Assignment, replica: int) -> AsyncIterator[Passage]:
        async with self._executing(assignment, replica, commands.knock()) as session:

            async def read(size: int) -> bytes:
                if len(content := await session.read(size)) < size:
                    raise EOFError
                return content

            yield Passage(read, session.write)

    async def samples(self, assignment: Assignment, replica: int) -> bytes:
        async with self._executing(assignment, replica, commands.print_samples()) as session:
            return await session.read(MOST_SAMPLE_BYTES)

    def last_samples(self, assignment: Assignment, replica: int) -> bytes:
        key = Replica(assignment.job.id, assignment.run.number, replica).samples
        return self._store.read_within(key, MOST_SAMPLE_BYTES)

    def _executing(
        self, assignment: Assignment, replica: int, command: list[str]
    ) -> "AbstractAsyncContextManager[Session]":
        from fabric_jobs.kube.exec import executing  # aiohttp is large, and most runs are never entered

        if (pod := self._find(RunId(assignment.job.id, assignment.run.number), replica)) is None:
            raise FileNotFoundError
        return executing(self._client, key_of(pod), APPLICATION, command)
