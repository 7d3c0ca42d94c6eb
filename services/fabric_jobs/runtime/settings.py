"""The `FABRIC_*` variables that every service reads."""

import difflib
import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, Field, FilePath, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

_PREFIX = "FABRIC_"
_MISSPELT_ABOVE = 0.88


class StartError(Exception):
    """A service cannot start, or go on. The message names the cause and the fix."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)

    nats_url: SecretStr = SecretStr("nats://127.0.0.1:4222")
    """One server, or several with commas between. It may hold a user and password."""
    nats_password_file: FilePath | None = None
    """For the user that is named after the service."""
    nats_ca_file: FilePath | None = None
    nats_replicas: int = Field(1, ge=1, le=5)
    """Of the log, when it is first made."""
    state: Path = Path(".fabric")
    """A folder of the service's own."""
    store: str | None = None
    """Fabric's own store, a folder or a bucket: sources, checkpoints, results on their way, the archive."""
    health_host: str = "127.0.0.1"
    health_port: int | None = Field(None, ge=1, le=65535)
    """Serves /healthz, /readyz and /metrics."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    snapshot_every: int = Field(25_000, ge=1)
    """Events between checkpoints of the state, which bounds how many a start must read."""

    @field_validator("nats_url")
    @classmethod
    def _names_servers(cls, url: SecretStr) -> SecretStr:
        if not all(
            part.strip().startswith(("nats://", "tls://")) for part in url.get_secret_value().split(",")
        ):
            raise ValueError("expected nats://HOST:PORT or tls://HOST:PORT")
        return url

    @property
    def store_location(self) -> str:
        return self.store or str(self.state.absolute() / "store")


_Settings = TypeVar("_Settings", bound=Settings)


def read_settings(kind: type[_Settings]) -> _Settings:
    known = [_PREFIX + name.upper() for name in kind.model_fields]
    # Other services' variables may share the environment, so only a near miss counts as a mistake.
    problems = [
        f"{name} is not a setting: did you mean {close[0]}?"
        for name in os.environ
        if name.startswith(_PREFIX)
        and name not in known
        and (close := difflib.get_close_matches(name, known, 1, _MISSPELT_ABOVE))
    ]
    try:
        settings = kind()
    except ValidationError as error:
        for problem in error.errors():
            names = [_PREFIX + str(name).upper() for name in problem["loc"][:1]]
            problems.append(": ".join([*names, problem["msg"].removeprefix("Value error, ")]))
    if problems:
        raise StartError("\n".join(problems))
    return settings
