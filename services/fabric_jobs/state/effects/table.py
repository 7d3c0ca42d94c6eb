"""What each fact does beyond its job's own record: one table, in the order in which its rows act."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any

from fabric_jobs.state.effects import fences, fleet, health, history, machines, queue, usage
from fabric_jobs.state.projections import Scope
from fabric_jobs.state.tables import Tables
from fabric_schemas.events import Entry, Event, jobs, policy, runs
from fabric_schemas.events import machines as bought
from fabric_schemas.events.control import ConfigApplied, LeaseAcquired, UpgradeFinished
from fabric_schemas.events.fences import FenceLapsed, FenceProbed, FenceProbeStarted
from fabric_schemas.events.health import (
    KeepEnded,
    NodeCheckStarted,
    NodeCleared,
    NodeQuarantined,
    RoomKept,
    RunBlamed,
    SparesChosen,
)
from fabric_schemas.events.nodes import NodeCordoned, NodeRemoved, NodeReported, NodeUncordoned
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.events.updates import Extended, Updated

Effect = Callable[[Tables, Any, Entry], None]

_INTERRUPTIONS = (jobs.Held, jobs.CancelRequested, Updated)
_OF_KEPT_NODES = (RoomKept, KeepEnded, RunBlamed)
_SETBACKS = (jobs.Blocked, RoomKept, jobs.Withdrawn, *_INTERRUPTIONS)

_EFFECTS: dict[Scope, dict[Effect, tuple[type[Event], ...]]] = {
    Scope.RUNS: {
        fleet.configure: (ConfigApplied,),
        fleet.change_leader: (LeaseAcquired,),
        fleet.change_rules: (UpgradeFinished,),
        fleet.report_node: (NodeReported,),
        fleet.remove_node: (NodeRemoved,),
        fleet.note_unadmitted: (UnadmittedUse,),
        fleet.cordon: (NodeCordoned,),
        fleet.uncordon: (NodeUncordoned,),
        fences.start_probe: (FenceProbeStarted,),
        fences.conclude_probe: (FenceProbed,),
        fences.lapse: (FenceLapsed,),
        fences.forget_on_upgrade: (NodeReported,),
        fences.forget_node: (NodeRemoved,),
        fences.keep_exit: (runs.Exited,),
    },
    Scope.QUEUE: {
        health.weigh_exit: (runs.Exited,),
        health.quarantine: (NodeQuarantined,),
        health.start_check: (NodeCheckStarted,),
        health.clear: (NodeCleared,),
        health.choose_spares: (SparesChosen,),
        health.follow_keep: (runs.Exited, jobs.Admitted, jobs.Abandoned, *_INTERRUPTIONS, *_OF_KEPT_NODES),
        health.note_absence: (NodeReported,),
        health.forget_node: (NodeRemoved,),
        health.review_windows: (ConfigApplied, NodeReported, NodeRemoved, NodeCordoned, NodeUncordoned),
        machines.follow_quarantine: (NodeQuarantined,),
        machines.configure: (ConfigApplied,),
        machines.request: (bought.MachineRequested,),
        machines.assign: (bought.MachinesAssigned,),
        machines.launch: (bought.MachineLaunched,),
        machines.refuse: (bought.MachineRefused,),
        machines.become_ready: (bought.MachineReady,),
        machines.interrupt: (bought.MachineInterrupted,),
        machines.retire: (bought.MachineRetiring,),
        machines.begin_release: (bought.MachineReleasing,),
        machines.release: (bought.MachineReleased,),
        machines.resume: (bought.PurchasesResumed,),
        machines.follow_node: (NodeReported,),
        machines.lose_node: (NodeRemoved,),
        machines.follow_wait: (jobs.Admitted, jobs.Abandoned, *_SETBACKS),
        machines.follow_reason: (jobs.Waiting,),
        machines.follow_start: (runs.Placed,),
        machines.follow_extension: (Extended,),
        machines.follow_exit: (runs.Exited,),
        machines.follow_results: (jobs.Published, jobs.PublicationAbandoned),
        queue.reserve: (policy.Reserved,),
        queue.unreserve: (policy.Unreserved, jobs.Admitted, jobs.Abandoned, *_INTERRUPTIONS),
        queue.count_claim: (jobs.Accepted,),
        queue.note_earlier_jobs: (jobs.Accepted,),
    },
    Scope.POLICY: {
        history.note_estimate: (policy.Estimated,),
        history.time_supply: (jobs.Admitted,),
        history.score_estimate: (runs.Placed,),
        history.learn_length: (runs.Exited,),
        history.forget: (jobs.Abandoned, jobs.Reprioritised, jobs.Withdrawn, *_INTERRUPTIONS),
        usage.configure: (ConfigApplied,),
        usage.count_unadmitted: (UnadmittedUse,),
        usage.hold: (jobs.Admitted,),
        usage.start_meter: (runs.Placed,),
        usage.move_end: (runs.Started, runs.StopRequested),
        usage.extend: (Extended,),
        usage.release: (runs.Exited, *_SETBACKS),
    },
}


@cache
def effects_within(scope: Scope) -> dict[type[Event], list[Effect]]:
    found: dict[type[Event], list[Effect]] = defaultdict(list)
    for needed, rows in _EFFECTS.items():
        for effect, kinds in rows.items():
            for kind in kinds if needed <= scope else ():
                found[kind].append(effect)
    return dict(found)
