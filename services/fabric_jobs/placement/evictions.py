"""Rules for runs whose node can no longer carry them. The executor reports those whose node is gone."""

from collections.abc import Iterator

from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.state import State
from fabric_schemas.claim import Slot
from fabric_schemas.events import Entry, Event, JobEvent
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.fences import FenceLapsed, FenceProbed
from fabric_schemas.events.jobs import Noted
from fabric_schemas.events.nodes import NodeCordoned, NodeReported
from fabric_schemas.events.runs import StopRequested
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.placement import DeviceUnhealthy, NodeDrained, SliceGranted
from fabric_schemas.records import Job, Stage


class EvictionRules:
    def __init__(self, state: State) -> None:
        self._changed = dict.fromkeys(state.ledger.nodes)

    def observe(self, state: State, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, JobEvent):
            return
        if isinstance(event, NodeReported):
            self._changed[event.node.name] = None
        elif isinstance(event, NodeCordoned):
            self._changed[event.name] = None
        elif isinstance(event, FenceLapsed | FenceProbed):
            self._changed[event.node] = None
        elif isinstance(event, ConfigApplied):
            self._changed |= dict.fromkeys(state.ledger.nodes)

    def decide(self, state: State, now_ms: int) -> list[Event]:
        if not self._changed:
            return []
        by_job: dict[str, Event] = {}
        for name in list(self._changed):
            node = state.ledger.nodes.get(name)
            found = dict(_consequences(state, node)) if node else {}
            by_job = found | by_job
            if not found:
                del self._changed[name]
        return list(by_job.values())


def _consequences(state: State, node: NodeState) -> Iterator[tuple[str, Event]]:
    for job_id, slots in node.holders.items():
        job = state.in_stage[Stage.PLACED].get(job_id)
        if job is None or job.run.stop:
            continue
        if reason := _trouble(node, slots):
            yield job_id, StopRequested(job=job_id, run=job.run.number, reason=reason)
        elif not node.fenced and (note := _promise_of_a_fence(job)):
            yield job_id, Noted(job=job_id, reason=note.model_copy(update={"fence": "lapsed"}))


def _trouble(node: NodeState, slots: list[Slot]) -> Reason | None:
    if node.cordon and node.cordon.drain:
        return NodeDrained(node=node.name, note=node.cordon.note)
    gpus = node.node.gpus
    for slot in slots:
        for device in slot.devices:
            if device < len(gpus) and not gpus[device].healthy:
                return DeviceUnhealthy(node=node.name, device=device)
    return None


def _promise_of_a_fence(job: Job) -> SliceGranted | None:
    return next(
        (note for note in job.notes if isinstance(note, SliceGranted) and note.fence == "probed"), None
    )
