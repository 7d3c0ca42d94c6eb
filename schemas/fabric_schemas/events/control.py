"""Events about Fabric itself."""

from typing import get_args

from fabric_schemas.config import Config
from fabric_schemas.events.event import Event
from fabric_schemas.model import ServiceName


class ConfigApplied(Event):
    """From here on, this operator's file is in force."""

    kind = "config.applied"
    writers = ("gateway",)
    config: Config
    file_digest: str | None = None
    """Of the last file that a gateway was started with."""
    replaces: int | None = None
    """The sequence of the configuration that it follows, or 0. It is ignored if another is in force."""


class LeaseAcquired(Event):
    """An instance leads its service. Of those that claim one epoch, the first in the log wins."""

    kind = "lease.acquired"
    writers = get_args(ServiceName)
    holder: str
    epoch: int
    rules: int = 1
    """The newest version of the rules that the holder knows."""


class UpgradeFinished(Event):
    """From here on this version of the rules is in force, and a release that lacks it cannot run."""

    kind = "upgrade.finished"
    writers = ("gateway",)
    rules: int
