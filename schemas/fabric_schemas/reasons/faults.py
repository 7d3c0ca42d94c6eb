"""The reasons that any service may give, when its own code fails on a job or a host keeps it waiting."""

from fabric_schemas.model import ServiceName
from fabric_schemas.reasons.base import Reason
from fabric_schemas.units import format_time


class _OfAnyService(Reason):
    service: ServiceName

    @property
    def layer(self) -> ServiceName:  # type: ignore[override]
        return self.service


class AwaitingHost(_OfAnyService):
    code = "awaiting_host"
    host: str
    purpose: str

    @property
    def message(self) -> str:
        return f"waiting for {self.host}, to {self.purpose}"


class InternalError(_OfAnyService):
    code = "internal_error"
    error: str
    """The exception's type. Its text might hold anything, and is only in the service's log."""
    tries: int = 1
    retry_ms: int | None = None
    """Until then the service leaves the job alone, across restarts too."""

    @property
    def message(self) -> str:
        again = f", and tries again at {format_time(self.retry_ms)}" if self.retry_ms else ""
        return (
            f"Fabric's {self.service} service met an internal error ({self.error}) on this job{again}; "
            "its log has the details for the operator"
        )
