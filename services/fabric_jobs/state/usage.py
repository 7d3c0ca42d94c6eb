"""What each team holds and has used of late."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from fabric_jobs.capacity.ledger import Ledger
from fabric_jobs.state.run_times import RunTimes, kinds_of
from fabric_schemas.claim import WHOLE_GPU, Claim, Slot, model_matches
from fabric_schemas.config.policy import Policy
from fabric_schemas.events import jobs
from fabric_schemas.events.teams import UnadmittedUse
from fabric_schemas.reasons.admission import CPU, GPU, MEMORY, gpus_of, model_of
from fabric_schemas.records import Job
from fabric_schemas.spec import NO_TIMEOUT_MS, JobSpec
from fabric_schemas.units import DAY_MS

CORES_TO_A_GPU = 32
"""Fair share counts a run without GPUs by its cores."""
PREDICTED_BACKFILL = "predicted_backfill"
"""The rule that admits a job to reserved room on its expected run time."""
_DAYS_KEPT = 32
_GUESSED_BYTES_OF_A_CARD = 80 * 2**30

Amounts = dict[str, int]
"""By resource. GPUs count twice: as `gpu`, and as `gpu/<the product that the card reports>`."""


def amount_of(amounts: Amounts, resource: str) -> int:
    """A quota names a model loosely, so `gpu/A100` may cover several products."""
    if resource == GPU or (model := model_of(resource)) is None:
        return amounts.get(resource, 0)
    return sum(
        amount
        for name, amount in amounts.items()
        if (product := model_of(name)) and model_matches(model, product)
    )


def asked_gpu_milli(claim: Claim) -> int:
    """What one replica asks for. A slice sized by memory or profile is known only once it has room."""
    if claim.gpu_milli or not claim.gpu_count:
        return claim.gpu_milli
    return min(WHOLE_GPU, max(1, claim.slice_bytes * WHOLE_GPU // _GUESSED_BYTES_OF_A_CARD))


def amounts_for(spec: JobSpec, ledger: Ledger | None = None, slots: Sequence[Slot] = ()) -> Amounts:
    """What a job holds in these slots or, without any, the least that it would hold."""
    if spec.roles and spec.is_unlike:
        total: Counter[str] = Counter()
        for part in spec.parts():
            own = [slot for slot in slots if (slot.claim or spec.claim) == part.claim]
            total.update(amounts_for(part, ledger, own))
        return dict(total)
    claim, replicas = spec.claim, spec.replicas
    amounts = {GPU: 0, CPU: claim.cpu_milli * replicas, MEMORY: claim.memory_bytes * replicas}
    if not slots or ledger is None:
        amounts[GPU] = asked_gpu_milli(claim) * replicas
        if len(claim.gpu_models) == 1:
            amounts[gpus_of(claim.gpu_models[0])] = amounts[GPU]
        return amounts
    for slot in slots:
        amounts[GPU] += slot.gpu_milli
        node = ledger.nodes.get(slot.node)
        if node and slot.devices and slot.devices[0] < len(node.node.gpus):
            product = gpus_of(node.node.gpus[slot.devices[0]].model)
            amounts[product] = amounts.get(product, 0) + slot.gpu_milli
    return amounts


def on_model(amounts: Amounts, model: str, gpu_milli: int) -> Amounts:
    """With this much of one model in place of its GPUs."""
    plain = {resource: amount for resource, amount in amounts.items() if not model_of(resource)}
    return plain | {GPU: gpu_milli, gpus_of(model): gpu_milli}


def unadmitted_amounts(use: UnadmittedUse) -> Amounts:
    by_product = {gpus_of(product): milli for product, milli in use.gpu_milli.items() if product}
    return by_product | {GPU: sum(use.gpu_milli.values())}


def load_of(amounts: Amounts) -> int:
    """What fair share counts, in thousandths of a GPU."""
    return amounts.get(GPU, 0) or amounts.get(CPU, 0) // CORES_TO_A_GPU


def waiting_since_ms(job: Job) -> int:
    """Its arrival, put off by the time that its finished runs have been held since."""
    if not job.runs:
        return job.arrival_ms
    return job.arrival_ms + sum(
        run.ended_ms - run.placed_ms for run in job.runs if run.ended_ms and run.ended_ms > job.rejoined_ms
    )


class Holding(NamedTuple):
    job: str
    team: str
    priority: str
    amounts: Amounts
    ends_ms: int
    """At the latest."""
    timeout_ms: int
    preemptible: bool
    firm: bool
    """It holds ordinary capacity that no other team can take back."""
    overdue: bool
    """It had waited long enough to go first for that alone."""
    submitter: str | None = None
    expected_ms: int = 0
    """Its run time, as predicted at its admission."""
    predicted: bool = False
    """It is in reserved room, and may outstay that."""

    @property
    def is_endless(self) -> bool:
        """It has no timeout and has not been told to stop, so nothing may count on its end."""
        return self.ends_ms >= NO_TIMEOUT_MS == self.timeout_ms

    def likely_end_ms(self, now_ms: int) -> int:
        """Run times have long tails: the longer a run has lasted, the longer it has to go."""
        start_ms = self.ends_ms - self.timeout_ms
        lasted_ms = max(0, now_ms - start_ms)
        return min(self.ends_ms, start_ms + lasted_ms + max(self.expected_ms, lasted_ms))


class Meter(NamedTuple):
    """A team's or a submitter's past, and the rates at which it grows."""

    running_load_milli: int
    running_overdue_milli: int
    recent_milli: float
    recent_overdue_milli: float
    metered_milli: int
    metered_to_ms: int
    by_day: dict[int, int]


class Use:
    """Of a team, or of one submitter in it."""

    def __init__(self) -> None:
        self.holdings: dict[str, Holding] = {}
        self.held: Amounts = defaultdict(int)
        self.firm: Amounts = defaultdict(int)
        self.by_class: dict[str, Amounts] = defaultdict(partial(defaultdict, int))
        self.load_milli = self.overdue_milli = 0
        self.gpu_milli_until_ms = 0
        """The sum of each holding's GPUs times its end, which gives what is committed at any moment."""
        self._running_load_milli = self._running_overdue_milli = 0
        self._recent_milli = self._recent_overdue_milli = 0.0
        self._metered_milli = self._metered_to_ms = 0
        self._by_day: dict[int, int] = {}

    def read_meter(self) -> Meter:
        running = self._running_load_milli, self._running_overdue_milli
        recent = self._recent_milli, self._recent_overdue_milli
        return Meter(*running, *recent, self._metered_milli, self._metered_to_ms, self._by_day)

    def set_meter(self, meter: Meter) -> None:
        self._running_load_milli, self._running_overdue_milli = meter[:2]
        self._recent_milli, self._recent_overdue_milli = meter[2:4]
        self._metered_milli, self._metered_to_ms, self._by_day = meter[4:]

    def count(self, holding: Holding, sign: int) -> None:
        if sign > 0:
            self.holdings[holding.job] = holding
        else:
            del self.holdings[holding.job]
        amounts = holding.amounts
        held, of_class, firm = self.held, self.by_class[holding.priority], self.firm if holding.firm else None
        for resource, amount in amounts.items():
            change = sign * amount
            held[resource] += change
            of_class[resource] += change
            if firm is not None:
                firm[resource] += change
        self.load_milli += (load_milli := sign * load_of(amounts))
        self.overdue_milli += load_milli * holding.overdue
        self.gpu_milli_until_ms += sign * amounts[GPU] * holding.ends_ms

    def recent_milli(self, now_ms: int, half_life_ms: int) -> float:
        """The load that it has held of late: a mean in which each moment's weight halves with age."""
        return self._decayed(self._recent_milli, self._running_load_milli, now_ms, half_life_ms)

    def recent_overdue_milli(self, now_ms: int, half_life_ms: int) -> float:
        """The part of that which was held by overdue jobs."""
        return self._decayed(self._recent_overdue_milli, self._running_overdue_milli, now_ms, half_life_ms)

    def _decayed(self, mean_milli: float, running_milli: int, now_ms: int, half_life_ms: int) -> float:
        kept: float = 0.5 ** (max(0, now_ms - self._metered_to_ms) / half_life_ms)
        return mean_milli * kept + running_milli * (1 - kept)

    def used_since(self, day_start_ms: int, now_ms: int) -> int:
        """As metered, in thousandths of a GPU times milliseconds."""
        open_ms = max(0, now_ms - max(self._metered_to_ms, day_start_ms))
        closed = sum(used for day, used in self._by_day.items() if day * DAY_MS >= day_start_ms)
        return closed + self._metered_milli * open_ms

    def committed(self, now_ms: int) -> int:
        """What its holdings may still use, in the same unit."""
        return max(0, self.gpu_milli_until_ms - self.held[GPU] * now_ms)

    def meter(self, now_ms: int, half_life_ms: int) -> None:
        """Bring the past up to now."""
        if now_ms <= self._metered_to_ms:
            return
        self._recent_overdue_milli = self.recent_overdue_milli(now_ms, half_life_ms)
        self._recent_milli = self.recent_milli(now_ms, half_life_ms)
        at_ms = max(self._metered_to_ms, now_ms - _DAYS_KEPT * DAY_MS)
        while self._metered_milli and at_ms < now_ms:
            day = at_ms // DAY_MS
            until_ms = min(now_ms, (day + 1) * DAY_MS)
            self._by_day[day] = self._by_day.get(day, 0) + self._metered_milli * (until_ms - at_ms)
            at_ms = until_ms
        while len(self._by_day) > _DAYS_KEPT:
            del self._by_day[next(iter(self._by_day))]
        self._metered_to_ms = now_ms

    def count_running(self, holding: Holding, metered_milli: int, sign: int) -> None:
        self._running_load_milli += (load_milli := sign * load_of(holding.amounts))
        self._running_overdue_milli += load_milli * holding.overdue
        self._metered_milli += sign * metered_milli


class Usage:
    """A job holds quota from when it has room. Rules may `hold` and `release`, but must undo that."""

    def __init__(self) -> None:
        self.teams: dict[str, Use] = {}
        self.submitters: dict[str, dict[str, Use]] = {}
        """By team. Jobs without a submitter count as those of one with no name."""
        self.run_times = RunTimes()
        self.holdings: dict[str, Holding] = {}
        self.holders: set[str] = set()
        """The teams that have any."""
        self.preemptible: dict[str, Holding] = {}
        self.preemptible_classes: Counter[str] = Counter()
        self.unadmitted: dict[str, UnadmittedUse] = {}
        self.policy = Policy()
        self.overflow_pools: frozenset[str] = frozenset()
        self.revision = 0
        """Grows whenever an amount that is held changes, on trial too."""
        self._changed_at: dict[str, int] = {}
        """By team, the revision of its last change, in that order."""

    def of(self, team: str) -> Use:
        return self.teams.get(team) or _IDLE

    def of_submitter(self, team: str, submitter: str | None) -> Use:
        return self.submitters.get(team, {}).get(submitter or "") or _IDLE

    def uses_of(self, holding: Holding) -> tuple[Use, Use]:
        """Its team's and its submitter's."""
        team, name = holding.team, holding.submitter or ""
        if team not in self.teams:
            self.teams[team] = Use()
        people = self.submitters.setdefault(team, {})
        return self.teams[team], people.get(name) or people.setdefault(name, Use())

    def changed_since(self, revision: int) -> Iterator[str]:
        """The teams whose holdings have."""
        for team, changed_at in reversed(self._changed_at.items()):
            if changed_at <= revision:
                return
            yield team

    def forget_idle_submitters(self, team: str, now_ms: int) -> None:
        self.submitters[team] = {
            name: use
            for name, use in self.submitters[team].items()
            if use.holdings or use.recent_milli(now_ms, self.policy.half_life_ms) >= 1
        }

    def hold(self, holding: Holding) -> None:
        self.release(holding.job)
        self.holdings[holding.job] = holding
        self._count(holding, 1)
        if holding.preemptible:
            self.preemptible[holding.job] = holding
            self.preemptible_classes[holding.priority] += 1

    def release(self, job: str) -> None:
        if holding := self.holdings.pop(job, None):
            self._count(holding, -1)
            if self.preemptible.pop(job, None):
                self.preemptible_classes[holding.priority] -= 1

    def _count(self, holding: Holding, sign: int) -> None:
        for use in self.uses_of(holding):
            use.count(holding, sign)
        (self.holders.add if self.teams[holding.team].holdings else self.holders.discard)(holding.team)
        self._note_change(holding.team)

    def count_unadmitted(self, now: UnadmittedUse) -> None:
        """In place of what was counted for the team. Nothing can preempt it, so it is held firmly."""
        use = self.teams.setdefault(now.team, Use())
        for report, sign in ((self.unadmitted.get(now.team), -1), (now, 1)):
            for resource, amount in unadmitted_amounts(report).items() if report else ():
                use.held[resource] += sign * amount
                use.firm[resource] += sign * amount
        self.unadmitted[now.team] = now
        self._note_change(now.team)

    def _note_change(self, team: str) -> None:
        self.revision += 1
        self._changed_at.pop(team, None)
        self._changed_at[team] = self.revision

    def move_end(self, job: str, ends_ms: int) -> None:
        held = self.holdings[job]
        if ends_ms != held.ends_ms:
            moved = self.holdings[job] = held._replace(ends_ms=ends_ms)
            for use in self.uses_of(held):
                use.gpu_milli_until_ms += held.amounts[GPU] * (ends_ms - held.ends_ms)
                use.holdings[job] = moved
            if held.preemptible:
                self.preemptible[job] = moved

    def holding_for(
        self, job: Job, admission: jobs.Admitted, ledger: Ledger, slots: Sequence[Slot], now_ms: int
    ) -> Holding:
        overflow = not self.overflow_pools.isdisjoint(admission.pools)
        return Holding(
            job=job.id,
            team=job.team,
            priority=job.priority,
            amounts=amounts_for(job.spec, ledger, slots),
            ends_ms=now_ms + job.spec.timeout_ms,
            timeout_ms=job.spec.timeout_ms,
            preemptible=admission.preemptible,
            firm=(admission.guaranteed or not admission.preemptible) and not overflow,
            overdue=now_ms - waiting_since_ms(job) >= self.policy.first_by_age_ms,
            submitter=job.submitter,
            expected_ms=round(self.run_times.expected_ms(kinds_of(job), now_ms)),
            predicted=admission.rule == PREDICTED_BACKFILL,
        )


_IDLE = Use()
