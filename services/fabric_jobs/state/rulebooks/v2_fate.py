"""Version 2's answer to a run's exit: which failures spend a retry, and what a gang keeps."""

from collections.abc import Iterator
from itertools import takewhile

from fabric_jobs.state.evidence import has_sibling_to_hear
from fabric_jobs.state.fences import PROBE_TEAM
from fabric_jobs.state.tables import Tables
from fabric_schemas.events.runs import Exited
from fabric_schemas.failures import may_be_the_nodes, where_it_began
from fabric_schemas.lifecycle import FIRST_BACK_OFF_MS, LONGEST_BACK_OFF_MS, MAX_LOST_RUNS, Fate, fate_of
from fabric_schemas.reasons.executor import Stuck
from fabric_schemas.records import Job, Run
from fabric_schemas.units import HOUR_MS

FREE_RESTARTS = 3
"""Of a job that is stuck, in a row. After those it spends its retries."""
LEAST_PROGRESS_MS = HOUR_MS

_Ended = tuple[Run, Exited]


def fate(state: Tables, job: Job, event: Exited, now_ms: int) -> Fate:
    run, spec = job.run, job.spec
    if run.stop or event.ending == "completed":
        found = fate_of(job, event, now_ms)
        is_displaced = found.outcome or (run.stop and run.stop.displaced_by)
        return (
            found
            if is_displaced
            else _keeping(state, job, found, getattr(run.stop and run.stop.reason, "node", None), now_ms)
        )
    if event.ending == "failed" and event.exit_code in spec.never_retry_on:
        return Fate("failed")
    ended = [(each, each.exit or event) for each in job.runs if not each.stop]
    streak = [ended[-1], *takewhile(lambda pair: not _made_progress(job, pair[0]), reversed(ended[:-1]))]
    spent = list(_spending(job, ended))
    if sum(each.number not in spent for each, _ in streak) >= MAX_LOST_RUNS:
        return Fate("failed")
    back_off_ms = min(FIRST_BACK_OFF_MS << min(len(streak) - 1, 16), LONGEST_BACK_OFF_MS)
    found = Fate(None, now_ms + back_off_ms)
    if run.number in spent and len(spent) > spec.retries:
        if not _is_in_doubt(state, job, event):
            return Fate("failed")
        found = found._replace(is_in_doubt=True)
    # A gang that fails again and again is no longer owed its place, and does better on other nodes.
    if sum(each.number in spent for each, _ in streak) > 1:
        return found
    is_asked_for = event.exit_code in spec.always_retry_on
    return _keeping(state, job, found, None if is_asked_for else where_it_began(run, event), now_ms)


def _spending(job: Job, ended: list[_Ended]) -> Iterator[int]:
    """The runs that have spent a retry."""
    stuck = 0
    for run, exited in ended:
        stuck *= not _made_progress(job, run)
        if isinstance(exited.reason, Stuck) and stuck < FREE_RESTARTS:
            stuck += 1
        elif (
            exited.ending == "failed"
            and not run.is_excused
            and exited.exit_code not in job.spec.always_retry_on
        ):
            yield run.number


def _made_progress(job: Job, run: Run) -> bool:
    """Such a run shows that the job is not what breaks its nodes, so that one of months can lose many."""
    interval_ms = job.spec.checkpoint_interval_ms
    if interval_ms is None or run.started_ms is None or run.ended_ms is None:
        return False
    return run.ended_ms - run.started_ms - (job.spec.stuck_after_ms or 0) >= max(
        interval_ms, LEAST_PROGRESS_MS
    )


def _is_in_doubt(state: Tables, job: Job, event: Exited) -> bool:
    """A job fails at once unless something will soon be known about its node."""
    settings, node = state.config.health, where_it_began(job.run, event)
    if not (
        settings.quarantine and node and job.team != PROBE_TEAM and may_be_the_nodes(job.spec, job.run, event)
    ):
        return False
    record = state.health.by_node.get(node)
    return len(state.ledger.nodes) > 1 and bool(
        (record and (record.keeps_off(job.team) or len(record.failures) + 1 >= settings.failures))
        or (settings.check and len(job.run.nodes) > 1)
        or has_sibling_to_hear(state, job, node)
    )


def _keeping(state: Tables, job: Job, found: Fate, lost: str | None, now_ms: int) -> Fate:
    def is_sound(name: str) -> bool:
        node, record = state.ledger.nodes.get(name), state.health.by_node.get(name)
        return name != lost and node is not None and node.open and not (record and record.keeps_off(job.team))

    keep_ms, nodes = state.config.health.keep_gangs_ms, job.run.nodes
    kept = tuple(filter(is_sound, nodes)) if keep_ms and len(nodes) > 1 else ()
    return found._replace(kept=kept, kept_until_ms=now_ms + keep_ms) if kept else found
