"""The versions of the rules that this release knows."""

from fabric_jobs.state.facts import NotUnderstood
from fabric_jobs.state.rulebooks import v1, v2
from fabric_jobs.state.rulebooks.rulebook import Rulebook

_RULEBOOKS = {1: v1.RULEBOOK, 2: v2.RULEBOOK}
NEWEST_RULES = max(_RULEBOOKS)


def rulebook(version: int) -> Rulebook:
    if version not in _RULEBOOKS:
        raise NotUnderstood(
            f"version {version} of the rules is in force, and this release knows up to {NEWEST_RULES}"
        )
    return _RULEBOOKS[version]
