"""Finds what is past its retention and needed by no live job, and deletes it. Replicas may do so at once."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import EXPECTED, unavailable
from fabric_jobs.gateway.gc import stored
from fabric_jobs.gateway.gc.needs import Needs
from fabric_jobs.gateway.gc.uses import Uses, tidy_uses
from fabric_jobs.runtime.service import Unanswered
from fabric_jobs.storage import StorageError, Store, deletions
from fabric_jobs.storage.source_uses import read_uses, uses_prefix
from fabric_schemas.api.gc import Expired, GcReport
from fabric_schemas.manifest import MANIFEST_NAME
from fabric_schemas.questions import DeleteQuestion, ExpiredAnswer, ExpiredQuestion
from fabric_schemas.units import SECOND_MS

_ITEMS_IN_A_NOTICE = 100
_FOLD_PATIENCE_S = 15
_EXECUTOR_PATIENCE_S = 120
_WRITE_USES_EVERY_S = 60
_FIRST_PASS_WITHIN_S = 600
_SHUTDOWN_PATIENCE_S = 2


class Collector:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._store = gateway.store
        self._uses = Uses(gateway)
        self._deleting = asyncio.Lock()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Record uses, and collect from time to time, until the block ends."""
        with self._gateway.service.observing(self._uses.observe):
            chores = [asyncio.create_task(self._repeat(self._uses.write, _WRITE_USES_EVERY_S))]
            if every_ms := self._gateway.settings.gc_every:
                chores.append(asyncio.create_task(self._repeat(self.collect, every_ms / SECOND_MS)))
            try:
                yield
            finally:
                for chore in chores:
                    chore.cancel()
                with suppress(StorageError, TimeoutError):
                    async with asyncio.timeout(_SHUTDOWN_PATIENCE_S):
                        await self._uses.write()

    async def _repeat(self, chore: Callable[[], Awaitable[object]], every_s: float) -> None:
        await asyncio.sleep(min(every_s, _FIRST_PASS_WITHIN_S))
        while True:
            try:
                await chore()
            except EXPECTED as error:
                self._gateway.service.log.warning("gc_put_off", error=str(error))
            except Exception:
                self._gateway.service.log.exception("gc_failed")
            await asyncio.sleep(every_s)

    async def plan(self) -> GcReport:
        gateway = self._gateway
        notes: list[str] = []
        # Taken before the log is read: a job that is submitted later finds these checkpoints expired too.
        now_ms = gateway.now_ms()
        await self._catch_up()
        await self._uses.write()
        found = [
            item
            for find in (stored.expired_sources, stored.expired_checkpoints, stored.expired_results)
            async for item in find(gateway, now_ms)
        ]
        on_disk = await self._ask_executor("expired", ExpiredQuestion(), notes)
        needs = await self._needs()
        if teams := needs.packing & {item.path.split("/")[1] for item in found if item.kind == "source"}:
            notes.append(
                f"The sources of {', '.join(sorted(teams))} are left for next time: "
                "preflight is checking a job that may use any of them."
            )
        items = [item for item in (*found, *on_disk) if not needs.include(item)]
        return _report(items, notes, dry_run=True)

    async def collect(self) -> GcReport:
        async with self._deleting:
            plan = await self.plan()
            notes, deleted = list(plan.notes), []
            in_store = [item for item in plan.items if item.place == "store"]
            for start in range(0, len(in_store), _ITEMS_IN_A_NOTICE):
                deleted += await self._delete_stored(in_store[start : start + _ITEMS_IN_A_NOTICE], notes)
            if paths := tuple(item.path for item in plan.items if item.place == "executor"):
                on_disk = await self._ask_executor("delete", DeleteQuestion(paths=paths), notes)
                for item in on_disk:
                    self._log(item)
                deleted += on_disk
            await asyncio.to_thread(tidy_uses, self._store, self._gateway.now_ms())
            await asyncio.to_thread(deletions.clear_lapsed, self._store)
        return _report(deleted, notes, dry_run=False)

    async def _delete_stored(self, items: Sequence[Expired], notes: list[str]) -> list[Expired]:
        deleted = []
        notice = await asyncio.to_thread(deletions.Notice, self._store, [item.path for item in items])
        try:
            # Whoever began to need one of these before the notice was up is seen now. Later ones see it.
            needs, retention = await self._needs(), self._gateway.state.config.retention
            for item in items:
                if needs.include(item) or (item.kind == "results" and retention.results_ms is None):
                    continue
                try:
                    if item.kind == "source" and not await self._is_still_unused(item.path):
                        continue
                    if not notice.is_fresh:
                        notes.append("The store is slow, so some items are left for next time.")
                        break
                    await asyncio.to_thread(_delete, self._store, item)
                except StorageError as error:
                    notes.append(f"{item.path} was not deleted: {error.detail}.")
                else:
                    self._log(item)
                    deleted.append(item)
        except Exception:
            await asyncio.to_thread(notice.withdraw)
            raise
        # After a cancel a thread may still be deleting, so then the notice is left to lapse.
        await asyncio.to_thread(notice.withdraw)
        return deleted

    async def _is_still_unused(self, archive: str) -> bool:
        keep_ms = self._gateway.state.config.retention.sources_ms
        if keep_ms is None or archive in self._uses.unwritten:
            return False
        times = (await asyncio.to_thread(read_uses, self._store, archive)).get(archive)
        return times is not None and self._gateway.now_ms() - max(times) > keep_ms

    async def _needs(self) -> Needs:
        await self._catch_up()
        needs = Needs.of(self._gateway.state.jobs.values())
        await asyncio.to_thread(needs.resolve, self._store.root)
        return needs

    async def _catch_up(self) -> None:
        """Unlike an answer to a question, a deletion cannot make do with what this replica knows."""
        try:
            async with asyncio.timeout(_FOLD_PATIENCE_S):
                await self._gateway.service.folded((await self._gateway.bus.extent()).last)
        except TimeoutError:
            detail = "This gateway is behind the log, so it cannot tell what jobs need. Try again soon."
            raise unavailable("gateway_behind", detail) from None

    async def _ask_executor(
        self, name: str, question: ExpiredQuestion | DeleteQuestion, notes: list[str]
    ) -> tuple[Expired, ...]:
        service = self._gateway.service
        try:
            if await service.leader_of("executor") is None:
                raise Unanswered("the executor is not running")
            answer = await service.ask("executor", name, question, ExpiredAnswer, _EXECUTOR_PATIENCE_S)
        except Unanswered:
            notes.append(
                "The executor's own disk is left out: the executor is down, busy, or of release 0.1.0."
            )
            return ()
        if answer.has_more:
            notes.append("The executor has more than is listed. The next `fabctl gc` goes on with the rest.")
        return answer.items

    def _log(self, item: Expired) -> None:
        self._gateway.service.log.info("deleted", **item.model_dump(exclude_none=True))


def _delete(store: Store, item: Expired) -> None:
    if item.kind == "source":
        store.delete(item.path)
        store.delete_tree(uses_prefix(item.path))
        return
    if item.kind == "results":
        # First, so that results are whole or gone even if this breaks off.
        store.delete(f"{item.path}/{MANIFEST_NAME}")
    store.delete_tree(item.path)
    if next(store.walk(item.path), None):
        raise StorageError(store.url(item.path), "some of its files cannot be removed; check who owns them")


def _report(items: Sequence[Expired], notes: Sequence[str], *, dry_run: bool) -> GcReport:
    size_bytes = sum(item.size_bytes for item in items)
    return GcReport(
        dry_run=dry_run, items=tuple(items), size_bytes=size_bytes, notes=tuple(dict.fromkeys(notes))
    )
