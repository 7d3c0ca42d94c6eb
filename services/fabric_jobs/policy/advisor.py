"""Answers about waiting jobs. They are worked out when asked, from the rules that admission runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import quantiles

from fabric_jobs.policy.backfill import Calendar
from fabric_jobs.policy.estimates import HOPELESS, Forecast
from fabric_jobs.policy.growth import hold_orders, supplier
from fabric_jobs.policy.obstacles import awaiting, obstacle
from fabric_jobs.policy.order import Order
from fabric_jobs.policy.queue import WAITING, Ticket
from fabric_jobs.policy.remedies import sooner, what_frees
from fabric_jobs.policy.situation import Indexes, Situation
from fabric_jobs.state import State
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
    def __init__(self, state: State) -> None:
        self._state = state
        self._indexes = Indexes(state)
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

    def reason(self, job: Job, now_ms: int) -> Reason | None:
        """Why a queued job waits, with the numbers of this moment."""
        with self.at(now_ms) as situation:
            if ticket := situation.queue.tickets.get(job.id):
                fresh = self._obstacle(situation, ticket)
                # Who displaced it is worth more to its owner than that the fleet is full.
                keep = fresh is None or (isinstance(job.reason, Requeued) and isinstance(fresh, NoRoom))
                return job.reason if keep else fresh
            earlier = situation.queue.unfinished_before(job)
            return awaiting(earlier) if earlier and not job.hold else job.reason

    def estimate(self, job: Job, now_ms: int) -> StartEstimate | None:
        with self.at(now_ms) as situation:
            ticket = situation.queue.tickets.get(job.id)
            if ticket is None:
                return self._outlook_aside(situation, job).estimate
            forecast = self._forecast_of(situation)
            return self._timing(situation, ticket, forecast).estimate

    def outlook(self, job: Job, now_ms: int) -> Outlook:
        with self.at(now_ms) as situation:
            ticket = situation.queue.tickets.get(job.id)
            if ticket is None:
                return self._outlook_aside(situation, job)
            return self._outlook(situation, ticket, self._forecast_of(situation))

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
            return self._obstacle(situation, ticket), self._outlook(situation, ticket, forecast)

    @contextmanager
    def at(self, now_ms: int) -> Iterator[Situation]:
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
        found = obstacle(situation, ticket)
        if found is None and self._state.in_stage[Stage.NEEDS_MACHINES] and not situation.has_room(ticket):
            with situation.trial.aside():
                list(hold_orders(situation))
                return obstacle(situation, ticket)
        return found

    def _outlook(self, situation: Situation, ticket: Ticket, forecast: Forecast) -> Outlook:
        if ticket.job.stage is Stage.NEEDS_MACHINES:
            return self._supplied(ticket.job, situation.now_ms).model_copy(update={"ahead": 0})
        reason = self._obstacle(situation, ticket)
        timed = self._timed(situation, ticket, forecast, reason)
        if reason is None:
            return timed.model_copy(update={"ahead": 0})
        ahead = forecast.ahead(ticket)
        frees, changes = what_frees(situation, ticket, reason), tuple(sooner(situation, ticket))
        return timed.model_copy(update={"ahead": sum(ahead.values()), "frees": frees, "sooner": changes})

    def _timing(self, situation: Situation, ticket: Ticket, forecast: Forecast) -> Outlook:
        if ticket.job.stage is Stage.NEEDS_MACHINES:
            return self._supplied(ticket.job, situation.now_ms)
        return self._timed(situation, ticket, forecast, self._obstacle(situation, ticket))

    def _timed(
        self, situation: Situation, ticket: Ticket, forecast: Forecast, reason: Reason | None
    ) -> Outlook:
        job, now_ms = ticket.job, situation.now_ms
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
            return Outlook(no_estimate="it is held, and nobody can say when it will be released")
        if earlier := situation.queue.unfinished_before(job):
            awaited = awaiting(earlier)
            names = listing(awaited.jobs, awaited.others)
            return Outlook(no_estimate=f"it joins the queue, with its age, only after {names}")
        ticket = situation.queue.ticket_for(job, situation.now_ms)
        forecast = Forecast(situation, Order(situation, ticket))
        outlook = self._timing(situation, ticket, forecast)
        later = outlook.estimate and {name: max(time, job.not_before_ms) for name, time in outlook.estimate}
        return Outlook(estimate=StartEstimate(**later)) if later else outlook
