"""What the failures on one node add up to."""

from collections import Counter
from functools import cached_property

from fabric_jobs.state.health import Failure, NodeHealth, SweepTally
from fabric_jobs.state.tables import Tables
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import DAY_MS, MINUTE_MS

EVIDENCE_LASTS_MS = DAY_MS
BURST_MS = 10 * MINUTE_MS
"""Failures in a row within this time raise a suspicion, before anything is known from elsewhere."""
LEAST_SURVIVAL_MS = 5 * MINUTE_MS
WITNESSES = 2
"""It takes this many failures beyond one team's, and this many that work elsewhere prove a fault."""

_OVER = (Stage.PUBLISHING, Stage.DONE)


class Evidence:
    def __init__(self, state: Tables, node: str, now_ms: int) -> None:
        self._state, self._node, self._now_ms = state, node, now_ms
        self._settings = state.config.health
        self._record = state.health.by_node.get(node) or NodeHealth()

    @cached_property
    def failures(self) -> list[Failure]:
        """Each job's latest, less those of jobs that fail anywhere. A gang has one for each set of nodes."""
        recent = (each for each in self._record.failures if self._now_ms - each.at_ms < EVIDENCE_LASTS_MS)
        distinct = {(each.job, each.nodes): each for each in recent}
        return [each for each in distinct.values() if not self._fails_anywhere(each)]

    @property
    def is_proven(self) -> bool:
        if len(self.failures) < self._settings.failures:
            return False
        if sum(map(self.works_elsewhere, self.failures)) >= WITNESSES:
            return True
        # Jobs with no retry are never tried elsewhere, but many teams do not fail in a row by chance.
        return self._record.quarantine is not None and self._beyond_one_team > self._settings.failures

    @property
    def is_suspicious(self) -> bool:
        """Whether to keep work off the node until more is known. There must be a way to learn more."""
        is_suspected = self._record.quarantine is not None
        since_ms = 0 if is_suspected else max(self._record.since_ms, self._now_ms - BURST_MS)
        burst = [each for each in self.failures if each.at_ms >= since_ms]
        if self.may_check and any(len(each.nodes) > 1 for each in burst):
            return True  # a gang's failure costs far more than a check
        can_learn = self.may_check or self.team is None or any(map(self._has_witness, burst))
        return len(burst) >= self._settings.failures and can_learn

    @property
    def may_check(self) -> bool:
        """A team that fails on purpose must not keep a node busy with checks."""
        is_due = self.team is None or self._state.health.is_unchecked(self._node, self._now_ms)
        return self._settings.check is not None and is_due

    @cached_property
    def team(self) -> str | None:
        """The team on whose word alone the node would be blamed, if there is one."""
        teams = Counter(each.team for each in self.failures).most_common(1)
        return teams[0][0] if teams and self._beyond_one_team < WITNESSES else None

    def works_elsewhere(self, failure: Failure) -> bool:
        if failure.elsewhere == "succeeded":
            return True
        if (survived_ms := self._survived_at_ms(failure)) is not None and survived_ms <= self._now_ms:
            return True
        failed, succeeded = self._siblings(failure)
        return succeeded >= self._settings.failures + 4 * failed

    @property
    def ripens_ms(self) -> int | None:
        """When a retry elsewhere will have lasted long enough to count."""
        times = filter(None, map(self._survived_at_ms, self.failures))
        return min((each for each in times if each > self._now_ms), default=None)

    def _survived_at_ms(self, failure: Failure) -> int | None:
        job = self._state.in_stage[Stage.PLACED].get(failure.job)
        if job is None or job.run.started_ms is None or self._node in job.run.nodes:
            return None
        return job.run.started_ms + max(LEAST_SURVIVAL_MS, 3 * failure.lasted_ms)

    @cached_property
    def _beyond_one_team(self) -> int:
        return len(self.failures) - max(Counter(each.team for each in self.failures).values(), default=0)

    def _fails_anywhere(self, failure: Failure) -> bool:
        if failure.elsewhere != "untried":
            return failure.elsewhere == "failed"
        failed, succeeded = self._siblings(failure)
        return failed >= max(WITNESSES, succeeded)

    def _siblings(self, failure: Failure) -> tuple[int, int]:
        return (self._state.health.sweeps.get(failure.sweep or "") or SweepTally()).apart_from(self._node)

    def _has_witness(self, failure: Failure) -> bool:
        job = self._state.jobs.get(failure.job)
        return job is not None and (_will_run(job) or has_sibling_to_hear(self._state, job, self._node))


def has_sibling_to_hear(state: Tables, job: Job, node: str) -> bool:
    """Whether another job of its sweep runs, or may yet run, on another node."""
    siblings = filter(None, (state.jobs.get(f"{job.group}-{number}") for number in range(job.group_size)))
    return any(
        each is not job and _will_run(each) and not any(slot.node == node for slot in each.slots)
        for each in siblings
    )


def _will_run(job: Job) -> bool:
    return job.stage not in _OVER and not (job.is_in_doubt or job.hold)
