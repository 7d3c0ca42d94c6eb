"""What useless machines teach: which offers are in doubt for a job, and which are bought no more.

Nobody can tell whether a machine failed for its pool, its type, its zone or its capacity type, so it is a
strike against all four. A later machine that works clears those that it shares. While any of an offer's four
has a strike, its machines are bought one at a time, and at three none is. So a fault that is confined to any
one of them wastes at most three machines, or those that were already on their way.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from typing import NamedTuple

from fabric_jobs.capacity.fit import unmet
from fabric_jobs.capacity.node_state import NodeState
from fabric_jobs.capacity.offers import Offer, OfferKey
from fabric_jobs.capacity.topology import domain_of
from fabric_jobs.state.machines import Machine
from fabric_jobs.state.outcomes import Ask, Outcome
from fabric_jobs.state.tables import Tables
from fabric_schemas.node import Node
from fabric_schemas.unmet import Unmet

MOST_USELESS_MACHINES = 3

_SIZES: dict[str, Callable[[Node], int]] = {
    "cpu": lambda node: node.cpu_milli,
    "memory": lambda node: node.memory_bytes,
    "scratch": lambda node: node.scratch_bytes,
    "gpu_memory": lambda node: max((gpu.memory_bytes for gpu in node.gpus), default=0),
}


class Suspect(NamedTuple):
    pool: str
    trait: str = "pool"
    value: str = ""


class Strike(NamedTuple):
    outcome: Outcome
    fault: str
    surprises: tuple[Unmet, ...] = ()
    """What its node lacked, and the operator's file had promised."""

    @property
    def suspects(self) -> set[Suspect]:
        """A machine that served other jobs was not wasted, and speaks only for its type."""
        return {
            each for each in suspects_of(self.outcome.key) if each.trait == "type" or not self.outcome.has_run
        }

    @property
    def is_unexplained(self) -> bool:
        return self.outcome.node is not None and not self.surprises

    @property
    def is_breakdown(self) -> bool:
        return self.outcome.node is None and self.outcome.joined_ms is not None


class Doubt(NamedTuple):
    """About one offer."""

    suspects: frozenset[Suspect]
    strikes: list[Strike]
    """Against the suspect that has the most, the latest last."""
    on_trial: str | None
    """A machine that will settle it."""
    is_stopped: bool

    def history(self) -> dict[str, object]:
        """The fields of a reason or a view that tells of it."""
        pool, fault = min(self.suspects).pool, self.strikes[-1].fault if self.strikes else ""
        types = tuple(dict.fromkeys(each.outcome.key.type for each in self.strikes))
        return {
            "pool": pool,
            "types": types,
            "machines": len(self.strikes),
            "fault": fault,
        }


def suspects_of(key: OfferKey) -> list[Suspect]:
    traits = {"pool": "", "type": key.type, "zone": key.zone, "capacity": key.capacity}
    return [Suspect(key.pool, trait, value) for trait, value in traits.items()]


def lacks(state: Tables, node: NodeState, ask: Ask) -> list[Unmet]:
    """What would keep a replica off the node, were nothing else on it."""
    claim, within = ask
    found = [each for each in unmet(claim, node) if each.lasting]
    if within and domain_of(node, within, state.config.topology) is None:
        found.append(Unmet(constraint="domain", need=within))
    return found


def in_words(unmet: Collection[Unmet]) -> str:
    return " and ".join(each.message for each in unmet)


class Lessons:
    """Of one moment."""

    def __init__(self, state: Tables, now_ms: int) -> None:
        self._state, self._supply = state, state.machines.supply
        self._new_since_ms = now_ms - state.config.cloud.join_timeout_ms
        self._outcomes = sorted(state.machines.outcomes, key=lambda each: each.requested_ms)
        self._nodes = {
            each.machine: NodeState(each.node, slices=state.ledger.slices_of(each.key.pool))
            for each in self._outcomes
            if each.node
        }

    def doubts(self, ask: Ask | None, offers: Collection[Offer]) -> dict[Offer, Doubt]:
        """Of the offers that are in any. Without an ask, only machines that failed altogether count."""
        open_strikes: dict[Suspect, list[Strike]] = defaultdict(list)
        for strike in filter(None, (self._strike(each, ask) for each in self._outcomes)):
            proofs = (each for each in self._outcomes if self._disproves(each, strike, ask))
            cleared = {suspect for each in proofs for suspect in suspects_of(each.key)}
            for suspect in strike.suspects - cleared:
                open_strikes[suspect].append(strike)
        found = ((offer, self._doubt(offer, open_strikes)) for offer in (offers if open_strikes else ()))
        unproven = {offer: doubt for offer, doubt in self._unproven.items() if offer in offers}
        return unproven | {offer: doubt for offer, doubt in found if doubt}

    @cached_property
    def _unproven(self) -> dict[Offer, Doubt]:
        """In the pools that ask for proof, the offers of which no machine has joined yet."""
        proven = {each.key for each in self._outcomes if each.node}
        trials = {each.key.pool: each.name for each in self._unsettled if each.key not in proven}
        return {
            offer: Doubt(frozenset({Suspect(key.pool)}), [], trials.get(key.pool), is_stopped=False)
            for key, offer in self._supply.offers.items()
            if self._supply.growth[key.pool].prove_first and key not in proven
        }

    def _strike(self, outcome: Outcome, ask: Ask | None) -> Strike | None:
        if outcome.node is None:
            return Strike(outcome, outcome.fault)
        if ask is None:
            return None
        if lacking := lacks(self._state, self._nodes[outcome.machine], ask):
            declared = self._supply.as_declared.offers.get(outcome.key)
            foreseen = lacks(self._state, declared.empty, ask) if declared else lacking
            known = {each.constraint for each in foreseen}
            if surprises := tuple(each for each in lacking if each.constraint not in known):
                return Strike(outcome, f"its node {in_words(surprises)}", surprises)
        if ask in outcome.turned_away:
            return Strike(outcome, "its node looked right, and yet the job was not admitted to it")
        return None

    def _disproves(self, proof: Outcome, strike: Strike, ask: Ask | None) -> bool:
        if proof.node is None or proof.requested_ms < strike.outcome.requested_ms:
            return False
        if strike.is_breakdown:
            return not self._is_new(proof.joined_ms)
        if ask is None or strike.outcome.node is None:
            return True
        if strike.is_unexplained and not proof.has_run:
            return False
        return ask not in proof.turned_away and not lacks(self._state, self._nodes[proof.machine], ask)

    def _doubt(self, offer: Offer, open_strikes: dict[Suspect, list[Strike]]) -> Doubt | None:
        against = {
            suspect: strikes
            for suspect in suspects_of(offer.key)
            if (strikes := [each for each in open_strikes.get(suspect, ()) if self._bears_on(offer, each)])
        }
        if not against:
            return None
        strikes = [each for found in against.values() for each in found]
        trials = (
            each.name
            for each in self._unsettled
            if not against.keys().isdisjoint(suspects_of(each.key)) and self._is_trial(each, offer, strikes)
        )
        on_trial = next(trials, None)
        spent = any(self._is_spent(offer.key, *each) for each in against.items())
        return Doubt(frozenset(against), max(against.values(), key=len), on_trial, spent and not on_trial)

    def _is_trial(self, machine: Machine, offer: Offer, strikes: list[Strike]) -> bool:
        if machine.ready_ms is None:
            # A queued flex-start request may take days.
            return (
                machine.launched_ms is not None or machine.order.lease_ms is None or machine.key == offer.key
            )
        if any(each.is_breakdown for each in strikes):
            return self._is_new(machine.ready_ms)
        return bool(machine.kept_for) and any(
            each.outcome.machine == machine.name or each.is_unexplained for each in strikes
        )

    def _is_new(self, joined_ms: int | None) -> bool:
        return joined_ms is None or joined_ms > self._new_since_ms

    def _bears_on(self, offer: Offer, strike: Strike) -> bool:
        """A node that was merely too small says nothing of a type that is large enough to lose as much."""
        if not strike.surprises:
            return True
        promised = self._supply.expected[strike.outcome.key.pool, strike.outcome.key.type]
        return not all(
            (size := _SIZES.get(each.constraint))
            and size(offer.empty.node) * int(each.have) >= size(promised) * int(each.need)
            for each in strike.surprises
        )

    def _is_spent(self, key: OfferKey, suspect: Suspect, strikes: list[Strike]) -> bool:
        """The last try is kept for another type, so that one bad type does not stop a whole pool."""
        kept_for_another = (
            suspect.trait != "type"
            and all(each.outcome.key.type == key.type for each in strikes)
            and any(pool == key.pool and name != key.type for pool, name in self._supply.expected)
        )
        return len(strikes) >= MOST_USELESS_MACHINES - kept_for_another

    @cached_property
    def _unsettled(self) -> list[Machine]:
        return [
            each
            for each in self._state.machines.live.values()
            if not each.is_leaving
            and (each.ready_ms is None or (each.is_usable and (each.kept_for or self._is_new(each.ready_ms))))
        ]
