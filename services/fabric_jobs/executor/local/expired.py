"""What in the work folder is past its retention. The gateway asks, and says what to delete."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fabric_jobs.executor import cache
from fabric_jobs.executor.local.workspace import Workspace
from fabric_jobs.runtime.service import Service
from fabric_jobs.state.resuming import needed_checkpoints
from fabric_jobs.storage.collect import collect
from fabric_schemas.api.gc import Expired
from fabric_schemas.questions import DeleteQuestion, ExpiredAnswer, ExpiredQuestion
from fabric_schemas.units import SECOND_MS, format_duration, format_time

_ITEMS_IN_A_MESSAGE = 1000


class ExpiredFiles:
    def __init__(self, service: Service, workspace: Workspace) -> None:
        self._service = service
        self._workspace = workspace

    async def find(self, _: ExpiredQuestion) -> ExpiredAnswer:
        now_ms = self._service.now_ms()
        checkpoints = await asyncio.to_thread(lambda: list(self._checkpoints(now_ms)))
        await self._service.follower.catch_up()
        wanted = needed_checkpoints(self._service.state)
        items = [item for item in checkpoints if item.job not in wanted]
        items += await asyncio.to_thread(self._idle, now_ms)
        return ExpiredAnswer(
            items=tuple(items[:_ITEMS_IN_A_MESSAGE]), has_more=len(items) > _ITEMS_IN_A_MESSAGE
        )

    async def delete(self, question: DeleteQuestion) -> ExpiredAnswer:
        """A path in the question only chooses among what is found here."""
        chosen, now_ms, deleted = set(question.paths), self._service.now_ms(), []
        for item in await asyncio.to_thread(lambda: list(self._checkpoints(now_ms))):
            await self._service.confirm_lease()
            if item.path in chosen and item.job not in needed_checkpoints(self._service.state):
                folder = self._workspace.root / item.path
                await asyncio.to_thread(self._workspace.checkpoints.expire, folder, now_ms, 0)
                deleted += [] if folder.exists() else [item]
        deleted += await asyncio.to_thread(self._idle, now_ms, chosen)
        return ExpiredAnswer(items=tuple(deleted))

    def _checkpoints(self, now_ms: int) -> Iterator[Expired]:
        for folder, job in sorted(self._workspace.checkpoints.listing().items()):
            with suppress(OSError, ValueError):  # the sweep may be removing it
                until_ms = self._workspace.checkpoints.until_ms(folder)
                if until_ms is not None and until_ms < now_ms:
                    yield Expired(
                        kind="checkpoint",
                        place="executor",
                        path=self._path(folder),
                        size_bytes=collect(folder).size_bytes,
                        why=f"kept until {format_time(until_ms)}",
                        job=job,
                    )

    def _idle(self, now_ms: int, to_delete: set[str] | None = None) -> list[Expired]:
        if (idle_ms := self._service.state.config.retention.cache_idle_ms) is None:
            return []
        found = []
        for folder in sorted(filter(Path.is_dir, self._workspace.caches.iterdir())):
            try:
                items = cache.idle_items(folder, idle_ms)
                if to_delete is not None:
                    chosen = [item for item in items if self._path(item.path) in to_delete]
                    items = cache.discard_unless_in_use(folder, chosen)
                found += items
            except OSError as error:
                self._service.log.warning("cache_not_trimmed", team=folder.name, error=str(error))
        return [
            Expired(
                kind="cache",
                place="executor",
                path=self._path(item.path),
                size_bytes=item.size_bytes,
                why=f"unused for {format_duration(now_ms - int(item.used_s * SECOND_MS))}; "
                f"retention.cache_idle is {format_duration(idle_ms)}",
            )
            for item in found
        ]

    def _path(self, path: Path) -> str:
        """A job may have named a file with bytes that JSON cannot carry."""
        return str(path.relative_to(self._workspace.root)).encode(errors="backslashreplace").decode()
