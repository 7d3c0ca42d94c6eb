"""The provisioner's decisions: what to buy, what to tell the jobs that wait, and what to give back."""

from collections.abc import Sequence
from functools import partial

from fabric_jobs.capacity.needs import Bin, Need
from fabric_jobs.capacity.tally import fits_when_idle
from fabric_jobs.provisioner.agenda import Agenda, Verdict, earliest
from fabric_jobs.provisioner.choosing import Choice
from fabric_jobs.provisioner.obstacles import Obstacle
from fabric_jobs.provisioner.progress import judge_job, missing_replicas
from fabric_jobs.provisioner.upkeep import Upkeep
from fabric_jobs.state import State
from fabric_schemas.events import Entry, Event
from fabric_schemas.events.control import ConfigApplied
from fabric_schemas.events.jobs import Abandoned, Waiting
from fabric_schemas.reasons.provisioner import GangIncomplete, MachineUnneeded, NoMachineFits
from fabric_schemas.records import Job, Stage

JOBS_KEPT_CURRENT = 20
"""These are told when the numbers of their reason move. The rest are told only of a new reason."""


class ProvisionerRules:
    def __init__(self, state: State) -> None:
        self._machines = Agenda(state.machines.live)
        self._jobs = Agenda(state.in_stage[Stage.NEEDS_MACHINES])
        self._batch_ms: int | None = 0
        """When demand is next turned into machines."""
        self._unserved = False

    def observe(self, state: State, entry: Entry) -> None:
        touched = state.machines.touched_by(entry)
        if touched is None:
            return
        self._machines.add(touched.machines)
        self._jobs.add(touched.jobs)
        waiting, live = state.in_stage[Stage.NEEDS_MACHINES], state.machines.live
        if (
            self._unserved
            or isinstance(entry.event, ConfigApplied)
            or any(job in waiting and missing_replicas(state, waiting[job]) for job in touched.jobs)
            or any(name not in live or live[name].is_leaving for name in touched.machines)
        ):
            self._batch_ms = earliest(self._batch_ms, entry.time_ms + state.config.cloud.batch_ms)

    def decide(self, state: State, now_ms: int) -> Sequence[Event]:
        # Each step sees the effects of the one before, so one that has something to say ends the round.
        events = self._machines.review(now_ms, Upkeep(state, now_ms).judge)
        events = events or self._jobs.review(now_ms, partial(_judge_within_boundary, state, now_ms))
        if not events and self._batch_ms is not None and self._batch_ms <= now_ms:
            batch = _Batch(state, now_ms)
            events, self._unserved = batch.events, batch.unserved
            if not events:
                self._batch_ms = batch.again_ms
        return events

    def wake_at(self, state: State) -> int | None:
        return earliest(self._machines.next_ms, self._jobs.next_ms, self._batch_ms)


def _judge_within_boundary(state: State, now_ms: int, job: str) -> Verdict:
    return state.boundary.attempt(job, judge_job, state, now_ms, job) or Verdict()


class _Batch:
    """Jobs are served by priority class, and then in the order in which they were admitted."""

    def __init__(self, state: State, now_ms: int) -> None:
        self._state, self._now_ms = state, now_ms
        self._choice = choice = Choice(state, now_ms)
        self._obstacles: dict[tuple[Need, int], Obstacle] = {}
        self._times: list[int | None] = []
        self.unserved = False
        jobs = [job for job in state.in_stage[Stage.NEEDS_MACHINES].values() if missing_replicas(state, job)]
        jobs = [job for job in jobs if state.boundary.attempt(job.id, choice.need_of, job)]
        pausing = {job.id: reason for job in jobs if (reason := self._pause_of(job))}
        told: list[Event] = [
            Waiting(job=job, reason=why) for job, why in pausing.items() if state.jobs[job].reason != why
        ]
        jobs = [job for job in jobs if job.id not in pausing]
        classes = state.config.policy.classes
        jobs.sort(key=lambda job: -classes[job.priority].rank if job.priority in classes else 0)
        told += [
            event
            for place, job in enumerate(choice.serve(jobs))
            if (event := state.boundary.attempt(job.id, self._held_back, job, place))
        ]
        # The minimum must not take headroom that a job waits for.
        if not any(obstacle.limit for obstacle in self._obstacles.values()):
            self._keep_minimums()
        self.events = [*choice.events(), *told]

    @property
    def again_ms(self) -> int | None:
        """When an offer may come on sale, go off it, a machine's trial end, or a job's patience."""
        if not self.unserved:
            return None
        machines, cloud = self._state.machines, self._state.config.cloud
        times = (
            *self._times,
            *(each.until_ms for each in (*machines.refusals.values(), *machines.faults.values())),
            *(each.ready_ms + cloud.join_timeout_ms for each in machines.live.values() if each.ready_ms),
            *(time_ms for each in cloud.reservations for time_ms in (each.starts_ms, each.ends_ms)),
        )
        return earliest(*(each for each in times if each is not None and each > self._now_ms))

    def _pause_of(self, job: Job) -> GangIncomplete | None:
        setback = self._state.machines.gatherings.get(job.id)
        if setback is None or setback.until_ms <= self._now_ms:
            return None
        self.unserved = True
        self._times.append(setback.until_ms)
        waited_ms = self._state.config.cloud.gather_timeout_ms
        return GangIncomplete(job=job.id, waited_ms=waited_ms, retry_ms=setback.until_ms)

    def _held_back(self, job: Job, place: int) -> Event | None:
        state, choice, self.unserved = self._state, self._choice, True
        key = choice.need_of(job), missing_replicas(state, job)
        if key not in self._obstacles:
            self._obstacles[key] = Obstacle(state, choice, job, self._now_ms)
            self._make_way(job, self._obstacles[key])
        reason = self._obstacles[key].reason
        if isinstance(reason, NoMachineFits) and self._was_misled(job):
            return Abandoned(job=job.id, reason=reason)
        if job.intervals[-1].code != reason.code or (place < JOBS_KEPT_CURRENT and job.reason != reason):
            return Waiting(job=job.id, reason=reason)
        return None

    def _make_way(self, job: Job, obstacle: Obstacle) -> None:
        """Idle machines make way at once. Busy ones and newer jobs do when its patience ends."""
        if obstacle.limit is None:
            return
        patience_ends_ms = job.arrival_ms + self._state.config.cloud.overtake_ms
        self._times.append(patience_ends_ms)
        kept_for = self._choice.budget.kept_for
        if patience_ends_ms <= self._now_ms:
            kept_for.setdefault(obstacle.limit, job.id)
        if kept_for.get(obstacle.limit, job.id) == job.id:
            for machine in obstacle.machines_in_the_way(busy_too=obstacle.limit in kept_for):
                self._choice.retire(
                    machine, MachineUnneeded(detail=f"{job.id} needs another type in its place")
                )

    def _was_misled(self, job: Job) -> bool:
        """The file promised a machine to hold it, real nodes say otherwise, and nothing else would."""
        state, supply = self._state, self._state.machines.supply
        return (
            bool(state.machines.measured)
            and not supply.could_hold(job.spec, self._now_ms)
            and supply.as_declared.could_hold(job.spec, self._now_ms)
            and not fits_when_idle(state.ledger, job.spec, job.spec.pools)
        )

    def _keep_minimums(self) -> None:
        choice, counts = self._choice, self._state.machines.staying()
        for pool, growth in self._state.machines.supply.growth.items():
            offers = sorted(
                (
                    offer
                    for offer in choice.on_sale
                    if offer.key.pool == pool and choice.caution.permits_spare(offer)
                ),
                key=lambda offer: (offer.key.capacity in ("spot", "flex_start"), offer.cost),
            )
            for _ in range(growth.min_machines - counts[pool] - choice.bought_for(pool)):
                offer = next((offer for offer in offers if choice.budget.allows(offer.charges)), None)
                if offer is None or not choice.caution.permits_spare(offer):
                    self.unserved = True
                    break
                choice.buy(Bin(offer))
