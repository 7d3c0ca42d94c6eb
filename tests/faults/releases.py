"""A next release, whose rules have a version 2, in some processes of one interpreter."""

from dataclasses import replace

from fabric_jobs.runtime import lease, service
from fabric_jobs.state.rulebooks import v1, versions
from fabric_schemas import lifecycle

THIS, NEXT = 1, 2


def _fate(job, event, now_ms):
    fate = lifecycle.fate_of(job, event, now_ms)
    return fate._replace(not_before_ms=fate.not_before_ms and now_ms + 300)


RULEBOOKS = {THIS: v1.RULEBOOK, NEXT: replace(v1.RULEBOOK, fate=_fate, price=lambda *_: 7)}
_KNOWN = {THIS: {THIS: v1.RULEBOOK}, NEXT: RULEBOOKS}


def act_as(release):
    """Until the next call, the code is that release's."""
    versions._RULEBOOKS = _KNOWN[release]
    lease.NEWEST_RULES = service.NEWEST_RULES = release
