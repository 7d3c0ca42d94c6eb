"""Rules for gangs that lose nodes: how long they keep the others, and which nodes stand by for them."""

from collections.abc import Iterator

from fabric_jobs.capacity.fit import replicas_that_fit
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.topology import domain_of
from fabric_jobs.state import State
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.health import KeepEnded, SparesChosen
from fabric_schemas.records import Job, Stage


class GangRules:
    def __init__(self, state: State) -> None:
        self._gangs = {job.id: None for job in state.jobs.values() if _nodes_of(job)[1:]}
        self._spares_are_stale = True

    def observe(self, state: State, entry: Entry) -> None:
        if not isinstance(event := entry.event, JobEvent):
            self._spares_are_stale = True
        elif (job := state.jobs.get(event.job)) and job.accepted and job.accepted.size > 1:
            self._gangs[job.id], self._spares_are_stale = None, True

    def decide(self, state: State, now_ms: int) -> list[Event]:
        events: list[Event] = [KeepEnded(job=job) for job, until_ms in _keeps(state) if until_ms <= now_ms]
        if self._spares_are_stale and state.rules_version >= 2:
            self._gangs = {
                each: None for each in self._gangs if each in state.jobs and _nodes_of(state.jobs[each])
            }
            spares = tuple(sorted(self._spares(state))) if state.config.health.spares else ()
            self._spares_are_stale = spares != state.health.spares
            events += [SparesChosen(names=spares)] if self._spares_are_stale else []
        return events

    def wake_at(self, state: State) -> int | None:
        return min((until_ms for _, until_ms in _keeps(state)), default=None)

    def _spares(self, state: State) -> Iterator[str]:
        """In each pool they suit its largest gang."""
        settings, nodes = state.config.health, state.ledger.nodes
        gangs = sorted((state.jobs[each] for each in self._gangs), key=lambda job: len(_nodes_of(job)))
        large = [job for job in gangs if len(_nodes_of(job)) + bool(job.keep) >= settings.large_gang]
        taken = {name for job in large for name in _nodes_of(job)}
        anchors = ((job, next(filter(None, map(nodes.get, _nodes_of(job))), None)) for job in large)
        for job, anchor in {node.node.pool: (job, node) for job, node in anchors if node}.values():
            others = (
                node for node in nodes.values() if node.name not in taken and _is_in_service(state, node)
            )
            # Those that stand by already stay, since they may be half emptied.
            ranked = sorted(
                others, key=lambda node: (node.name not in state.health.spares, _empty_ms(state, node))
            )
            suitable = (node.name for node in ranked if _could_replace(state, job, anchor, node))
            yield from (name for name, _ in zip(suitable, range(settings.spares), strict=False))


def _keeps(state: State) -> Iterator[tuple[str, int]]:
    return ((job, keep.until_ms) for job in state.health.kept if (keep := state.jobs[job].keep))


def _nodes_of(job: Job) -> tuple[str, ...]:
    return job.keep.nodes if job.keep else tuple(dict.fromkeys(slot.node for slot in job.slots))


def _is_in_service(state: State, node: NodeState) -> bool:
    record = state.health.by_node.get(node.name)
    return node.open and node.tenancy is None and not (record and record.quarantine)


def _empty_ms(state: State, node: NodeState) -> int:
    """At the latest."""
    jobs = (state.jobs[each] for each in node.holders)
    ends = (
        (job.run.placed_ms if job.stage is Stage.PLACED else job.updated_ms) + job.spec.timeout_ms
        for job in jobs
    )
    return max(ends, default=0)


def _could_replace(state: State, job: Job, anchor: NodeState, node: NodeState) -> bool:
    within, levels = job.spec.topology and job.spec.topology.within, state.ledger.levels
    return (
        node.node.pool == anchor.node.pool
        and (not within or domain_of(node, within, levels) == domain_of(anchor, within, levels))
        and replicas_that_fit(job.spec.claim, node.emptied()) > 0
    )
