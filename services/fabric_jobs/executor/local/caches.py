"""Trims each team's cache during its runs, and after them."""

import asyncio
import time
from pathlib import Path

from fabric_jobs.executor.cache import TRIM_EVERY_S, TRIMMING_SHARE, trim
from fabric_jobs.runtime.service import Service
from fabric_jobs.runtime.tasks import wait_for
from fabric_schemas.records import Stage

LEAST_PAUSE_S = 1.0


class Caches:
    def __init__(self, service: Service, root: Path) -> None:
        self._service = service
        self._root = root
        self._used = {cache.name for cache in root.iterdir()}
        self._has_news = asyncio.Event()

    def used_by(self, team: str) -> None:
        self._used.add(team)
        self._has_news.set()

    async def keep_trimming(self) -> None:
        while True:
            await wait_for(self._has_news, TRIM_EVERY_S)
            self._has_news.clear()
            self._used |= {job.team for job in self._service.state.in_stage[Stage.PLACED].values()}
            teams, self._used, began = self._used, set(), time.monotonic()
            for team in teams:
                limit_bytes = self._service.state.config.retention.cache_bytes
                try:
                    await asyncio.to_thread(trim, self._root / team, limit_bytes)
                except Exception as error:
                    self._service.log.warning("cache_not_trimmed", team=team, error=str(error))
            await asyncio.sleep(max(LEAST_PAUSE_S, (time.monotonic() - began) / TRIMMING_SHARE))
