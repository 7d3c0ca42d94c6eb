"""Placement's rules: turn each admitted job's room into a run, and look after nodes and their fences."""

from collections.abc import Iterator, Sequence
from functools import partial

from fabric_jobs.capacity.node_state import NodeState, Shape
from fabric_jobs.capacity.tally import why_no_room
from fabric_jobs.placement import health_checks
from fabric_jobs.placement.evictions import EvictionRules
from fabric_jobs.placement.fences import FenceRules
from fabric_jobs.placement.gangs import GangRules
from fabric_jobs.placement.packing import Packer
from fabric_jobs.placement.quarantine import QuarantineRules
from fabric_jobs.state import State
from fabric_jobs.state.health import CHECK_PREFIX
from fabric_jobs.state.rent import LEAST_SAVING_USD_MICRO, rent_on
from fabric_jobs.state.slices import describe_slice
from fabric_schemas.claim import Slot
from fabric_schemas.config import Config
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.jobs import Admitted, Blocked, Noted
from fabric_schemas.events.runs import Placed
from fabric_schemas.failures import failed_on
from fabric_schemas.reasons.placement import RoomLost
from fabric_schemas.records import Job, Phase, Stage


class PlacementRules:
    def __init__(self, state: State) -> None:
        self._fences = FenceRules(state)
        self._evictions = EvictionRules(state)
        self._quarantines = QuarantineRules(state)
        self._gangs = GangRules(state)
        self._packer = Packer(state.mix.typical)
        self._accounts = _Accounts(state.config)
        self._without_room = dict.fromkeys(state.in_stage[Stage.NEEDS_MACHINES])
        self._moved: set[str] = set()

    def observe(self, state: State, entry: Entry) -> None:
        self._fences.observe(state, entry)
        self._evictions.observe(state, entry)
        self._quarantines.observe(state, entry)
        self._gangs.observe(state, entry)
        event = entry.event
        if isinstance(event, Admitted) and not event.room:
            self._without_room[event.job] = None
        elif isinstance(event, ConfigApplied):
            self._accounts = _Accounts(state.config)

    def decide(self, state: State, now_ms: int) -> Sequence[Event]:
        # Evidence lapses first, so that the fold refuses any slice below that would have relied on it.
        events = self._fences.decide(state, now_ms) + self._evictions.decide(state, now_ms)
        events += self._gangs.decide(state, now_ms)
        # A quarantine comes first, so that no admitted job is placed on the node after all.
        if about_health := self._quarantines.decide(state, now_ms):
            return events + about_health
        if self._without_room:
            events += self._explain(state, now_ms)
        if state.in_stage[Stage.HAS_ROOM]:
            events += self._place(state, now_ms)
        return events

    def wake_at(self, state: State) -> int | None:
        times = (rules.wake_at(state) for rules in (self._fences, self._quarantines, self._gangs))
        return min((each for each in times if each is not None), default=None)

    def _explain(self, state: State, now_ms: int) -> Iterator[Blocked]:
        """Give its tally to each job that was admitted for machines to be bought."""
        for job_id in list(self._without_room):
            job = state.in_stage[Stage.NEEDS_MACHINES].get(job_id)
            if job and job.admission and job.phase is Phase.ADMITTED and job.reason is None:
                tally = partial(
                    why_no_room, job=job_id, now_ms=now_ms, pools=job.admission.pools, growing=True
                )
                if reason := state.boundary.attempt(job_id, tally, state.ledger, job.spec):
                    yield Blocked(job=job_id, run=job.next_run, reason=reason)
            else:
                del self._without_room[job_id]

    def _place(self, state: State, now_ms: int) -> list[Event]:
        ledger, events = state.ledger, list[Event]()
        if self._packer.typical is not state.mix.typical:
            self._packer = Packer(state.mix.typical)
        moved: list[Job] = []
        for job in state.in_stage[Stage.HAS_ROOM].values():
            events += state.boundary.attempt(job.id, self._place_job, state, job, now_ms, moved) or ()
        for job in reversed(moved):
            ledger.hold(job.id, job.spec.claim, job.slots)
        self._moved = {job.id for job in moved}
        return events

    def _place_job(self, state: State, job: Job, now_ms: int, moved: list[Job]) -> list[Event]:
        slots = job.slots
        if not state.ledger.are_free(job.id, job.spec.claim, slots) or _is_quarantined(state, job):
            return [Blocked(job=job.id, run=job.next_run, reason=RoomLost())]
        if (
            len(slots) > 1
            and state.rules_version >= 2
            and (kept := health_checks.before_gang(state, job, now_ms))
        ):
            return [kept]
        # A gang's room is already the tightest, and a job tries for a better slot only once.
        if len(slots) == 1 and job.id not in self._moved:
            slots = (self._best_slot(state, job, now_ms),)
            if slots != job.slots:
                moved.append(job)
                state.ledger.hold(job.id, job.spec.claim, slots)
        return _run(state, job, slots)

    def _best_slot(self, state: State, job: Job, now_ms: int) -> Slot:
        spec, room = job.spec, job.slots[0]
        pools = (job.admission and job.admission.pools) or spec.pools
        account_of, reserved = self._accounts.of, state.reservations.nodes
        account, machines = account_of(state.ledger.nodes[room.node].shape), state.machines
        at_home = machines.on_node(room.node)

        def rent_of(node: NodeState) -> int:
            machine = machines.on_node(node.name)
            return int(rent_on(state, machine, spec, now_ms) // LEAST_SAVING_USD_MICRO) if machine else 0

        shunned = failed_on(job).union(job.bad_nodes)

        def may_use_shape(shape: Shape) -> bool:
            return (not pools or shape.node.pool in pools) and account_of(shape) == account

        def may_use_node(node: NodeState) -> bool:
            barred = node.name in reserved or node.name in shunned or node.refusal(spec, job.id, now_ms)
            if barred or node.tenancy is None or at_home is None:
                return not barred and node.tenancy is None
            # Work on an idle bought machine keeps it from being given back, which only a lower rent is worth.
            return bool(node.holders) or rent_of(node) < rent_of(state.ledger.nodes[room.node])

        return self._packer.improve(
            state.ledger, spec.claim, room, may_use_shape, may_use_node, rent_of if at_home else None
        )


class _Accounts:
    """What admission knew of a job's room when it let the job in. A move must change none of it."""

    def __init__(self, config: Config) -> None:
        self._pools = {pool.name: (pool.on_demand, pool.work) for pool in config.pools}
        holders = (*config.teams.values(), *config.departments.values())
        self._by_model = any(holder.guaranteed.models or holder.limit.models for holder in holders)

    def of(self, shape: Shape) -> object:
        models = self._by_model and {gpu.model for gpu in shape.node.gpus}
        return self._pools.get(shape.node.pool, (False, "any")), models


def _is_quarantined(state: State, job: Job) -> bool:
    records = filter(None, (state.health.by_node.get(slot.node) for slot in job.slots))
    return not job.id.startswith(CHECK_PREFIX) and any(record.keeps_off(job.team) for record in records)


def _run(state: State, job: Job, slots: tuple[Slot, ...]) -> list[Event]:
    claim = job.spec.claim
    if not claim.is_slice or claim.gpu_limit_bytes:
        return [Placed(job=job.id, run=job.next_run, slots=slots)]
    grants = [describe_slice(claim, state.ledger.nodes[slot.node], slot) for slot in slots]
    metered_milli = sum(grant.metered_milli for grant in grants)
    return [
        Placed(job=job.id, run=job.next_run, slots=slots, metered_gpu_milli=metered_milli),
        Noted(job=job.id, reason=max(grants, key=lambda grant: grant.fence == "none")),
    ]
