"""Records which source archives are in use, whether or not they have a retention yet."""

import asyncio

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.storage import Store
from fabric_jobs.storage.layout import SOURCES
from fabric_jobs.storage.parallel import transfer_each
from fabric_jobs.storage.source_uses import note_use, read_uses, use_key, uses_prefix
from fabric_jobs.storage.sources import archive_name
from fabric_schemas.events import Entry, JobEvent
from fabric_schemas.units import DAY_MS


class Uses:
    """Whatever happens to a job is a use of its source, so the time counts from the last job's end."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.unwritten: set[str] = set()

    def observe(self, entry: Entry) -> None:
        job = self._gateway.state.jobs.get(entry.event.job) if isinstance(entry.event, JobEvent) else None
        if job and job.accepted and job.accepted.source:
            self.unwritten.add(archive_name(job.team, job.accepted.source.digest))

    async def write(self) -> None:
        if archives := list(self.unwritten):
            await asyncio.to_thread(_note_all, self._gateway.store, archives, self._gateway.now_ms())
            self.unwritten.difference_update(archives)


def tidy_uses(store: Store, now_ms: int) -> None:
    """Leave one use for each archive. The time of one that has none, as from 0.1.0, starts now."""
    uses = read_uses(store)
    archives = {key for key, _ in store.walk(SOURCES)}
    _note_all(store, list(archives - uses.keys()), now_ms)
    earlier = [use_key(archive, used_ms) for archive, times in uses.items() for used_ms in sorted(times)[:-1]]
    transfer_each(earlier, lambda _: 0, store.delete)
    for archive in uses.keys() - archives:
        if now_ms - max(uses[archive]) > DAY_MS:  # a younger one may be an upload that is under way
            store.delete_tree(uses_prefix(archive))


def _note_all(store: Store, archives: list[str], now_ms: int) -> None:
    transfer_each(archives, lambda _: 0, lambda archive: note_use(store, archive, now_ms))
