"""Changes to what is held that rules try out, and undo before they return."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fabric_jobs.state import State
from fabric_jobs.state.usage import Holding
from fabric_schemas.claim import Claim, Slot


class UndoLog:
    def __init__(self, state: State) -> None:
        self._ledger, self._usage = state.ledger, state.usage
        self._before: list[tuple[str, tuple[Claim, tuple[Slot, ...]] | None, Holding | None, int]] = []
        self.changes = self.version = 0
        """Two moments with the same version have the same things held."""

    def hold(self, holding: Holding, claim: Claim, slots: Sequence[Slot]) -> None:
        self._note(holding.job)
        self._ledger.hold(holding.job, claim, slots)
        self._usage.hold(holding)

    def release(self, job: str) -> None:
        self._note(job)
        self._ledger.release(job)
        self._usage.release(job)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """What is changed in the block is undone at its end."""
        mark = len(self._before)
        try:
            yield
        finally:
            self.undo(mark)

    def undo(self, mark: int = 0) -> None:
        while len(self._before) > mark:
            job, room, holding, self.version = self._before.pop()
            if room:
                self._ledger.hold(job, *room)
            else:
                self._ledger.release(job)
            if holding:
                self._usage.hold(holding)
            else:
                self._usage.release(job)

    def _note(self, job: str) -> None:
        self._before.append(
            (job, self._ledger.holdings.get(job), self._usage.holdings.get(job), self.version)
        )
        self.version = self.changes = self.changes + 1
