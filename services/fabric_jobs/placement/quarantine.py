"""Rules for suspect nodes: keep work off them, have them checked, and give back the retries that they ate."""

from collections.abc import Iterator

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.placement import health_checks
from fabric_jobs.state import State
from fabric_jobs.state.effects.health import strikes_of
from fabric_jobs.state.evidence import Evidence
from fabric_jobs.state.health import NodeHealth
from fabric_jobs.state.timers import Timers
from fabric_schemas.events import Entry, Event, JobEvent, health
from fabric_schemas.events.control import ConfigApplied, UpgradeFinished
from fabric_schemas.events.health import FailedRun, NodeCleared, NodeQuarantined, QuarantineCause, RunBlamed
from fabric_schemas.events.jobs import Abandoned, CancelRequested, Ended
from fabric_schemas.events.nodes import NodeRemoved, NodeReported, NodeUncordoned
from fabric_schemas.events.runs import Exited, Started
from fabric_schemas.failures import where_it_began
from fabric_schemas.records import Job, Stage
from fabric_schemas.units import DAY_MS, MINUTE_MS, SECOND_MS

LONGEST_PROBATION_MS = DAY_MS
DOUBT_MS = 10 * SECOND_MS
"""How long a job that is out of retries waits for others to fail on its node too."""
_LOOK_AGAIN_MS = MINUTE_MS
_NEWS_OF_A_JOB = frozenset({Exited, Started, Abandoned, CancelRequested, Ended})
_NEWS_OF_A_NODE = (NodeRemoved, NodeUncordoned, NodeQuarantined, NodeCleared, health.NodeCheckStarted)


class QuarantineRules:
    def __init__(self, state: State) -> None:
        self._changed = dict.fromkeys([*state.ledger.nodes, *state.health.by_node])
        self._timers = Timers()
        self._in_doubt = {job.id: None for job in state.in_stage[Stage.QUEUED].values() if job.is_in_doubt}
        self._doubt_ends_ms: int | None = None

    def observe(self, state: State, entry: Entry) -> None:
        event, known = entry.event, state.health
        if isinstance(event, JobEvent):
            if name := known.checked_node.get(event.job):
                self._changed[name] = None
            elif type(event) is health.RoomKept:
                self._changed |= dict.fromkeys(known.kept.get(event.job, ()))
            elif type(event) in _NEWS_OF_A_JOB and (job := state.jobs.get(event.job)):
                self._observe_job(state, job)
        elif isinstance(event, NodeReported):
            self._changed[event.node.name] = None
        elif isinstance(event, _NEWS_OF_A_NODE):
            self._changed[event.name] = None
        elif isinstance(event, ConfigApplied | UpgradeFinished):
            self._changed |= dict.fromkeys(state.ledger.nodes)

    def _observe_job(self, state: State, job: Job) -> None:
        known = state.health
        if job.is_in_doubt:
            self._in_doubt[job.id] = None
        if known.by_node:
            nodes = {slot.node for run in job.runs[-3:] for slot in run.slots}
            nodes.update(tally.failed if (tally := known.sweeps.get(job.group or "")) else ())
            self._changed |= dict.fromkeys(sorted(nodes & known.by_node.keys()))

    def decide(self, state: State, now_ms: int) -> list[Event]:
        self._changed |= dict.fromkeys(self._timers.pop_due(now_ms))
        if state.rules_version < 2:
            self._changed = {}
        events: list[Event] = []
        for name in list(self._changed):
            node = state.ledger.nodes.get(name)
            review = _Review(state, node, now_ms, events) if node else None
            steps = list(review.steps()) if review else []
            events += steps
            if not steps:
                del self._changed[name]
                self._timers.set(name, review.again_ms if review else None)
        # Doubts are settled once the nodes are.
        return events or self._settle_doubts(state, now_ms)

    def wake_at(self, state: State) -> int | None:
        return min(filter(None, (self._timers.next_ms(), self._doubt_ends_ms)), default=None)

    def _settle_doubts(self, state: State, now_ms: int) -> list[Event]:
        events, ends = list[Event](), []
        for job_id in list(self._in_doubt):
            job = state.in_stage[Stage.QUEUED].get(job_id)
            if job is None or not job.is_in_doubt:
                del self._in_doubt[job_id]
            elif (ends_ms := _doubt_ends_ms(state, job, now_ms)) is not None and ends_ms <= now_ms:
                events.append(RunBlamed(job=job_id, run=job.run.number))
            elif ends_ms is not None:
                ends.append(ends_ms)
        self._doubt_ends_ms = min(ends, default=None)
        return events


def _doubt_ends_ms(state: State, job: Job, now_ms: int) -> int | None:
    """None while its node is under suspicion, which has an end of its own."""
    run = job.run
    name = (run.exit and where_it_began(run, run.exit)) or ""
    record, ended_ms = state.health.by_node.get(name), run.ended_ms or 0
    counts = any(each.job == job.id for each in Evidence(state, name, now_ms).failures)
    if not (record and counts and name in state.ledger.nodes):
        return now_ms
    if record.quarantine and record.quarantine.cause == "suspicion":
        return None
    may_learn_more = state.ledger.nodes[name].holders and record.since_ms <= ended_ms
    return ended_ms + DOUBT_MS if may_learn_more else now_ms


class _Review:
    """Of one node, at one moment."""

    def __init__(self, state: State, node: NodeState, now_ms: int, decided: list[Event]) -> None:
        self._state, self._node, self._now_ms, self._decided = state, node, now_ms, decided
        self._settings = state.config.health
        self._record = state.health.by_node.get(node.name) or NodeHealth()
        self._evidence = Evidence(state, node.name, now_ms)
        self.again_ms = self._evidence.ripens_ms

    def steps(self) -> Iterator[Event]:
        quarantine = self._record.quarantine
        if self._record.is_blamed and (returned := list(self._retries_to_return())):
            yield from returned
        elif not self._record.is_blamed and (blame := self._blame()):
            yield blame
        elif quarantine is None:
            yield from filter(None, [self._precaution()])
        elif quarantine.cause == "suspicion":
            yield from self._under_suspicion(quarantine)
        else:
            yield from self._in_quarantine(quarantine)

    def _blame(self) -> NodeQuarantined | None:
        if not self._settings.quarantine:
            return None
        if problems := self._node.node.problems:
            return self._on_evidence("condition", detail="; ".join(problems))
        return self._on_evidence("failures", self._accuser) if self._evidence.is_proven else None

    def _precaution(self) -> NodeQuarantined | None:
        is_suspect = self._settings.quarantine and self._evidence.is_suspicious
        if is_suspect and (suspicion := self._on_evidence("suspicion", self._accuser)):
            return suspicion
        if self._settings.check and self._record.went_down:
            return NodeQuarantined(name=self._node.name, cause="down")
        if health_checks.is_due_for_a_gang(self._state, self._node.name):
            return NodeQuarantined(name=self._node.name, cause="gang")
        return None

    def _under_suspicion(self, quarantine: NodeQuarantined) -> Iterator[Event]:
        evidence, is_checking = self._evidence, self._record.check is not None
        has_spread = quarantine.team not in (None, self._accuser) and not is_checking
        if is_checking and health_checks.result(self._state, self._record) is not None:
            yield from self._check(quarantine)
        elif not (is_checking or evidence.is_suspicious) or self._has_come(quarantine.until_ms):
            yield NodeCleared(name=self._node.name, cause="acquittal")
        elif has_spread and (wider := self._on_evidence("suspicion", self._accuser)):
            yield wider
        elif is_checking or evidence.may_check:
            yield from self._check(quarantine)

    def _in_quarantine(self, quarantine: NodeQuarantined) -> Iterator[Event]:
        has_spread = quarantine.team and self._accuser is None and self._evidence.failures
        if has_spread and (wider := self._on_evidence("failures")):
            yield wider
        elif not self._has_come(quarantine.until_ms) or self._node.node.problems:
            return
        elif self._settings.check:
            yield from self._check(quarantine)
        else:
            yield NodeCleared(name=self._node.name, cause="probation")

    def _check(self, quarantine: NodeQuarantined) -> Iterator[Event]:
        match health_checks.result(self._state, self._record):
            case None:
                yield from health_checks.steps(self._state, self._node, self._record)
            case ("passed", _):
                yield NodeCleared(name=self._node.name, cause="check")
            case ("failed", detail):
                yield self._quarantined("check", detail=detail)
            case _ if quarantine.cause == "suspicion":
                yield NodeCleared(name=self._node.name, cause="acquittal")
            case (_, detail):
                yield quarantine.model_copy(
                    update={"detail": detail, "until_ms": self._now_ms + self._probation_ms}
                )

    def _retries_to_return(self) -> Iterator[RunBlamed]:
        for failure in self._record.failures:
            job = self._state.jobs.get(failure.job)
            is_waiting = job is not None and job.outcome is None and self._record.keeps_off(job.team)
            if (
                job
                and is_waiting
                and failure.elsewhere != "failed"
                and not job.runs[failure.run - 1].is_excused
            ):
                yield RunBlamed(job=job.id, run=failure.run, node=self._node.name)

    def _on_evidence(
        self, cause: QuarantineCause, team: str | None = None, detail: str = ""
    ) -> NodeQuarantined | None:
        """None while its pool has as many of these as it may."""
        return self._quarantined(cause, team, detail) if self._is_within_cap() else None

    def _quarantined(
        self, cause: QuarantineCause, team: str | None = None, detail: str = ""
    ) -> NodeQuarantined:
        evidence = tuple(
            FailedRun(
                job=each.job,
                run=each.run,
                team=each.team,
                at_ms=each.at_ms,
                worked_elsewhere=self._evidence.works_elsewhere(each),
            )
            for each in self._evidence.failures
        )
        check = self._settings.check
        lasts_ms = self._probation_ms + (check.timeout_ms if check and cause == "suspicion" else 0)
        return NodeQuarantined(
            name=self._node.name,
            cause=cause,
            team=team,
            evidence=evidence,
            detail=detail,
            until_ms=self._now_ms + lasts_ms,
        )

    @property
    def _accuser(self) -> str | None:
        """A team that is the only one takes nothing from others."""
        return self._evidence.team if len(self._state.config.teams) > 1 else None

    @property
    def _probation_ms(self) -> int:
        first_ms, strikes = self._settings.probation_ms, strikes_of(self._record, self._now_ms)
        return max(first_ms, min(first_ms << min(strikes, 32), LONGEST_PROBATION_MS))

    def _has_come(self, time_ms: int) -> bool:
        if time_ms > self._now_ms:
            self.again_ms = min(time_ms, self.again_ms or time_ms)
        return time_ms <= self._now_ms

    def _is_within_cap(self) -> bool:
        """Quarantines for one team have a count of their own, so that no team can use up the pool's."""
        nodes, pool = self._state.ledger.nodes, self._node.node.pool
        in_force = (each.quarantine for each in self._state.health.by_node.values())
        teams = (None, self._accuser)
        others = {
            each.name
            for each in (*in_force, *self._decided)
            if isinstance(each, NodeQuarantined)
            and each.cause in health.ON_EVIDENCE_ALONE
            and each.team in teams
            if each.name != self._node.name and each.name in nodes and nodes[each.name].node.pool == pool
        }
        size = sum(node.node.pool == pool for node in nodes.values())
        is_last = size == 1 and not self._node.tenancy
        share = self._settings.most_quarantined
        if not is_last and share and len(others) < max(1, min(int(share * size), size - 1)):
            return True
        self._has_come(self._now_ms + _LOOK_AGAIN_MS)
        return False
