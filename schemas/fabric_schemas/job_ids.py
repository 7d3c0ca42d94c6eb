"""A job's id says where it belongs: `<request>[-<step>][-<member>][-r<attempt>]`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Protocol, Self, TypeVar

_ID = re.compile(
    r"([^-]*)(?:-(.*?))??(?:-(0|[1-9]\d{0,8}))?(?:-r([2-9]|[1-9]\d{1,8}))?", re.ASCII | re.DOTALL
)


class IdParts(NamedTuple):
    request: str
    step: str | None = None
    member: int | None = None
    """Its number in a sweep."""
    attempt: int = 1
    """One more with each repair."""

    @classmethod
    def of(cls, job: str) -> Self:
        request, step, member, attempt = (
            found.groups() if (found := _ID.fullmatch(job)) else (job,) + (None,) * 3
        )
        return cls(request or "", step, None if member is None else int(member), int(attempt or 1))

    def __str__(self) -> str:
        parts = self.request, self.step, self.member, f"r{self.attempt}" if self.attempt > 1 else None
        return "-".join(str(part) for part in parts if part is not None)

    @property
    def original(self) -> Self:
        return self._replace(attempt=1)

    @property
    def repair(self) -> Self:
        return self._replace(attempt=self.attempt + 1)

    def is_within(self, group: "IdParts") -> bool:
        """Whether it is a job of that sweep or pipeline."""
        if group.request != self.request or group.member is not None or group.attempt > 1:
            return False
        return self.original != group and group.step in (None, self.step)


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


_Job = TypeVar("_Job", bound=_HasId)


def latest_attempts(jobs: Iterable[_Job]) -> dict[IdParts, _Job]:
    """By original. Given the jobs in order of submission, a repair stands where its original stood."""
    return {IdParts.of(job.id).original: job for job in jobs}


def input_names(earlier: Iterable[str]) -> dict[str, str]:
    """What each job's outputs are called in FABRIC_INPUT_DIR. A repair changes no name."""
    parts = {job: IdParts.of(job) for job in earlier}
    owners = {each.step: each.request for each in parts.values()}
    shared = {each.step for each in parts.values() if owners[each.step] != each.request}

    def name(each: IdParts) -> str:
        if each.step is None or each.step in shared:
            return str(each.original)
        return each.step if each.member is None else f"{each.step}/{each.member}"

    return {job: name(each) for job, each in parts.items()}
