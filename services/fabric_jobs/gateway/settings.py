"""The gateway's own `FABRIC_*` variables."""

from pathlib import Path
from typing import Self

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from fabric_jobs.runtime.settings import Settings, StartError
from fabric_schemas.units import HOUR_MS, Duration

_SHORTEST_TOKEN = 16


class GatewaySettings(Settings):
    host: str = "127.0.0.1"
    port: int = Field(8470, ge=1, le=65535)
    tls_cert_file: FilePath | None = None
    tls_key_file: FilePath | None = None

    token_file: FilePath | None = None
    """Holds one token, which has the operator's role."""
    access_file: FilePath | None = None
    """People, their roles, and the OpenID Connect provider."""
    team_rate: float = Field(5000, gt=0)
    """Jobs a second that one team may submit through one replica."""
    team_burst: int = Field(20_000, ge=1)

    volume_jobs: int = Field(1000, ge=1, le=100_000)
    """Ended jobs that gather in memory before they move to the store."""

    redis_url: SecretStr = SecretStr("redis://127.0.0.1:6379")
    redis_password_file: FilePath | None = None
    redis_ca_file: FilePath | None = None

    gc_every: Duration = Field(HOUR_MS, validate_default=False)
    """How often what is past its retention is deleted. With 0s, only `fabctl gc` does it."""

    jaeger_url: str | None = Field(None, pattern=r"^https?://")
    """Jaeger's page as people's browsers reach it, for links to traces."""

    config: FilePath | None = None
    """The operator's file. It is applied at start, if it has changed since it last was."""

    newest_rules: bool = False
    """Start a new log on the newest rules. No older release can then join it."""

    @field_validator("redis_url")
    @classmethod
    def _names_redis(cls, url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("expected redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH")
        return url

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        # A job is code execution, so not even loopback is open to all.
        if not (self.token_file or self.access_file):
            raise ValueError(
                "the gateway never runs without authentication: set FABRIC_TOKEN_FILE or FABRIC_ACCESS_FILE"
            )
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("TLS needs both FABRIC_TLS_CERT_FILE and FABRIC_TLS_KEY_FILE")
        if self.redis_ca_file and not self.redis_url.get_secret_value().startswith("rediss://"):
            raise ValueError("FABRIC_REDIS_CA_FILE needs a FABRIC_REDIS_URL that starts with rediss://")
        return self

    def operator_token(self) -> str | None:
        token = read_secret(self.token_file)
        if token is not None and len(token) < _SHORTEST_TOKEN:
            raise StartError(f"FABRIC_TOKEN_FILE must hold a token of at least {_SHORTEST_TOKEN} characters")
        return token


def read_secret(file: Path | None) -> str | None:
    return file.read_text("utf-8-sig").strip() if file else None
