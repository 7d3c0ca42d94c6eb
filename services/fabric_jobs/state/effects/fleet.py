"""What facts do to the configuration, the leases and the nodes."""

from fabric_jobs.state.tables import Lease, Tables
from fabric_schemas.events import Entry
from fabric_schemas.events.control import ConfigApplied, LeaseAcquired, UpgradeFinished
from fabric_schemas.events.nodes import NodeCordoned, NodeRemoved, NodeReported, NodeUncordoned
from fabric_schemas.events.teams import UnadmittedUse


def configure(state: Tables, event: ConfigApplied, entry: Entry) -> None:
    state.config, state.config_entry = event.config, entry
    state.ledger.configure(event.config.pools, event.config.topology)


def change_leader(state: Tables, event: LeaseAcquired, entry: Entry) -> None:
    state.leases[entry.service] = Lease(event.holder, event.epoch)
    state.rules_known[entry.service] = event.rules


def change_rules(state: Tables, event: UpgradeFinished, _: Entry) -> None:
    state.rules_version = event.rules


def report_node(state: Tables, event: NodeReported, _: Entry) -> None:
    state.ledger.report(event.node, event.ready, event.outside)


def remove_node(state: Tables, event: NodeRemoved, _: Entry) -> None:
    state.ledger.remove(event.name)


def cordon(state: Tables, event: NodeCordoned, _: Entry) -> None:
    state.ledger.set_cordon(event.name, event)


def uncordon(state: Tables, event: NodeUncordoned, _: Entry) -> None:
    state.ledger.set_cordon(event.name, None)


def note_unadmitted(state: Tables, event: UnadmittedUse, _: Entry) -> None:
    if event.gpu_milli:
        state.unadmitted[event.team] = event
    else:
        state.unadmitted.pop(event.team, None)
