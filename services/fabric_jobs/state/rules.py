"""The shape of a deciding service."""

from collections.abc import Sequence
from typing import Protocol

from fabric_jobs.state.fold import State
from fabric_schemas.events import Entry, Event


class Rules(Protocol):
    """Decisions without a clock, a socket or unseeded randomness.

    Rules are built from a state that has caught up, as `SomeRules(state)`, and rebuild their indexes from it.
    What they decide may be lost or lose a race, so they believe only what they observe.
    They do each job's part of the work through `state.boundary`, and may be built again at any time.
    """

    def observe(self, state: State, entry: Entry) -> None:
        """Follow an entry that has just taken effect."""

    def decide(self, state: State, now_ms: int) -> Sequence[Event]:
        """Say what the state lacks, and leave the state as it was.

        It is called after every batch of entries, and not again until its answer is in the log or lost.
        """

    def wake_at(self, state: State) -> int | None:
        """When to decide again if no entry comes first."""
