"""Answers about waiting jobs. They are worked out when asked, from the rules that admission runs."""

import heapq
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from statistics import quantiles

from fabric_jobs.advice.estimates import HOPELESS, Forecast
from fabric_jobs.advice.explanation import Explainer
from fabric_jobs.advice.remedies import sooner, what_frees
from fabric_jobs.policy import gates
from fabric_jobs.policy.context import Indexes, SchedulingContext
from fabric_jobs.policy.growth import hold_orders, supplier
from fabric_jobs.policy.lanes import Ticket
from fabric_jobs.policy.queue import WAITING
from fabric_schemas.advice import HELD
from fabric_schemas.api.jobs import Outlook, StartEstimate
from fabric_schemas.reasons import Reason
from fabric_schemas.reasons.lifecycle import Requeued
from fabric_schemas.reasons.placement import NoRoom
from fabric_schemas.records import Interval, Job, Phase, Stage
from fabric_schemas.spec import JobSpec
from fabric_schemas.units import MINUTE_MS

_WIDEST_OF_USE, _NO_WAIT_MS = 30, 5 * MINUTE_MS
_NEEDS_OPERATOR = (
    "nothing that is running stands in its way, so any time would be a guess: an operator may be needed"
)
_NO_END_IN_SIGHT = "what stands in its way has no timeout, so any time would be a guess"


class Advisor:
    def __init__(self, indexes: Indexes) -> None:
        """They are admission's own, and it only reads them."""
        self._indexes, self._state = indexes, indexes.state

    def order(self, now_ms: int, offset: int = 0, limit: int = 100, team: str | None = None) -> list[Job]:
        """A page of the waiting jobs. Those that are held, backing off or waiting for another come last."""
        with self.at(now_ms) as context:
            queue = context.queue

            def in_order() -> Iterator[Job]:
                lanes = (lane.tickets for lane in queue.lanes() if team in (None, lane.line.team))
                yield from (ticket.job for ticket in heapq.merge(*lanes, key=context.order.key))
                waiting = (job for stage in WAITING for job in self._state.in_stage[stage].values())
                yield from (
                    job for job in waiting if job.id not in queue.tickets and team in (None, job.team)
                )

            return list(islice(in_order(), offset, offset + limit))

    def explain(self, job: Job, now_ms: int) -> tuple[Reason | None, Outlook]:
        """Why a job waits, if there is anything to add to the log's reason, and what lies ahead of it."""
        with self.at(now_ms) as context:
            reason, outlook = _Advice(context).on(job, in_full=True)
            return _reason_to_show(job, reason), outlook

    def prospects(
        self, jobs: Iterable[Job], now_ms: int
    ) -> Generator[tuple[Job, Reason | None, StartEstimate | None], None, None]:
        """The reason and estimate of each. The state holds what is tried out until this ends or is closed."""
        with self.at(now_ms) as context:
            advice = _Advice(context)
            for job in jobs:
                reason, outlook = advice.on(job, in_full=False)
                yield job, _reason_to_show(job, reason), outlook.estimate

    def preview(
        self, team: str, spec: JobSpec, now_ms: int, submitter: str | None = None, name: str = ""
    ) -> tuple[Reason | None, Outlook]:
        """What a job would wait for, and until when, if it were submitted now."""
        intervals = [Interval(Phase.QUEUED, None, now_ms)]
        job = Job("", team, name, self._state.sequence + 1, now_ms, now_ms, intervals, [], None, submitter)
        job.stage, job.accepted, job.priority = Stage.QUEUED, spec, spec.priority
        with self.at(now_ms, self._indexes.queue.ticket_for(job, now_ms)) as context:
            return _Advice(context).on(job, in_full=True)

    @contextmanager
    def at(self, now_ms: int, joining: Ticket | None = None) -> Iterator[SchedulingContext]:
        with self._indexes.at(now_ms, joining) as context:
            for reservation in self._state.reservations.by_job.values():
                if not reservation.victims:
                    context.calendar.add(reservation)
            yield context


class _Advice:
    """At one moment."""

    def __init__(self, context: SchedulingContext) -> None:
        self._context, self._state = context, context.state
        self._explainer, self._forecast = Explainer(context), Forecast(context)

    def on(self, job: Job, *, in_full: bool) -> tuple[Reason | None, Outlook]:
        context = self._context
        if job.stage not in WAITING:
            return None, Outlook()
        if job.hold:
            return None, HELD
        if others := context.queue.waits_on_others(job):
            return others, Outlook(
                no_estimate=f"it joins the queue, with its age, only after {others.awaited}"
            )
        ticket = context.queue.tickets.get(job.id) or context.queue.ticket_for(job, context.now_ms)
        reason = self._obstacle(ticket)
        outlook = self._timed(ticket, reason)
        if job.not_before_ms > context.now_ms:
            return None, _not_before(job.not_before_ms, outlook)
        if not (in_full and context.routes(ticket)):
            return reason, outlook
        if reason is None:
            return reason, outlook.model_copy(update={"ahead": 0})
        frees, remedies = what_frees(context, ticket, reason), tuple(sooner(context, ticket))
        more = {"ahead": self._forecast.jobs_ahead(ticket), "frees": frees, "remedies": remedies}
        return reason, outlook.model_copy(update=more | {"sooner": tuple(each.text for each in remedies)})

    def _obstacle(self, ticket: Ticket) -> Reason | None:
        context = self._context
        if ticket.job.stage is Stage.NEEDS_MACHINES:
            return None  # the provisioner gives its reason
        found = self._explainer.obstacle(ticket)
        if (
            found is None
            and self._state.in_stage[Stage.NEEDS_MACHINES]
            and not gates.assess(context, ticket).room
        ):
            with context.undo_log.aside():
                list(hold_orders(context))
                return Explainer(context).obstacle(ticket)
        return found

    def _timed(self, ticket: Ticket, reason: Reason | None) -> Outlook:
        context, job, now_ms = self._context, ticket.job, self._context.now_ms
        if job.stage is Stage.NEEDS_MACHINES:
            return self._supplied(job, now_ms)
        if reason is None:
            if not gates.assess(context, ticket).room and supplier(context, ticket, []):
                return self._supplied(job, now_ms)
            return _starting(now_ms, now_ms, now_ms, now_ms)
        if isinstance(reason, HOPELESS):
            return Outlook(no_estimate=_NEEDS_OPERATOR)
        if (told := self._forecast.estimate(ticket)) is None:
            state = self._state
            has_no_end = state.unadmitted or any(each.is_endless for each in state.usage.holdings.values())
            return Outlook(no_estimate=_NO_END_IN_SIGHT if has_no_end else _NEEDS_OPERATOR)
        return _starting(told.low_ms, told.likely_ms, told.high_ms, now_ms)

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
        return _starting(round(low), round(deciles[4]), round(high), now_ms)


def _starting(low_ms: int, likely_ms: int, high_ms: int, now_ms: int) -> Outlook:
    too_wide = high_ms - now_ms > _WIDEST_OF_USE * max(low_ms - now_ms, _NO_WAIT_MS)
    return Outlook(estimate=StartEstimate(low=low_ms, likely=likely_ms, high=high_ms, too_wide=too_wide))


def _not_before(time_ms: int, outlook: Outlook) -> Outlook:
    if (told := outlook.estimate) is None:
        return outlook
    later = {name: max(time_ms, getattr(told, name)) for name in ("low", "likely", "high")}
    return Outlook(estimate=told.model_copy(update=later))


def _reason_to_show(job: Job, found: Reason | None) -> Reason | None:
    # Who displaced it is worth more to its owner than that the fleet is full.
    was_displaced = isinstance(job.reason, Requeued) and job.run.stop is not None
    return None if was_displaced and isinstance(found, NoRoom) else found
