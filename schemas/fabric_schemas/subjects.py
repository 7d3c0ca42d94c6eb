"""The NATS subjects. Outside systems rely on them."""

import re

from fabric_schemas.model import ServiceName

STREAM = "FABRIC"
ALL_EVENTS = "fabric.events.>"
ALL_VERDICTS = "fabric.events._.verdicts.*"
FACTS_STREAM = "FABRIC_FACTS"
ALL_FACTS = "fabric.facts.>"
ALL_REQUESTS = "fabric.requests.*"
SET_ASIDE_STREAM = "FABRIC_SET_ASIDE"
ALL_SET_ASIDE = "fabric.set_aside.*"

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")


def job_events(team: str, job: str, service: ServiceName) -> str:
    return f"fabric.events.{_token(team)}.{_token(job)}.{service}"


def fleet_events(service: ServiceName) -> str:
    # No team's name starts with an underscore.
    return f"fabric.events._.fleet.{service}"


def verdicts(host: ServiceName) -> str:
    return f"fabric.events._.verdicts.{host}"


def fact(team: str | None, job: str | None, kind: str) -> str:
    """Without a team and a job, it is about the fleet."""
    return f"fabric.facts.{team or '_'}.{job or 'fleet'}.{kind}"


def team_facts(team: str) -> str:
    return f"fabric.facts.{_token(team)}.>"


def team_stream(team: str) -> str:
    return f"FABRIC_TEAM_{_token(team)}"


def requests(team: str) -> str:
    return f"fabric.requests.{_token(team)}"


def question(service: ServiceName, name: str) -> str:
    return f"fabric.ask.{service}.{name}"


def set_aside(service: ServiceName) -> str:
    return f"fabric.set_aside.{service}"


def matches(pattern: str, subject: str) -> bool:
    """As NATS has it: `*` is one token, and `>` is one or more."""
    wanted, tokens = pattern.split("."), subject.split(".")
    if wanted[-1] == ">" and len(tokens) >= len(wanted):
        wanted, tokens = wanted[:-1], tokens[: len(wanted) - 1]
    return len(wanted) == len(tokens) and all(a in ("*", b) for a, b in zip(wanted, tokens, strict=True))


def _token(name: str) -> str:
    if not _TOKEN.fullmatch(name):
        raise ValueError(f"{name!r} cannot be part of a subject")
    return name
