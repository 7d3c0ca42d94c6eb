"""Who may start on a node that is quarantined, kept for a gang, a spare, or due to be away."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from fabric_jobs.state.health import CHECK_PREFIX, NodeHealth
from fabric_jobs.state.tables import Tables
from fabric_schemas.config.health import AdvanceReservation, Maintenance
from fabric_schemas.records import Job
from fabric_schemas.spec import JobSpec
from fabric_schemas.unmet import Unmet

Window = Maintenance | AdvanceReservation

QUARANTINED = Unmet(constraint="quarantine", lasting=False)
MAINTENANCE = Unmet(constraint="maintenance", lasting=False)
RESERVED_FOR_TEAM = Unmet(constraint="advance_reservation", lasting=False)
_OF_TEAM = "of team "
_KEPT = Unmet(constraint="kept", lasting=False)
_SPARE = Unmet(constraint="spare", lasting=False)


@dataclass(slots=True)
class Access:
    """One node's. The ledger asks it wherever room is sought."""

    state: Tables
    health: NodeHealth | None = None
    kept_for: set[str] = field(default_factory=set)
    is_spare: bool = False
    windows: list[Window] = field(default_factory=list)

    @property
    def is_quarantined(self) -> bool:
        """For every team."""
        return self.health is not None and self.health.keeps_off(None)

    def refusal(self, spec: JobSpec, job: str | None, now_ms: int) -> Unmet | None:
        known = self.state.jobs.get(job or "")
        team = known.team if known else job and job.removeprefix(_OF_TEAM)
        if not (job or "").startswith(CHECK_PREFIX):
            if self.health and self.health.keeps_off(team):
                return QUARANTINED
            if self.kept_for and job not in self.kept_for:
                return _KEPT
            if self.is_spare and job not in self.state.health.kept:
                return _SPARE
        if window := self.window_in_the_way(team, now_ms, spec.timeout_ms):
            return MAINTENANCE if isinstance(window, Maintenance) else RESERVED_FOR_TEAM
        return None

    def window_in_the_way(self, team: str | None, now_ms: int, timeout_ms: int) -> Window | None:
        windows = self.windows_against(team, now_ms)
        return next((window for window in windows if window.starts_ms < now_ms + timeout_ms), None)

    def windows_against(self, team: str | None, now_ms: int) -> Iterator[Window]:
        for window in self.windows:
            if now_ms < window.ends_ms and not (
                isinstance(window, AdvanceReservation) and window.team == team
            ):
                yield window


def asking_as(job: Job) -> str:
    """A job that is only being tried out has no id, and is known by its team."""
    return job.id or _OF_TEAM + job.team


def access_to(state: Tables, node: str) -> Access | None:
    access = state.ledger.access.get(node)
    return access if isinstance(access, Access) else None


def tell_ledger(state: Tables, now_ms: int) -> None:
    """Call it when any of this has changed. Its cost grows with the nodes concerned."""
    health, found = state.health, defaultdict[str, Access](lambda: Access(state))
    for name, record in health.by_node.items():
        if record.quarantine:
            found[name].health = record
    for job, names in health.kept.items():
        for name in names:
            found[name].kept_for.add(job)
    for name in health.spares:
        found[name].is_spare = True
    for window in _windows(state):
        for name in list(_nodes_of(window, state, found)) if window.ends_ms > now_ms else ():
            found[name].windows.append(window)
    state.ledger.set_access(dict(found))


def _windows(state: Tables) -> tuple[Window, ...]:
    return (*state.config.maintenance, *state.config.reservations)


def _nodes_of(window: Window, state: Tables, found: dict[str, Access]) -> Iterator[str]:
    pool = (node for node in state.ledger.nodes.values() if window.pool in (None, node.node.pool))
    if not isinstance(window.nodes, int):
        yield from window.nodes or (node.name for node in pool)
        return

    def is_to_be_had(name: str) -> bool:
        access = found.get(name) or Access(state)
        clashes = any(
            each.starts_ms < window.ends_ms and window.starts_ms < each.ends_ms for each in access.windows
        )
        return not (clashes or access.is_quarantined)

    # From the end, since work is packed from the start. One that goes down is made up for at once.
    names = sorted((node.name for node in pool if node.open and is_to_be_had(node.name)), reverse=True)
    yield from names[: window.nodes]


def next_reopening_ms(state: Tables, now_ms: int) -> int | None:
    ends = (each.ends_ms for each in _windows(state))
    return min((each for each in ends if each > now_ms), default=None)
