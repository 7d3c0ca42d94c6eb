"""One job while it is checked: its request, its spec so far, and what has been found."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from fabric_jobs.preflight import drafting
from fabric_jobs.preflight.allowed import NotAllowed
from fabric_jobs.preflight.fleet import Fleet
from fabric_jobs.preflight.logins.teams import TeamLogins
from fabric_jobs.preflight.lookups import Asker, Lookups
from fabric_jobs.preflight.outcomes import Refused, Unavailable
from fabric_jobs.preflight.registry import Registries, ResolvedImage
from fabric_jobs.runtime.service import Service
from fabric_schemas.files.job import JobFile
from fabric_schemas.problems import Problem
from fabric_schemas.reasons.preflight import CheckUnavailable
from fabric_schemas.spec import JobSpec

T = TypeVar("T")


@dataclass(frozen=True)
class Tools:
    service: Service
    lookups: Lookups
    registries: Registries
    fleet: Fleet
    store: str
    private: tuple[Path, ...] = ()
    """The service's own folders and secrets."""
    logins: TeamLogins = field(default_factory=TeamLogins)


@dataclass(frozen=True)
class Request:
    job: str
    team: str
    file: dict[str, Any]
    sequence: int | None = None
    """Of its submission. A job that is only being checked has none, and nothing is stored for it."""
    rerun_of: str | None = None
    by_tenant: bool = False
    manifests: bool = False
    submitter: str | None = None


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    unavailable: list[CheckUnavailable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spec: JobSpec | None = None
    """Set only when every check has passed."""
    pools: tuple[str, ...] = ()
    """Those that could hold it."""
    manifests: dict[str, tuple[dict[str, Any], ...]] = field(default_factory=dict)


class Case:
    def __init__(self, tools: Tools, request: Request, file: JobFile, asker: Asker) -> None:
        self.tools = tools
        self.request = request
        self.file = file
        self.team = request.team
        self.state = tools.service.state
        self.config = self.state.config
        self.spec = drafting.draft(request.job, request.team, file, self.config, tools.store)
        self.findings = Findings()
        self.image: ResolvedImage | None = None
        self.staged_bytes: dict[str, int] = {}
        """What is copied to a run's disk before it starts."""
        self._asker = asker
        self._config_revision = self.state.config_entry and self.state.config_entry.sequence

    @property
    def outputs_root(self) -> str:
        return self.spec.outputs.rpartition("/")[0] or "/"

    @property
    def is_sound(self) -> bool:
        """Every check so far has passed."""
        return not (self.findings.problems or self.findings.unavailable)

    def amend(self, **fields: object) -> None:
        self.spec = self.spec.model_copy(update=fields)

    def refuse(self, code: str, message: str) -> None:
        self.findings.problems.append(Problem(code=code, message=message))

    def wait_for(self, subject: str, cause: str) -> None:
        self.findings.unavailable.append(CheckUnavailable(subject=subject, cause=cause))

    async def look_up(
        self,
        code: str,
        subject: str,
        lookup: Callable[[], Awaitable[T]],
        *,
        key: Hashable = (),
        trust_s: float = 0,
    ) -> T | None:
        """The answer, or None with the problem or the wait noted."""
        key = (self.team, self.request.by_tenant, self._config_revision, key)
        try:
            return await self.tools.lookups.shared(self._asker, subject, lookup, key=key, trust_s=trust_s)
        except Refused as error:
            self.refuse("not_allowed" if isinstance(error, NotAllowed) else code, f"{subject}: {error}")
        except Unavailable as error:
            self.wait_for(subject, str(error))
        return None
