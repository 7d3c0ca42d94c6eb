"""Putting an operator's file in force."""

from hashlib import sha256

from fabric_jobs.gateway.core import Gateway
from fabric_jobs.gateway.errors import Refusal
from fabric_jobs.runtime.settings import StartError
from fabric_jobs.state import State
from fabric_jobs.state.rulebooks.versions import NEWEST_RULES
from fabric_schemas.api.access import Caller
from fabric_schemas.config import Config
from fabric_schemas.events.control import ConfigApplied, UpgradeFinished
from fabric_schemas.files.config import read_config
from fabric_schemas.files.errors import BadFile
from fabric_schemas.versions import awaiting_upgrade


def revision_of(state: State) -> int:
    return state.config_entry.sequence if state.config_entry else 0


async def apply_at_start(gateway: Gateway) -> None:
    """Only a file that has changed is applied, so a restart does not undo `fabctl config apply`."""
    state, path = gateway.state, gateway.settings.config
    try:
        config = path and read_config(
            path.read_bytes(), str(path), lambda name: (path.parent / name).read_bytes()
        )
    except (BadFile, OSError) as error:
        raise StartError(f"FABRIC_CONFIG cannot be used:\n{error}") from None
    digest = config and sha256(config.model_dump_json(exclude_defaults=True).encode()).hexdigest()
    wanted, is_new_log = config or Config(), state.config_entry is None
    if is_new_log and (gateway.settings.newest_rules or awaiting_upgrade(state.rules_version, wanted)):
        await gateway.service.record(UpgradeFinished(rules=NEWEST_RULES))
    if why := awaiting_upgrade(state.rules_version, wanted):
        # The gateway must serve, or nobody could finish the upgrade. That applies the file.
        gateway.service.log.warning("config_not_applied", why=why)
    elif is_new_log or digest not in (None, _file_digest(state)):
        event = ConfigApplied(config=wanted, file_digest=digest, replaces=revision_of(state))
        await gateway.service.record(event, actor="FABRIC_CONFIG" if config else None)


async def apply(gateway: Gateway, config: Config, revision: int, caller: Caller) -> None:
    """Replace that revision. If another has taken its place, the fold ignores this one."""
    if why := awaiting_upgrade(gateway.state.rules_version, config):
        raise Refusal(409, "upgrade_unfinished", f"Nothing was applied. {why}.")
    event = ConfigApplied(config=config, file_digest=_file_digest(gateway.state), replaces=revision)
    if not await gateway.record(event, caller) and gateway.state.config != config:
        raise Refusal(
            409,
            "config_changed",
            f"Revision {revision} is no longer in force, so nothing was applied. Look at the diff again.",
        )


def _file_digest(state: State) -> str | None:
    event = state.config_entry.event if state.config_entry else None
    return event.file_digest if isinstance(event, ConfigApplied) else None
