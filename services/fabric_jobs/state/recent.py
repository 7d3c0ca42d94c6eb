"""What is remembered for a while, so that a second copy of an event is known as one."""

from collections.abc import Container
from dataclasses import dataclass, field

from fabric_schemas.events.jobs import Outcome

REMEMBERED_JOBS = 20_000
_FORGOTTEN_AT_ONCE = 2_000
_REMEMBERED_FLEET_EVENTS = 10_000


@dataclass(slots=True)
class RecentEndings:
    """The outcomes of the jobs that ended last. The gateway's archive has all the others."""

    outcomes: dict[str, Outcome] = field(default_factory=dict)
    forgotten: int = 0
    pinned: int = 0
    """How many were kept past their turn when the last were forgotten."""

    def outcome(self, job: str) -> Outcome | None:
        return self.outcomes.get(job)

    @property
    def is_full(self) -> bool:
        return len(self.outcomes) >= REMEMBERED_JOBS + _FORGOTTEN_AT_ONCE + self.pinned

    def forget_oldest(self, but: Container[str]) -> None:
        oldest = list(self.outcomes)[:-REMEMBERED_JOBS]
        unwanted = [job for job in oldest if job not in but]
        for job in unwanted:
            del self.outcomes[job]
        self.forgotten += len(unwanted)
        self.pinned = len(oldest) - len(unwanted)


@dataclass(slots=True)
class RecentIds:
    """Of events that are about no job. A job's record has the ids of its own."""

    ids: dict[str, None] = field(default_factory=dict)

    def add(self, event_id: str) -> None:
        self.ids[event_id] = None
        if len(self.ids) > 2 * _REMEMBERED_FLEET_EVENTS:
            self.ids = dict.fromkeys(list(self.ids)[-_REMEMBERED_FLEET_EVENTS:])
