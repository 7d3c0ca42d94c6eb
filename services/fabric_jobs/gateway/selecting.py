"""From a caller's filters to jobs, for lists and for actions on many."""

from fabric_jobs.gateway.accounts import Period
from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.criteria import ALWAYS, Criteria
from fabric_jobs.gateway.deps import read_moment
from fabric_jobs.gateway.errors import Refusal
from fabric_schemas.api.access import Caller
from fabric_schemas.api.selection import JobFilter
from fabric_schemas.files.errors import printable


def criteria_of(asked: JobFilter, gateway: Gateway, caller: Caller) -> Criteria | None:
    """None if the filter goes only by team, phase and sweep."""
    if asked.mine and asked.user not in (None, caller.name):
        raise Refusal(422, "invalid", "`mine` and `user` name two people: give one of them.")
    now_ms = gateway.now_ms()
    submitted = Period(
        read_moment("since", asked.since, now_ms) if asked.since else ALWAYS.start_ms,
        read_moment("until", asked.until, now_ms) if asked.until else ALWAYS.end_ms,
    )
    if submitted.end_ms < submitted.start_ms:
        raise Refusal(422, "invalid", "`since` is later than `until`: swap them.")
    submitter = caller.name if asked.mine else asked.user
    criteria = Criteria(asked.name, tuple(map(_label, asked.label)), submitter, asked.node, submitted)
    return None if criteria == Criteria() else criteria


def _label(term: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in term.partition("="))
    if not key or (equals and not value):
        raise Refusal(422, "invalid", f"label: write KEY or KEY=VALUE, not '{printable(term)}'.")
    return key.lower(), value or "*"
