"""Keeps the log's nodes in step with the cluster's."""

from fabric_jobs.executor.kubernetes.nodes import describe, pool_of
from fabric_jobs.executor.kubernetes.survey import Survey
from fabric_jobs.runtime.service import Service
from fabric_jobs.state import State
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.control import ConfigApplied, UpgradeFinished
from fabric_schemas.events.nodes import NodeRemoved, NodeReported
from fabric_schemas.events.runs import Exited

_BATCH = 200


async def keep_nodes_true(service: Service, survey: Survey) -> None:
    state = service.state

    def observe(entry: Entry) -> None:
        event = entry.event
        if isinstance(event, ConfigApplied | UpgradeFinished):
            survey.touch([*survey.node_names, *state.ledger.nodes])
        elif isinstance(event, NodeReported):
            survey.touch([event.node.name])  # a run may have been placed while that was on its way
        elif isinstance(event, Exited):
            # What is said of these nodes can depend on what Fabric holds there.
            nodes = filter(None, map(state.ledger.nodes.get, state.jobs[event.job].run.nodes))
            survey.touch(node.name for node in nodes if node.outside or not node.ready)

    survey.touch([*survey.node_names, *state.ledger.nodes])
    with service.observing(observe):
        while True:
            if not survey.changed_nodes:
                survey.changed.clear()
                await survey.changed.wait()
                continue
            await service.confirm_lease()
            names = [survey.changed_nodes.pop() for _ in range(min(_BATCH, len(survey.changed_nodes)))]
            if events := [event for name in sorted(names) if (event := correction(state, survey, name))]:
                await service.record(*events)


def correction(state: State, survey: Survey, name: str) -> Event | None:
    """What the log lacks about one node."""
    known, facts = state.ledger.nodes.get(name), survey.facts(name)
    logged = NodeReported(node=known.node, ready=known.ready, outside=known.outside) if known else None
    if facts and (pool := pool_of(facts.node, state.config)):
        report = describe(facts, pool, state.config, known, state.rules_version)
    elif facts and known and known.holders:
        # It has left Fabric's pools but not the cluster, so its runs may finish.
        report = NodeReported(node=known.node, ready=False, outside=known.outside)
    else:
        return NodeRemoved(name=name) if known else None
    return None if report == logged else report
