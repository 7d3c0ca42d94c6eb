"""The webhooks' files in the store, on workers of their own so that they never delay a publication."""

from functools import partial
from typing import TypeVar

from pydantic import BaseModel

from fabric_jobs.runtime.bulkheads import FABRIC_ITSELF, Bulkheads, Shares
from fabric_jobs.runtime.service import Service
from fabric_jobs.storage import Missing, open_store

_SHARES = Shares(team_on_host=4, team=4, host=16, everybody=16)
_Content = TypeVar("_Content", bound=BaseModel)


class Files:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._store = open_store(service.settings.store_location)
        self._workers = Bulkheads(_SHARES)

    async def read(self, team: str, name: str, kind: type[_Content]) -> _Content | None:
        try:
            return kind.model_validate_json(
                await self._workers.run(team, "", partial(self._store.read, name))
            )
        except Missing:
            return None

    async def write(self, team: str, name: str, content: BaseModel) -> None:
        def write() -> None:
            self._store.write(name, content.model_dump_json().encode())
            self._store.sync([name])

        await self._service.confirm_lease()
        await self._workers.run(team, "", write)

    async def delete(self, team: str, name: str) -> None:
        await self._workers.run(team, "", partial(self._store.delete, name))

    async def names_under(self, prefix: str) -> list[str]:
        return await self._workers.run(
            FABRIC_ITSELF, "", lambda: [each.key for each in self._store.walk(prefix)]
        )

    def close(self) -> None:
        self._workers.close()
