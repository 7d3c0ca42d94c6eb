"""Room that is promised to waiting jobs."""

from collections import Counter

from fabric_schemas.events.policy import Reserved


class Reservations:
    def __init__(self) -> None:
        self.by_job: dict[str, Reserved] = {}
        self.nodes: Counter[str] = Counter()
        """The slots that are reserved on each node that has any."""

    def add(self, reservation: Reserved) -> None:
        self.drop(reservation.job)
        self.by_job[reservation.job] = reservation
        self.nodes.update(slot.node for slot in reservation.slots)

    def drop(self, job: str) -> None:
        if reservation := self.by_job.pop(job, None):
            self.nodes -= Counter(slot.node for slot in reservation.slots)
