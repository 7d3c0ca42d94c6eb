"""Where a job asks to be told of, and whether the operator allows that place."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fabric_schemas.files.errors import printable
from fabric_schemas.files.fields import Line, listed
from fabric_schemas.model import Model

Occasion = Literal["started", "preempted", "ended", "failed"]

# Narrower than any URL parser, so that none can find another host in what this accepts.
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?"
    r"(?P<path>/[\w\-.~%!$&'()*+,;=:@/]*)?(\?[\w\-.~%!$&'()*+,;=:@/?\[\]]*)?",
    re.ASCII | re.IGNORECASE,
)
# A server may resolve these, and so leave the entry that they seem to be under.
_EVASIVE = re.compile(r"/\.\.?([/;]|$)|%(2[5ef]|5c)", re.IGNORECASE)
_PORTS = {"http": 80, "https": 443}
_ANY_SUBDOMAIN = "any-subdomain"


class Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        found = _URL.fullmatch(url)
        if not found or not 0 < int(found["port"] or 1) < 2**16:
            raise ValueError(
                "expected a URL such as https://ci.example.com/hooks, in ASCII, with no space, login or #"
            )
        scheme, path = found["scheme"].lower(), found["path"] or ""
        if _EVASIVE.search(path):
            raise ValueError("a webhook's path must not hold `..`, or an escaped dot, slash or percent sign")
        return cls(scheme, found["host"].lower(), int(found["port"] or _PORTS[scheme]), path.rstrip("/"))

    @property
    def origin(self) -> str:
        """Without the path and the query, which may hold a token."""
        return f"{self.scheme}://{self.host}" + (f":{self.port}" if self.port != _PORTS[self.scheme] else "")

    def covers(self, other: Self) -> bool:
        domain = (
            self.host.removeprefix(_ANY_SUBDOMAIN) if self.host.startswith(f"{_ANY_SUBDOMAIN}.") else None
        )
        return (
            (self.scheme, self.port) == (other.scheme, other.port)
            and (other.host.endswith(domain) if domain else other.host == self.host)
            and f"{other.path}/".startswith(f"{self.path}/")
        )


def _entry(text: str, team: str) -> Endpoint:
    url = text if "://" in text else f"https://{text}"
    return Endpoint.parse(url.replace("{team}", team).replace("://*.", f"://{_ANY_SUBDOMAIN}.", 1))


def objection_to(url: str, entries: Iterable[str], team: str) -> str | None:
    """`entries` are the operator's `allowed.webhooks`."""
    endpoint = Endpoint.parse(url)
    if any(_entry(entry, team).covers(endpoint) for entry in entries):
        return None
    if listing := ", ".join(entry.replace("{team}", team) for entry in entries):
        return f"the operator allows webhooks only to {listing}"
    return f"the operator allows no webhooks: ask for {endpoint.origin} to be listed in `allowed.webhooks`"


def _checked_url(url: str) -> str:
    Endpoint.parse(url)
    return url


def _checked_entry(text: str) -> str:
    if "?" in text:
        raise ValueError(f"'{printable(text)}' has a query, which an entry cannot limit: leave it out")
    _entry(text, "team")
    return text


def _occasions(value: Any) -> Any:
    names = listed(value)
    return (
        [each.lower() if isinstance(each, str) else each for each in names] if type(names) is list else names
    )


WebhookUrl = Annotated[Annotated[Line, Field(max_length=2000)], AfterValidator(_checked_url)]
WebhookEntry = Annotated[Line, AfterValidator(_checked_entry)]


class Notify(Model):
    url: WebhookUrl
    """Gets a signed POST on each occasion. The operator must allow it."""
    when: Annotated[tuple[Occasion, ...], BeforeValidator(_occasions), Field(min_length=1, max_length=4)] = (
        "started",
        "preempted",
        "ended",
    )
    """`failed` is an end as failed or rejected."""
