"""Answers about waiting jobs. They are worked out when asked, from the rules that admission runs."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import quantiles

from fabric_jobs.policy.backfill import Calendar
from fabric_jobs.policy.estimates import HOPELESS, Forecast
from fabric_jobs.policy.growth import hold_orders, supplier
from fabric_jobs.policy.obstacles import awaiting, obstacle
from fabric_jobs.policy.order import Order
from fabric_jobs.policy.queue import WAITING, Lane, Ticket
from fabric_jobs.policy.remedies import sooner, what_frees
from fabric_jobs.policy.situation import Indexes, Situation
from fabric_jobs.state import State
from fabric_schemas.advice import HELD
from fabric_schemas.api.jobs import Outlook, StartEstimate
from fabric_schemas.events import Entry
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.admission import QuotaKept, listing
from fabric_schemas.reasons.lifecycle import Requeued
from fabric_schemas.reasons.placement import NoRoom
from fabric_schemas.records import Interval, Job, Phase, Stage
from fabric_schemas.spec import JobSpec

_NEEDS_OPERATOR = (
    "nothing that is running stands in its way, so any time would be a guess: an operator may be needed"
)


class Advisor:
    def __init__(self, state: State, shared: Indexes | None = None) -> None:
        """Its own indexes need `observe`. Those that are `shared` it only reads."""
        self._state = state
        self._indexes, self._owns_indexes = shared or Indexes(state), shared is None
        self._forecast: tuple[tuple[int, int], Forecast] | None = None

    def observe(self, state: State, entry: Entry) -> None:
        self._indexes.queue.observe(entry)

    def order(self, now_ms: int, offset: int = 0, limit: int = 100, team: str | None = None) -> list[Job]:
        """A page of the waiting jobs. Those that are held, backing off or waiting for another come last."""
        with self.at(now_ms) as situation:
            tickets = situation.queue.tickets

            def in_order() -> Iterator[Job]:
                yield from (ticket.job for ticket in Order(situation).tickets(team))
                waiting = (job for stage in WAITING for job in self._state.in_stage[stage].values())
                yield from (job for job in waiting if job.id not in tickets and team in (None, job.team))

            return list(islice(in_order(), offset, offset + limit))

    def explain(self, job: Job, now_ms: int) -> tuple[Reason | None, Outlook]:
        """Why a job waits, if there is anything to add to the log's reason, and what lies ahead of it."""
        with self.at(now_ms) as situation:
            ticket = situation.queue.tickets.get(job.id)
            if ticket is None:
                return _reason_aside(situation, job), self._outlook_aside(situation, job)
            found = self._obstacle(situation, ticket)
            return _worth_telling(job, found), self._outlook(
                situation, ticket, self._forecast_of(situation), found
            )

    def prospects(
        self, jobs: Iterable[Job], now_ms: int
    ) -> Generator[tuple[Job, Reason | None, StartEstimate | None], None, None]:
        """The reason and estimate of each. The state holds what is tried out until this ends or is closed."""
        obstacles: dict[tuple[Lane, int] | str, Reason | None] = {}
        reserved = self._state.reservations.by_job
        with self.at(now_ms) as situation:
            for job in jobs:
                ticket = situation.queue.tickets.get(job.id)
                if ticket is None:
                    yield job, _reason_aside(situation, job), self._outlook_aside(situation, job).estimate
                    continue
                # Unless its own past or promise counts, a job meets what those like it meet.
                is_special = job.runs or job.id in reserved or situation.could_preempt(ticket)
                like = job.id if is_special else (ticket.lane, ticket.timeout_ms)
                if like not in obstacles:
                    obstacles[like] = self._obstacle(situation, ticket)
                timed = self._timed(situation, ticket, self._forecast_of(situation), obstacles[like])
                yield job, _worth_telling(job, obstacles[like]), timed.estimate

    def estimate(self, job: Job, now_ms: int) -> StartEstimate | None:
        ((_, _, estimate),) = self.prospects([job], now_ms)
        return estimate

    def outlook(self, job: Job, now_ms: int) -> Outlook:
        return self.explain(job, now_ms)[1]

    def preview(self, team: str, spec: JobSpec, now_ms: int) -> tuple[Reason | None, Outlook]:
        """What a job would wait for, and until when, if it were submitted now."""
        intervals = [Interval(Phase.QUEUED, None, now_ms)]
        job = Job("", team, "", self._state.sequence + 1, now_ms, now_ms, intervals, [], None)
        job.stage, job.accepted, job.priority = Stage.QUEUED, spec, spec.priority
        with self.at(now_ms) as situation:
            if earlier := situation.queue.unfinished_before(job):
                return awaiting(earlier), self._outlook_aside(situation, job)
            ticket = situation.queue.ticket_for(job, now_ms)
            forecast = Forecast(situation, Order(situation, ticket))
            found = self._obstacle(situation, ticket)
            return found, self._outlook(situation, ticket, forecast, found)

    @contextmanager
    def at(self, now_ms: int) -> Iterator[Situation]:
        # Whoever advances the queue learns which jobs time has moved, and admission must not miss them.
        if self._owns_indexes:
            self._indexes.queue.advance(now_ms)
        with self._indexes.at(now_ms) as situation:
            standing = self._state.reservations.by_job.values()
            situation.calendar = Calendar(self._state, (each for each in standing if not each.victims))
            yield situation

    def _forecast_of(self, situation: Situation) -> Forecast:
        moment = self._state.sequence, situation.now_ms
        if self._forecast is None or self._forecast[0] != moment:
            self._forecast = moment, Forecast(situation, Order(situation))
        return self._forecast[1]

    def _obstacle(self, situation: Situation, ticket: Ticket) -> Reason | None:
        if ticket.job.stage is Stage.NEEDS_MACHINES:
            return None  # the provisioner gives its reason
        found = obstacle(situation, ticket)
        if found is None and self._state.in_stage[Stage.NEEDS_MACHINES] and not situation.has_room(ticket):
            with situation.trial.aside():
                list(hold_orders(situation))
                return obstacle(situation, ticket)
        return found

    def _outlook(
        self, situation: Situation, ticket: Ticket, forecast: Forecast, reason: Reason | None
    ) -> Outlook:
        timed = self._timed(situation, ticket, forecast, reason)
        if reason is None:
            return timed.model_copy(update={"ahead": 0})
        ahead = forecast.ahead(ticket)
        frees, changes = what_frees(situation, ticket, reason), tuple(sooner(situation, ticket))
        return timed.model_copy(update={"ahead": sum(ahead.values()), "frees": frees, "sooner": changes})

    def _timed(
        self, situation: Situation, ticket: Ticket, forecast: Forecast, reason: Reason | None
    ) -> Outlook:
        job, now_ms = ticket.job, situation.now_ms
        if job.stage is Stage.NEEDS_MACHINES:
            return self._supplied(job, now_ms)
        if reason is None and not isinstance(job.reason, QuotaKept):
            if not situation.has_room(ticket) and supplier(situation, ticket, []):
                return self._supplied(job, now_ms)
            return Outlook(estimate=StartEstimate(low=now_ms, likely=now_ms, high=now_ms))
        hopeless = isinstance(reason, HOPELESS)
        if hopeless or (told := forecast.estimate(ticket)) is None:
            return Outlook(no_estimate=_NEEDS_OPERATOR)
        return Outlook(estimate=StartEstimate(low=told.low_ms, likely=told.likely_ms, high=told.high_ms))

    def _supplied(self, job: Job, now_ms: int) -> Outlook:
        """From the waits for machines so far that lasted longer than this one has."""
        history, machines = self._state.history, self._state.machines
        if job.id in machines.refused and not machines.plans.get(job.id):
            return Outlook(no_estimate="the provider has refused its machines, and promises no time")
        asked_ms = history.supply_asked_ms.get(job.id, now_ms)
        starts = [asked_ms + waited for waited in history.supply_waits_ms if asked_ms + waited >= now_ms]
        if not starts:
            return Outlook(
                no_estimate="no earlier wait for machines has lasted this long, so there is none to go by"
            )
        low, *_, high = deciles = quantiles(starts * 2, n=10, method="inclusive")
        return Outlook(estimate=StartEstimate(low=round(low), likely=round(deciles[4]), high=round(high)))

    def _outlook_aside(self, situation: Situation, job: Job) -> Outlook:
        """For a job that is in no lane."""
        if job.stage not in WAITING:
            return Outlook()
        if job.hold:
            return HELD
        if earlier := situation.queue.unfinished_before(job):
            awaited = awaiting(earlier)
            names = listing(awaited.jobs, awaited.others)
            return Outlook(no_estimate=f"it joins the queue, with its age, only after {names}")
        ticket = situation.queue.ticket_for(job, situation.now_ms)
        forecast = Forecast(situation, Order(situation, ticket))
        outlook = self._timed(situation, ticket, forecast, self._obstacle(situation, ticket))
        later = outlook.estimate and {name: max(time, job.not_before_ms) for name, time in outlook.estimate}
        return Outlook(estimate=StartEstimate(**later)) if later else outlook


def _worth_telling(job: Job, found: Reason | None) -> Reason | None:
    # Who displaced it is worth more to its owner than that the fleet is full.
    return None if isinstance(job.reason, Requeued) and isinstance(found, NoRoom) else found


def _reason_aside(situation: Situation, job: Job) -> Reason | None:
    """For a job that is in no lane."""
    if job.stage is not Stage.QUEUED or job.hold:
        return None
    earlier = situation.queue.unfinished_before(job)
    return awaiting(earlier) if earlier else None
