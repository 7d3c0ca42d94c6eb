"""The policy in words, with the numbers that are in force."""

from collections.abc import Iterator

from fabric_jobs.advice.figures import estimate_record, team_figures
from fabric_jobs.policy.context import SchedulingContext
from fabric_jobs.policy.order import ORDERS
from fabric_jobs.state.usage import PREDICTED_BACKFILL, amount_of
from fabric_schemas.api.policy import Overpromise, PolicyView, Rule
from fabric_schemas.config.policy import Policy
from fabric_schemas.reasons.admission import bare_amount, named_amount
from fabric_schemas.units import format_duration as span


def describe(context: SchedulingContext) -> PolicyView:
    return PolicyView(
        rules=tuple(Rule(name=name, text=text) for name, text in _rules(context.policy).items()),
        settings=context.policy,
        teams=tuple(team_figures(context.state, context.entitlements, context.now_ms)),
        shortfalls=tuple(_overpromises(context)),
        estimates=estimate_record(context.state.history),
    )


def _rules(policy: Policy) -> dict[str, str]:
    classes = ", ".join(
        f"{name} (rank {each.rank}"
        + (f", timeout at most {span(each.max_timeout_ms)})" if each.max_timeout_ms else ")")
        for name, each in sorted(policy.classes.items(), key=lambda item: -item[1].rank)
    )
    idle, order, margin = policy.idle, policy.order_in_force, policy.learnt.backfill_margin
    displaces = " It may displace preemptible runs of its class that are no larger, and were not overdue."
    by_age = displaces if ORDERS[order].preempts_by_age else ""
    return {
        "guarantee": "A job that fits in what its team or department is guaranteed goes first, and is never "
        "preempted for another team. Idle guarantee is lent to preemptible jobs only. No limit is passed.",
        "priority": f"Then a higher class goes first: {classes}. Money buys no place. Fabric's own probes "
        "are in the class system, which is above them all, has no quota and preempts nothing.",
        "deadline": f"A job leads its class once it has {span(policy.deadline_lead_ms)} of slack or less "
        "between its timeout and its deadline.",
        "overdue": f"A job that has waited {span(policy.starved_ms)} competes with the highest class that "
        f"waits.{by_age} Age takes a team no further than its fair share.",
        ORDERS[order].name: f"{_order(policy)} Use is forgotten with a half-life of "
        f"{span(policy.half_life_ms)}.",
        "reservation": f"In each pool and class, the first {policy.reservations} blocked jobs reserve the "
        "room that timeouts will free soonest.",
        "backfill": "A later job may use reserved room if its timeout ends before the room is needed.",
        PREDICTED_BACKFILL: f"So may one that could run {margin:g} times as long as expected, and still end "
        "before the runs in the way are expected to. Runs that came in like this open no such gap."
        if margin and order == "learnt"
        else "Only timeouts count for backfill.",
        "preemption": "A preemptible run is stopped for a higher class, or for a guarantee that it borrowed, "
        "and only when the whole new placement is proven. The runs that lose the least work go, after at "
        f"least {span(policy.min_run_ms)} of running and with {span(policy.grace_ms)} of grace. A job is "
        f"preempted at most {policy.max_preemptions} times, keeps its age and spends no retry.",
        "rebalance": f"After {span(policy.rebalance_ms)} of waiting, a job of a team below its fair share, "
        "now or of late, may also displace preemptible runs of its class from teams above theirs, if they "
        f"have {policy.rebalance_longer_by:g} times its timeout left, would lose less time than it has "
        f"waited, and have run for {policy.rebalance_earned:.0%} of their own wait."
        if policy.rebalance_ms is not None and order != "fifo"
        else "Fair share preempts nothing.",
        "overflow": "On-demand pools take what the others cannot, from teams that are allowed them.",
        "idle": f"A run whose GPUs are measured idle is warned after {span(idle.warn_ms)} and stopped after "
        f"{span(idle.stop_ms)}."
        if idle
        else "No run is stopped for idle GPUs.",
    }


def _order(policy: Policy) -> str:
    learnt = policy.learnt
    return {
        "fifo": "Otherwise jobs go by their arrival.",
        "fair_share": "Otherwise the team that has used the least of its fair share goes first, in it the "
        "submitter who has used the least, and then the oldest job.",
        "learnt": f"Otherwise jobs go by their turn: their arrival, {span(learnt.handicap_ms)} later for "
        f"each doubling of the expected run time from {span(learnt.short_ms)} to {span(learnt.long_ms)}, "
        f"{span(learnt.head_start_ms)} earlier for each doubling of GPUs, and "
        f"{span(learnt.gang_head_start_ms)} earlier for a gang. A team that has used {learnt.tolerance:.0%} "
        f"more than its fair share is set back {span(learnt.setback_ms)}, and with {learnt.flood:g} times "
        f"the fleet queued, at most {span(learnt.flood_age_ms)} of its jobs' age counts. A submitter who has "
        "used more than the others who wait in the team is set back too, and earns nothing by age.",
        "by_timeout": f"Otherwise jobs go by their turn: their arrival, {span(policy.handicap_ms)} later for "
        f"each doubling of the timeout beyond 15m, and {span(policy.gang_head_start_ms)} earlier for a gang. "
        "A team is set back 3h for each doubling of its recent use for its weight, and 2d for 10% more than "
        f"its fair share. A job that has waited {span(policy.overdue_ms)} leads its class.",
    }[policy.order_in_force]


def _overpromises(context: SchedulingContext) -> Iterator[Overpromise]:
    for resource in context.entitlements.promised_resources:
        promised = context.entitlements.promised_to_others(None, resource)
        present = amount_of(context.fleet.capacity, resource)
        if promised > present:
            message = (
                f"the guarantees add up to {named_amount(resource, promised)}, and the nodes that are up "
                f"have {bare_amount(resource, present)}: guaranteed work may wait until nodes return"
            )
            yield Overpromise(resource=resource, promised=promised, present=present, message=message)
