"""A next release, whose rules have one more version, in some processes of one interpreter."""

from dataclasses import replace

from fabric_jobs.runtime import lease, service
from fabric_jobs.state.rulebooks import versions

THIS, NEXT = versions.NEWEST_RULES, versions.NEWEST_RULES + 1


def _fate(state, job, event, now_ms):
    fate = _REAL[THIS].fate(state, job, event, now_ms)
    return fate._replace(not_before_ms=fate.not_before_ms and now_ms + 300)


_REAL = versions._RULEBOOKS
RULEBOOKS = _REAL | {NEXT: replace(_REAL[THIS], fate=_fate, price=lambda *_: 7)}
_KNOWN = {THIS: _REAL, NEXT: RULEBOOKS}


def act_as(release):
    """Until the next call, the code is that release's."""
    versions._RULEBOOKS = _KNOWN[release]
    lease.NEWEST_RULES = service.NEWEST_RULES = release
