"""What keeps a bought machine from being given back."""

from fabric_jobs.state.machines import Machine
from fabric_jobs.state.tables import Tables


def holds_work(state: Tables, machine: Machine) -> bool:
    """A run, room that a job was admitted to, or results that have not left it."""
    return bool(machine.results or (machine.node and state.ledger.holders_of(machine.node)))


def is_promised(state: Tables, machine: Machine) -> bool:
    return bool(machine.kept_for) or (machine.node is not None and machine.node in state.reservations.nodes)
