"""Who may do what on NATS: a user for each service, one for each team, and the operator."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from fabric_jobs.operations.credentials import kept_secret, write_private
from fabric_schemas import subjects
from fabric_schemas.config import Config
from fabric_schemas.files.config import read_config
from fabric_schemas.model import ServiceName
from fabric_schemas.streams import STREAM_QUESTIONS

SERVICES: tuple[ServiceName, ...] = get_args(ServiceName)
OPERATOR = "operator"
AUTHORIZATION_FILE = "authorization.conf"

Permissions = dict[str, Any]

_API = "$JS.API"
_FLOW_CONTROL = f"$JS.FC.{subjects.STREAM}.>"


def teams_in(config: Path | None) -> list[str]:
    """The teams of an operator's file. Raises BadFile."""
    if config is None:
        return list(Config().teams)
    return list(
        read_config(config.read_bytes(), str(config), lambda name: (config.parent / name).read_bytes()).teams
    )


def team_user(team: str) -> str:
    return f"team-{team}"


def service_permissions(service: ServiceName, teams: Sequence[str]) -> Permissions:
    """Read the whole log, and write to it only under its own name. None can delete or change a stream.

    Each may come to host the arbiter, which also writes the facts.
    """
    streams = (subjects.STREAM, subjects.SET_ASIDE_STREAM, subjects.FACTS_STREAM)
    publish = [
        f"fabric.events.*.*.{service}",
        subjects.set_aside(service),
        subjects.ALL_FACTS,
        "fabric.ask.>",
        "_INBOX.>",
        *(f"{_API}.STREAM.{call}.{stream}" for call in ("INFO", "CREATE") for stream in streams),
        *(f"{_API}.STREAM.MSG.GET.{stream}" for stream in (subjects.STREAM, subjects.FACTS_STREAM)),
        f"{_API}.CONSUMER.CREATE.{subjects.STREAM}",
        _FLOW_CONTROL,
    ]
    subscribe = [f"_INBOX.{service}.>", subjects.question(service, "*")]
    if service == "publisher":
        publish.append(f"{_API}.STREAM.PURGE.{subjects.STREAM}")
    if service == "gateway":
        subscribe.append(subjects.ALL_REQUESTS)
        for stream in map(subjects.team_stream, teams):
            publish += [f"{_API}.STREAM.INFO.{stream}", f"{_API}.STREAM.CREATE.{stream}"]
        return {"publish": {"allow": publish}, "subscribe": {"allow": subscribe}}
    # Only the gateway, which checks and records who asks, may have the executor enter a run.
    entering = [subjects.question("executor", name) for name in STREAM_QUESTIONS]
    return {"publish": {"allow": publish, "deny": entering}, "subscribe": {"allow": subscribe}}


def team_permissions(team: str) -> Permissions:
    """Submit the team's jobs and read the team's events and facts, live or from their streams."""
    readable = {subjects.STREAM: f"fabric.events.{team}.>", subjects.FACTS_STREAM: subjects.team_facts(team)}
    # The server refuses a consumer whose filter differs from the one in this subject.
    replays = [f"{_API}.CONSUMER.CREATE.{stream}.*.{subject}" for stream, subject in readable.items()]
    flow_control = [f"$JS.FC.{stream}.>" for stream in readable]
    return {
        "publish": {
            "allow": [
                subjects.requests(team),
                *replays,
                *flow_control,
                *_consuming(subjects.team_stream(team)),
            ]
        },
        "subscribe": {"allow": [*readable.values(), f"_INBOX.{team_user(team)}.>"]},
    }


def _consuming(stream: str) -> list[str]:
    """All that a stock client sends for its consumers. It asks for the account's totals when it starts."""
    by_name = ("CREATE", "DURABLE.CREATE", "INFO", "MSG.NEXT", "DELETE")
    return [
        f"{_API}.INFO",
        f"{_API}.STREAM.INFO.{stream}",
        *(f"{_API}.CONSUMER.{call}.{stream}" for call in ("CREATE", "NAMES", "LIST")),
        *(f"{_API}.CONSUMER.{call}.{stream}.>" for call in by_name),
        f"$JS.ACK.{stream}.>",
        f"$JS.FC.{stream}.>",
    ]


def permissions(teams: Sequence[str]) -> dict[str, Permissions]:
    """By user."""
    return {
        OPERATOR: {"publish": {"allow": [">"]}, "subscribe": {"allow": [">"]}},
        **{service: service_permissions(service, teams) for service in SERVICES},
        **{team_user(team): team_permissions(team) for team in teams},
    }


def write_authorization(folder: Path, teams: Iterable[str]) -> Path:
    """Write the server's `authorization` block. Each password is a file beside it, made if it is missing."""
    users = [
        {"user": user, "password": kept_secret(folder / user), "permissions": allowed}
        for user, allowed in permissions(list(teams)).items()
    ]
    file = folder / AUTHORIZATION_FILE
    # The default of two seconds turns a busy client away.
    write_private(file, render({"authorization": {"timeout": 10, "users": users}}))
    return file


def passwords_in(folder: Path) -> dict[str, str]:
    """Those of the services and teams that the folder's configuration names, by user."""
    users = re.findall(r'"user": "([^"]+)"', (folder / AUTHORIZATION_FILE).read_text("utf-8-sig"))
    return {user: (folder / user).read_text("utf-8-sig").strip() for user in users if user != OPERATOR}


def render(options: Mapping[str, Any]) -> str:
    """Options in the server's own format, of which JSON values are a part."""
    return "".join(
        f"{name}: {json.dumps(value, indent=2, ensure_ascii=False)}\n" for name, value in options.items()
    )
