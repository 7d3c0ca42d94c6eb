"""A call to the gateway as plain data, so that the blocking and the async client share its description."""

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

import httpx
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from fabric_jobs.client.errors import RefusedError, UnreachableError
from fabric_schemas.api.errors import ProblemDetails

T = TypeVar("T")


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    answer: type[T]
    query: Mapping[str, Any] = field(default_factory=dict)
    body: BaseModel | Mapping[str, Any] | bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    takes_s: float = 0
    """How long the gateway may rightly take, on top of the client's timeout."""
    until: Callable[[T], bool] | None = None
    """Ask again until this holds of the answer."""
    then: "Callable[[T], Call[T] | None] | None" = None
    """Or make the call that this gives, until it gives none."""
    if_refused: "Mapping[str, Call[Any]]" = field(default_factory=dict)
    """By a refusal's code, the call to make instead."""
    prepare: Callable[[Any], Mapping[str, Any]] | None = None
    """Makes the body with a blocking client, which an async one lends in a thread."""

    @property
    def may_repeat(self) -> bool:
        return self.method in ("GET", "PUT") or "Idempotency-Key" in self.headers

    def again(self, **query: Any) -> Self:
        return replace(self, query={**self.query, **query})

    def after(self, answer: T) -> "Call[T] | None":
        if self.until:
            return None if self.until(answer) else self
        return self.then(answer) if self.then else None

    def instead(self, error: RefusedError) -> "Call[T]":
        if error.code not in self.if_refused:
            raise error
        return self.if_refused[error.code]

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        is_json = not isinstance(self.body, bytes | None)
        return http.build_request(
            self.method,
            self.path,
            params={name: value for name, value in self.query.items() if value is not None},
            content=self.body if isinstance(self.body, bytes | None) else to_json(self.body),
            headers={"Content-Type": "application/json", **self.headers} if is_json else dict(self.headers),
            timeout=(http.timeout.read or 0) + self.takes_s,
        )

    def read(self, response: httpx.Response) -> T:
        _raise_if_refused(response)
        try:
            answer: T = _adapter(self.answer).validate_json(response.content or b"null")  # type: ignore[arg-type]
        except ValidationError:
            raise UnreachableError(f"{response.url} did not answer as Fabric does. Check the URL.") from None
        return answer


@dataclass(frozen=True)
class Feed(Generic[T]):
    """Items that take many calls. `turn` takes an answer, and gives its items and the next call, if any."""

    first: Call[Any]
    turn: Callable[[Any], tuple[Iterable[T], Call[Any] | None]]


def _raise_if_refused(response: httpx.Response) -> None:
    if response.is_success:
        return
    try:
        details = ProblemDetails.model_validate_json(response.content)
    except ValidationError:
        raise UnreachableError(
            f"{response.url} answered {response.status_code} {response.reason_phrase}, unlike Fabric. "
            "Check the URL and any proxy on the way."
        ) from None
    raise RefusedError(details)


@functools.cache
def _adapter(answer: Any) -> TypeAdapter[Any]:
    return TypeAdapter(answer)
